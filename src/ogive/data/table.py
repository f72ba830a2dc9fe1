"""Prepares a table: read, split, fit the encoders on training rows, encode once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive import files
from ogive.core import OgiveError, listing
from ogive.data import groups, splits
from ogive.data.prepared import Prepared, digest, source_of
from ogive.data.tasks import Fan, TableTask
from ogive.encoding import (
    Arrays,
    DataOptions,
    Encoder,
    Learned,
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
    looks_like_text,
    observe,
    scored_rows,
    straight_span,
    timed_rows,
    warn_of_leaks,
    weights,
)
from ogive.system import console, mapped

_DEFAULT_TEST_SHARE = 0.2
_FEWEST_ROWS = 2  # one to learn from and one to validate on
_CODES_AT_ONCE = 2**21  # bounds the memory that counting levels takes
_ROWS_IN_FAN = 60  # more would be too narrow to read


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
        self._split_seed = seed if options.seed is None else options.seed
        if options.wild != "keep":
            raise OgiveError("data.wild=mask is for series, whose values are judged by their history. Leave it out.")
        table = options.read(source)
        if options.target is None:
            raise OgiveError(f"data.target must name the column to predict. {table.name} has {listing(table.columns)}.")
        self._target = table.require(options.target, "data.target")
        self._weight = options.weight and table.require(options.weight, "data.weight")
        self._time = options.time and table.require(options.time, "data.time")
        self._group = options.group and table.require(options.group, "data.group")

        transform = inherited(codec.transform, options) if codec else infer(table, self._target, options, learner)
        observed = observe(table, self._target, transform, (options.lower, options.upper))
        row_weights = weights(table, self._weight, ~np.isnan(observed.values)) if self._weight else None
        labelled = scored_rows(self._target, observed, row_weights)
        self.outcomes_digest = digest(observed.values)

        self._roles = options.declared_roles(table)  # the columns that the user has declared to be of each kind
        may_be_input = options.features is not None or self._group in self._declared()
        self._unread_group = None if may_be_input else self._group
        taken = [self._target, self._weight, transform.exposure, transform.censored, self._unread_group]
        self._inputs = options.inputs(table, taken)
        self._directions = options.directions(table)
        self._check_inputs(codec)

        classes = observed.values if transform.classes else None
        self.rows, test, self._group_edges = self._split(table, labelled, observed.values, classes)
        self.independent = len(self.rows) if self._group_edges is None else len(self._group_edges) - 1
        if self.independent < _FEWEST_ROWS:
            raise OgiveError(f"{table.name} leaves one group to train on, and none to validate on. Add groups.")
        training, test = mapped.kept(np.sort(self.rows)), mapped.kept(np.sort(test))

        if classes is not None and not codec:
            _warn_of_unlearned(self._target, transform.classes, classes[training])
        if codec:
            self.codec = replace(codec, transform=transform.allowing(observed.values[training]))
        else:
            self.codec = self._fit_codec(table, training, observed, transform)
        self.task = TableTask(self.codec.spec)
        if row_weights is not None:
            row_weights = mapped.kept(row_weights / row_weights[training].mean())
        arrays = self.codec.encode(table, observed, row_weights, warn=codec is not None)
        arrays.pop("unfamiliar", None)
        if codec is None:
            warn_of_leaks(self.codec, arrays, observed.values, training)
        self.codec = replace(self.codec, learned=Learned.of(table, arrays, training, self._time))
        self.source = source_of(self.codec, arrays | self._hiding(arrays["categorical"], training))
        self.test = self.codec.scored(table, arrays, test, observed, row_weights) if len(test) else None
        if options.test_path is not None:
            self.test = self.codec.to_score(options.read(options.test_path, table.habits()))
        if self._roles["ensemble"]:  # it has learned nothing, so with no test rows it is scored on the others
            self.raw_ensemble = self.test or self.codec.scored(table, arrays, training, observed, row_weights)
        self.summary = self._summary(table)

    def _check_inputs(self, start: TableCodec | None) -> None:
        for name in [*self._roles["text"], *self._roles["ensemble"], *self._directions]:
            if name not in self._inputs:
                raise OgiveError(
                    f'column "{name}" is listed as text, in the ensemble or as monotone, but it is not an input. '
                    "Check data.target, data.features and data.drop."
                )
        if start:
            role_of = {name: column.role for column in start.encoder.columns for name in column.sources}
            for role in ("text", "ensemble"):
                if any(role_of.get(name) != role for name in set(self._roles[role]) - start.encoder.left_out.keys()):
                    raise OgiveError(f"data.{role} cannot change with init=. Train a new model.")
            had = {column.name: column.direction for column in start.spec.monotone}
            if any(
                had.get(name) != way for name, way in self._directions.items() if name not in start.encoder.left_out
            ):
                raise OgiveError("data.increasing and data.decreasing cannot change with init=. Train a new model.")

    def _declared(self) -> list[str]:
        """List the columns that the user has declared to be of some kind."""
        return [name for names in self._roles.values() for name in names]

    def _split(
        self, table: files.Table, labelled: np.ndarray, truth: np.ndarray, classes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, Tensor | None]:
        """Give the training rows, the test rows, and if rows form groups, where those begin and end among the first.

        Rows that have only another target are split too and then dropped, so that all targets share one split.
        """
        options, time = self._options, self._time
        usable = _with_other_targets(table, labelled, options.other_targets)
        if time:
            is_timed = np.zeros(table.height, bool)
            is_timed[usable] = timed_rows(table.take(usable), time)
            labelled, usable = (mapped.kept(rows[is_timed[rows]]) for rows in (labelled, usable))
        group_of = self._groups(table, usable, truth)
        times = mapped.kept(table.column(time, "time").gather(usable).to_physical().to_numpy()) if time else None

        test_share = _DEFAULT_TEST_SHARE if options.test is None else options.test
        if options.test_path is not None:
            test_share = 0.0
        strata = None if classes is None or options.other_targets else classes[usable].astype(np.int64)
        training, test = TableTask.split(usable, times, test_share, self._split_seed, self._fold, group_of, strata)
        training, test = mapped.kept(training), mapped.kept(test)
        if len(labelled) < len(usable):
            training, test = (mapped.kept(rows[np.isin(rows, labelled)]) for rows in (training, test))
        if len(training) < _FEWEST_ROWS:
            raise OgiveError(
                f'{table.name} leaves {len(training)} rows with a value of "{self._target}" to train on; '
                f"at least {_FEWEST_ROWS} are needed."
            )
        if group_of is None:
            return training, test, None
        training_groups = mapped.kept(group_of[np.searchsorted(usable, training)])
        return training, test, torch.from_numpy(np.flatnonzero(np.diff(training_groups, prepend=-1, append=-1)))

    def _groups(self, table: files.Table, rows: np.ndarray, truth: np.ndarray) -> np.ndarray | None:
        """Give each of the `rows` its group, if there are any that must stay together."""
        if not len(rows):
            return None
        if self._group:
            return groups.named(table, self._group, rows)
        if self._options.copies and not self._time:  # copies have one time, so a split in time keeps them
            return groups.copies(table, self._inputs, self._roles["categorical"], truth, rows)
        return None

    def _fit_codec(
        self, table: files.Table, training: np.ndarray, observed: Observed, transform: Transform
    ) -> TableCodec:
        options = self._options
        span = straight_span(len(training), transform.rules.is_amount) if options.ranks else 0
        encoder = self._fit_encoder(table, training, observed.values, span)
        outcomes = observed[training].map(mapped.kept)
        if outcomes.values.min() == outcomes.values.max():
            console.warn(f'the target "{self._target}" is constant: every training row holds {outcomes.values[0]:g}.')
        is_scaled = options.scale and self._learner.scaled
        transform = transform.fitted(outcomes, forecasts=False, scaled=is_scaled)
        return TableCodec(
            target=self._target,
            weight=self._weight,
            time=self._time,
            lower=options.lower,
            upper=options.upper,
            scaling=transform.scaling(outcomes) if is_scaled else TargetScale(),
            encoder=encoder,
            reading=Reading.of(table, options),
            examples=len(training),
            transform=transform,
        )

    def _fit_encoder(self, table: files.Table, rows: np.ndarray, truth: np.ndarray, span: float) -> Encoder:
        """Fit the input columns on those rows. A time column of no declared role becomes a clock, and comes last."""
        time, scale = self._time, self._options.scale
        training = table if len(rows) == table.height else table.take(rows)
        is_clock = time in self._inputs and time not in self._declared()
        ordinary = [name for name in self._inputs if not (is_clock and name == time)]
        roles = dict(self._roles)
        if self._options.text is None:
            undeclared = [name for name in ordinary if name not in self._declared()]
            roles["text"] = [name for name in undeclared if looks_like_text(training.column(name))]
        encoder = Encoder.fit(training, ordinary, scale=scale, span=span, **roles)
        if time and is_clock:
            encoder = replace(encoder, columns=[*encoder.columns, clock(training, time, truth[rows], scale)])
        if self._unread_group:
            reason = {self._unread_group: "it is data.group, and new groups are unknown"}
            encoder = replace(encoder, left_out=encoder.left_out | reason)
        return encoder.with_directions(self._directions)

    def _hiding(self, codes: np.ndarray, training: np.ndarray) -> Arrays:
        """Give the rate at which training hides each level, which follows its count among the `training` rows."""
        levels, unknown = self.task.spec.levels, self._options.unknown
        if not (unknown and levels):
            return {}
        *firsts, total = self.task.spec.code_starts
        starts, counts = np.array(firsts), np.zeros(total, np.int64)
        for rows in np.array_split(training, 1 + len(training) * len(levels) // _CODES_AT_ONCE):  # one pass, if on disk
            counts += np.bincount((codes[rows] + starts).ravel(), minlength=len(counts))
        return {"hiding": hiding_rates(counts, unknown), "starts": starts}

    def _summary(self, table: files.Table) -> str:
        tested = len(self.test.index) if self.test else 0
        column = self._group or self._time
        split_by = f', split by "{column}"' if column else ""
        return f"{table.name}: {len(self.rows):,} rows to train on, {tested:,} to test on{split_by}"

    def _sampler(self, members: int, batch_size: int | None) -> splits.RowSampler:
        rows, batch_size = torch.from_numpy(self.rows), batch_size or self._options.batch_size
        if self.codec.transform.classes and self._group_edges is None:
            rows = splits.with_lone_rows_twice(rows, self.source.tensors["marks"][rows, 0].long())
        return splits.RowSampler(rows, members, self._options.val, batch_size, self._seed, self._group_edges)

    def baseline_examples(self, outputs: int) -> Tensor:
        return torch.from_numpy(self.rows[:: math.ceil(len(self.rows) / outputs)].copy())

    def fans(self, index: np.ndarray, observed: np.ndarray, quantiles: np.ndarray) -> list[Fan]:
        """Make one fan, of rows that are picked evenly by their predicted median."""
        count = min(len(quantiles), _ROWS_IN_FAN)
        by_median = np.argsort(quantiles[:, 0, quantiles.shape[-1] // 2])
        rows = by_median[((np.arange(count) + 0.5) * len(quantiles) / count).astype(int)]
        return [Fan("Predicted distributions", np.arange(1, count + 1), observed[rows, 0], quantiles[rows, 0])]


def _warn_of_unlearned(target: str, names: Sequence[str], learned: np.ndarray) -> None:
    if absent := [name for code, name in enumerate(names) if not (learned == code).any()]:
        console.warn(f'column "{target}": no training row is of the class {listing(absent)}, so it is never predicted.')


def _with_other_targets(table: files.Table, rows: np.ndarray, others: Sequence[str]) -> np.ndarray:
    """Add to `rows` those that have a value of one of the other targets."""
    for name in others:
        rows = np.union1d(rows, np.flatnonzero(table.is_filled(table.require(name, "data.target"))))
    return rows
