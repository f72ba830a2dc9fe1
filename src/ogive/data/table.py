"""Prepares a table: read, split, fit the encoders on training rows, encode once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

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
    Observed,
    Reading,
    TableCodec,
    TargetScale,
    Transform,
    clock,
    hiding_rates,
    infer,
    inherited,
    observe,
    scored_rows,
    timed_rows,
    weights,
)
from ogive.system import console, mapped

_DEFAULT_TEST_SHARE = 0.2
_FEWEST_ROWS = 2  # one to learn from and one to validate on
_CODES_AT_ONCE = 2**21  # bounds the memory that counting levels takes


class _SpecialColumns(NamedTuple):
    """The columns that `data.` keys give a job of their own, as the table spells them."""

    target: str
    weight: str | None
    time: str | None
    group: str | None

    @classmethod
    def of(cls, table: files.Table, options: DataOptions) -> "_SpecialColumns":
        if options.target is None:
            raise OgiveError(f"data.target must name the column to predict. {table.name} has {listing(table.columns)}.")
        return cls(
            table.require(options.target, "data.target"),
            options.weight and table.require(options.weight, "data.weight"),
            options.time and table.require(options.time, "data.time"),
            options.group and table.require(options.group, "data.group"),
        )


@dataclass(frozen=True)
class _InputColumns:
    """The columns that the network reads."""

    names: list[str]
    roles: dict[str, Any]  # the columns that the user has declared to be of each kind
    has_group: bool  # whether the group column may be one of them

    @classmethod
    def of(
        cls, table: files.Table, options: DataOptions, special: _SpecialColumns, transform: Transform
    ) -> "_InputColumns":
        roles = options.declared_roles(table)
        has_group = options.features is not None or special.group in roles["categorical"] + roles["numeric"]
        group = None if has_group else special.group
        names = options.inputs(table, [special.target, special.weight, transform.exposure, transform.censored, group])
        return cls(names, roles, has_group)


class PreparedTable(Prepared):
    """A table that is ready to train on.

    `codec` is that of the model that training starts from, if any. `fold` is which of how many backtest folds to
    test on. `learner` says what the model can do, which settles how the target is treated.
    """

    codec: TableCodec
    task: TableTask
    rows: np.ndarray  # all but the test rows, in the order in which members hold them out

    def __init__(
        self,
        source: Any,
        options: DataOptions,
        seed: int,
        codec: Any = None,
        fold: tuple[int, int] | None = None,
        learner: Learner = Learner(),  # noqa: B008
    ) -> None:
        self._options, self._seed, self._fold, self._learner = options, seed, fold, learner
        if options.wild != "keep":
            raise OgiveError("data.wild=mask is for series, whose values are judged by their history. Leave it out.")
        table = options.read(source)
        self._special = special = _SpecialColumns.of(table, options)

        transform = inherited(codec.transform, options) if codec else infer(table, special.target, options, learner)
        observed = observe(table, special.target, transform, (options.lower, options.upper))
        row_weights = weights(table, special.weight, ~np.isnan(observed.values)) if special.weight else None
        labelled = scored_rows(special.target, observed, row_weights)
        inputs = _InputColumns.of(table, options, special, transform)

        self.rows, test, self._group_edges = self._split(table, labelled, inputs, observed.values)
        self.independent = len(self.rows) if self._group_edges is None else len(self._group_edges) - 1
        if self.independent < _FEWEST_ROWS:
            raise OgiveError(f"{table.name} leaves one group to train on, and none to validate on. Add groups.")
        training, test = mapped.kept(np.sort(self.rows)), mapped.kept(np.sort(test))

        self.codec = codec or self._fit_codec(table, training, inputs, observed, transform)
        self.task = TableTask(self.codec.spec)
        if row_weights is not None:
            row_weights = mapped.kept(row_weights / row_weights[training].mean())
        arrays = self.codec.encode(table, observed, row_weights, warn=codec is not None)
        arrays.pop("unfamiliar", None)
        self.source = source_of(self.codec, arrays | self._hiding(arrays["categorical"], training))
        self.test = self.codec.scored(arrays, test, observed, row_weights) if len(test) else None
        if options.test_path is not None:
            self.test = self.codec.to_score(options.read(options.test_path, table.habits()))
        self.summary = self._summary(table)

    def _split(
        self, table: files.Table, labelled: np.ndarray, inputs: _InputColumns, truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Tensor | None]:
        """Give the training rows, the test rows, and if rows form groups, where those begin and end among the first.

        Rows that have only another target are split too and then dropped, so that all targets share one split.
        """
        options, time = self._options, self._special.time
        usable = _with_other_targets(table, labelled, options.other_targets)
        if time:
            is_timed = np.zeros(table.height, bool)
            is_timed[usable] = timed_rows(table.take(usable), time)
            labelled, usable = (mapped.kept(rows[is_timed[rows]]) for rows in (labelled, usable))
        group_of = self._groups(table, usable, inputs, truth)
        times = mapped.kept(table.column(time, "time").gather(usable).to_physical().to_numpy()) if time else None

        test_share = _DEFAULT_TEST_SHARE if options.test is None else options.test
        if options.test_path is not None:
            test_share = 0.0
        training, test = map(mapped.kept, TableTask.split(usable, times, test_share, self._seed, self._fold, group_of))
        if len(labelled) < len(usable):
            training, test = (mapped.kept(rows[np.isin(rows, labelled)]) for rows in (training, test))
        if len(training) < _FEWEST_ROWS:
            raise OgiveError(
                f'{table.name} leaves {len(training)} rows with a value of "{self._special.target}" to train on; '
                f"at least {_FEWEST_ROWS} are needed."
            )
        if group_of is None:
            return training, test, None
        training_groups = mapped.kept(group_of[np.searchsorted(usable, training)])
        return training, test, torch.from_numpy(np.flatnonzero(np.diff(training_groups, prepend=-1, append=-1)))

    def _groups(
        self, table: files.Table, rows: np.ndarray, inputs: _InputColumns, truth: np.ndarray
    ) -> np.ndarray | None:
        """Give each of the `rows` its group, if there are any that must stay together."""
        if self._special.group:
            return groups.named(table, self._special.group, rows)
        if self._options.copies and not self._special.time:  # copies have one time, so a split in time keeps them
            return groups.copies(table, inputs.names, inputs.roles["categorical"], truth, rows)
        return None

    def _fit_codec(
        self, table: files.Table, training: np.ndarray, inputs: _InputColumns, observed: Observed, transform: Transform
    ) -> TableCodec:
        options, special = self._options, self._special
        encoder = self._fit_encoder(table, training, inputs, observed.values)
        outcomes = observed[training].map(mapped.kept)
        if outcomes.values.min() == outcomes.values.max():
            console.warn(f'the target "{special.target}" is constant: every training row holds {outcomes.values[0]:g}.')
        is_scaled = options.scale and self._learner.scaled
        transform = transform.fitted(outcomes, forecasts=False, scaled=is_scaled)
        return TableCodec(
            target=special.target,
            weight=special.weight,
            time=special.time,
            lower=options.lower,
            upper=options.upper,
            scaling=transform.scaling(outcomes) if is_scaled else TargetScale(),
            encoder=encoder,
            reading=Reading.of(table, options),
            examples=len(training),
            transform=transform,
        )

    def _fit_encoder(self, table: files.Table, rows: np.ndarray, inputs: _InputColumns, truth: np.ndarray) -> Encoder:
        """Fit the input columns on those rows. A time column of no declared role becomes a clock, and comes last."""
        time, scale = self._special.time, self._options.scale
        training = table if len(rows) == table.height else table.take(rows)
        is_clock = time in inputs.names and time not in inputs.roles["categorical"] + inputs.roles["numeric"]
        ordinary = [name for name in inputs.names if not (is_clock and name == time)]
        encoder = Encoder.fit(training, ordinary, scale=scale, **inputs.roles)
        if time and is_clock:
            encoder = replace(encoder, columns=[*encoder.columns, clock(training, time, truth[rows], scale)])
        if self._special.group and not inputs.has_group:
            reason = {self._special.group: "it is data.group, and new groups are unknown"}
            encoder = replace(encoder, left_out=encoder.left_out | reason)
        return encoder

    def _hiding(self, codes: np.ndarray, training: np.ndarray) -> Arrays:
        """Give the rate at which training hides each level, which follows its count among the `training` rows."""
        levels, unknown = self.task.spec.levels, self._options.unknown
        if not (unknown and levels):
            return {}
        starts, counts = np.cumsum([0, *levels[:-1]]), np.zeros(sum(levels), np.int64)
        for rows in np.array_split(training, 1 + len(training) * len(levels) // _CODES_AT_ONCE):  # one pass, if on disk
            counts += np.bincount((codes[rows] + starts).ravel(), minlength=len(counts))
        return {"hiding": hiding_rates(counts, unknown), "starts": starts}

    def _summary(self, table: files.Table) -> str:
        tested = len(self.test.index) if self.test else 0
        column = self._special.group or self._special.time
        split_by = f', split by "{column}"' if column else ""
        return f"{table.name}: {len(self.rows):,} rows to train on, {tested:,} to test on{split_by}"

    def _sampler(self, members: int, batch_size: int | None) -> splits.RowSampler:
        rows, batch_size = torch.from_numpy(self.rows), batch_size or self._options.batch_size
        return splits.RowSampler(rows, members, self._options.val, batch_size, self._seed, self._group_edges)

    def baseline_examples(self, outputs: int) -> Tensor:
        return torch.from_numpy(self.rows[:: math.ceil(len(self.rows) / outputs)].copy())

    def fans(self, index: np.ndarray, observed: np.ndarray, quantiles: np.ndarray) -> list[Fan]:
        return [self.task.fan(observed[:, 0], quantiles[:, 0])]


def _with_other_targets(table: files.Table, rows: np.ndarray, others: Sequence[str]) -> np.ndarray:
    """Add to `rows` those that have a value of one of the other targets."""
    for name in others:
        rows = np.union1d(rows, np.flatnonzero(table.is_filled(table.require(name, "data.target"))))
    return rows
