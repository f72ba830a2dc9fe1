"""Prepares a table: read, split, fit the encoders on training rows, encode once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ogive import files
from ogive.core import OgiveError, listing
from ogive.data import groups, splits
from ogive.data.prepared import Prepared, source_of
from ogive.data.tasks import Fan, TableTask
from ogive.encoding import (
    Arrays,
    DataOptions,
    Encoder,
    Learner,
    Reading,
    TableCodec,
    TargetScale,
    clock,
    declared_roles,
    hiding_rates,
    infer,
    inherited,
    observe,
    scored_rows,
    timed_rows,
    weights,
)
from ogive.system import console, mapped

_FEWEST_ROWS = 2
_CODES_AT_ONCE = 2**21


class PreparedTable(Prepared):
    """`codec` is that of the model that training starts from. `fold` is which of how many backtest folds to test on."""

    codec: TableCodec
    task: TableTask

    def __init__(
        self,
        source: Any,
        options: DataOptions,
        seed: int,
        codec: Any = None,
        fold: tuple[int, int] | None = None,
        learner: Learner = Learner(),  # noqa: B008
    ) -> None:
        self._options, self._seed, is_fitted = options, seed, codec is not None
        if options.wild != "keep":
            raise OgiveError("data.wild=mask is for series, whose values are judged by their history. Leave it out.")
        table = options.read(source)
        if options.target is None:
            raise OgiveError(f"data.target must name the column to predict. {table.name} has {listing(table.columns)}.")
        target = table.require(options.target, "data.target")
        weight = options.weight and table.require(options.weight, "data.weight")
        time = options.time and table.require(options.time, "data.time")
        group = options.group and table.require(options.group, "data.group")

        transform = inherited(codec.transform, options) if codec else infer(table, target, options, learner)
        observed = observe(table, target, transform, (options.lower, options.upper))
        importance = weights(table, weight, ~np.isnan(observed.values)) if weight else None
        usable = scored_rows(target, observed, importance)
        roles = declared_roles(table, options.categorical, options.numeric)
        is_input = options.features is not None or group in roles["categorical"] + roles["numeric"]
        names = options.inputs(
            table, [target, weight, transform.exposure, transform.censored, None if is_input else group]
        )
        own, usable = usable, _with_any(table, usable, options.other_targets)
        if time:
            is_timed = np.zeros(table.height, bool)
            is_timed[usable] = timed_rows(table.take(usable), time)
            own, usable = (mapped.kept(rows[is_timed[rows]]) for rows in (own, usable))
        together = groups.named(table, group, usable) if group else None
        if options.copies and not (group or time):  # copies have one time
            together = groups.copies(table, names, roles["categorical"], observed.values, usable)
        share = 0.0 if options.test_path is not None else 0.2 if options.test is None else options.test
        times = mapped.kept(table.column(time, "time").gather(usable).to_physical().to_numpy()) if time else None
        self.rows, test = map(mapped.kept, TableTask.split(usable, times, share, seed, fold, together))
        if len(own) < len(usable):
            self.rows, test = (mapped.kept(part[np.isin(part, own)]) for part in (self.rows, test))
        if len(self.rows) < _FEWEST_ROWS:
            raise OgiveError(
                f'{table.name} leaves {len(self.rows)} rows with a value of "{target}" to train on; '
                f"at least {_FEWEST_ROWS} are needed."
            )

        training, test = mapped.kept(np.sort(self.rows)), mapped.kept(np.sort(test))
        self._edges, self.independent = None, len(training)
        if together is not None:
            ordered = mapped.kept(together[np.searchsorted(usable, self.rows)])
            self._edges = torch.from_numpy(np.flatnonzero(np.diff(ordered, prepend=-1, append=-1)))
            self.independent = len(self._edges) - 1
            if self.independent < _FEWEST_ROWS:
                raise OgiveError(f"{table.name} leaves one group to train on, and none to validate on. Add groups.")
        if codec is None:
            encoder = self._encoder(table, training, names, roles, time, observed.values)
            known = observed[training].map(mapped.kept)
            if group and not is_input:
                encoder = replace(
                    encoder, left_out=encoder.left_out | {group: "it is data.group, and new groups are unknown"}
                )
            if known.values.min() == known.values.max():
                console.warn(f'the target "{target}" is constant: every training row holds {known.values[0]:g}.')
            is_scaled = options.scale and learner.scaled
            transform = transform.fitted(known, forecasts=False, scaled=is_scaled)
            scaling, bounds = transform.scaling(known) if is_scaled else TargetScale(), (options.lower, options.upper)
            codec = TableCodec(
                target, weight, time, *bounds, scaling, encoder, Reading.of(table, options), len(training), transform
            )
        self.codec, self.task = codec, TableTask(codec.spec)
        if importance is not None:
            importance = mapped.kept(importance / importance[training].mean())
        arrays = self.codec.encode(table, observed, importance, warn=is_fitted)
        arrays.pop("unfamiliar", None)
        self.source = source_of(self.codec, arrays | self._hiding(arrays["categorical"], training))
        self.test = self.codec.scored(arrays, test, observed, importance) if len(test) else None
        if options.test_path is not None:
            self.test = self.codec.to_score(options.read(options.test_path, table.habits()))
        tested, order = (
            len(self.test.index) if self.test else 0,
            f', split by "{group or time}"' if group or time else "",
        )
        self.summary = f"{table.name}: {len(self.rows):,} rows to train on, {tested:,} to test on{order}"

    def _hiding(self, codes: np.ndarray, training: np.ndarray) -> Arrays:
        """Training's gathers hide each level at a rate that follows its count among the `training` rows."""
        levels, unknown = self.codec.spec.levels, self._options.unknown
        if not (unknown and levels):
            return {}
        starts, counts = np.cumsum([0, *levels[:-1]]), np.zeros(sum(levels), np.int64)
        for rows in np.array_split(training, 1 + len(training) * len(levels) // _CODES_AT_ONCE):  # one pass, if on disk
            counts += np.bincount((codes[rows] + starts).ravel(), minlength=len(counts))
        return {"hiding": hiding_rates(counts, unknown), "starts": starts}

    def _encoder(
        self,
        table: files.Table,
        rows: np.ndarray,
        names: list[str],
        roles: dict[str, Any],
        time: str | None,
        truth: np.ndarray,
    ) -> Encoder:
        scale, training = self._options.scale, table if len(rows) == table.height else table.take(rows)
        follows_time = time in names and time not in roles["categorical"] + roles["numeric"]
        encoder = Encoder.fit(
            training, [name for name in names if not (follows_time and name == time)], scale=scale, **roles
        )
        if time and follows_time:
            return replace(encoder, columns=[*encoder.columns, clock(training, time, truth[rows], scale)])
        return encoder

    def baseline_examples(self, outputs: int) -> torch.Tensor:
        return torch.from_numpy(self.rows[:: -(-len(self.rows) // outputs)].copy())

    def fans(self, index: np.ndarray, observed: np.ndarray, quantiles: np.ndarray) -> list[Fan]:
        return [self.task.fan(observed[:, 0], quantiles[:, 0])]

    def _sampler(self, members: int, batch_size: int | None) -> splits.RowSampler:
        size = batch_size or self._options.batch_size
        return splits.RowSampler(torch.from_numpy(self.rows), members, self._options.val, size, self._seed, self._edges)


def _with_any(table: files.Table, rows: np.ndarray, others: Sequence[str]) -> np.ndarray:
    """Those rows, and any that have one of the other targets."""
    for name in others:
        rows = np.union1d(rows, np.flatnonzero(table.is_filled(table.require(name, "data.target"))))
    return rows
