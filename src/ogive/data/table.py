"""Prepares a table: read, split, fit the encoders on training rows, encode once."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ogive import files
from ogive.core import OgiveError, listing
from ogive.data import splits
from ogive.data.prepared import Prepared, source_of
from ogive.encoding import (
    Arrays,
    DataOptions,
    Encoder,
    Reading,
    TableCodec,
    TargetScale,
    clock,
    declared_roles,
    hiding_rates,
    scored_rows,
    targets,
    weights,
)
from ogive.system import console

_FEWEST_ROWS = 2


class PreparedTable(Prepared):
    """`codec` is that of the model that training starts from. `fold` is which of how many backtest folds to test on."""

    codec: TableCodec

    def __init__(
        self, source: Any, options: DataOptions, seed: int, codec: Any = None, fold: tuple[int, int] | None = None
    ) -> None:
        self._options, self._seed = options, seed
        table = options.read(source)
        if options.target is None:
            raise OgiveError(f"data.target must name the column to predict. {table.name} has {listing(table.columns)}.")
        target = table.require(options.target, "data.target")
        weight = options.weight and table.require(options.weight, "data.weight")
        time = options.time and table.require(options.time, "data.time")

        truth = targets(table, target, options.lower, options.upper)
        importance = weights(table, weight, ~np.isnan(truth)) if weight else None
        usable = scored_rows(target, truth, importance)
        share = 0.0 if options.test_path is not None else 0.2 if options.test is None else options.test
        self.rows, test = splits.split(usable, _times(table, time, usable), share, seed, fold)
        if len(self.rows) < _FEWEST_ROWS:
            raise OgiveError(
                f'{table.name} leaves {len(self.rows)} rows with a value of "{target}" to train on; '
                f"at least {_FEWEST_ROWS} are needed."
            )

        training = np.sort(self.rows)
        self.codec = codec or self._fit(table, training, truth[training], target, weight, time)
        if importance is not None:
            importance = importance / importance[training].mean()
        arrays = self.codec.encode(table, truth, importance, warn=codec is not None)
        self.source = source_of(self.codec, arrays | self._hiding(arrays["categorical"], training))
        self.test = self.codec.scored(arrays, np.sort(test), truth, importance) if len(test) else None
        if options.test_path is not None:
            self.test = self.codec.to_score(options.read(options.test_path, table.habits()))
        tested, order = len(self.test.index) if self.test else 0, f', split by "{time}"' if time else ""
        self.summary = f"{table.name}: {len(self.rows):,} rows to train on, {tested:,} to test on{order}"

    def _hiding(self, codes: np.ndarray, training: np.ndarray) -> Arrays:
        """Training's gathers hide each level at a rate that follows its count among the `training` rows."""
        levels, unknown = self.codec.spec.levels, self._options.unknown
        if not (unknown and levels):
            return {}
        counts = [np.bincount(codes[training, column], minlength=size) for column, size in enumerate(levels)]
        return {"hiding": hiding_rates(np.concatenate(counts), unknown), "starts": np.cumsum([0, *levels[:-1]])}

    def _fit(
        self, table: files.Table, rows: np.ndarray, truth: np.ndarray, target: str, weight: str | None, time: str | None
    ) -> TableCodec:
        options, training = self._options, table if len(rows) == table.height else table.take(rows)
        names = options.inputs(table, taken=[target, weight])
        roles = declared_roles(table, options.categorical, options.numeric)
        follows_time = time in names and time not in roles["categorical"] + roles["numeric"]
        others = [name for name in names if not (follows_time and name == time)]
        encoder = Encoder.fit(training, others, scale=options.scale, **roles)
        if time and follows_time:
            encoder = replace(encoder, columns=[*encoder.columns, clock(training, time, truth, options.scale)])
        if truth.min() == truth.max():
            console.warn(f'the target "{target}" is constant: every training row holds {truth[0]:g}.')
        scaling = TargetScale.fit(truth) if options.scale else TargetScale()
        reading = Reading.of(table, options)
        return TableCodec(target, weight, time, options.lower, options.upper, scaling, encoder, reading, len(rows))

    def _sampler(self, members: int, batch_size: int | None) -> splits.RowSampler:
        size = batch_size or self._options.batch_size
        return splits.RowSampler(torch.from_numpy(self.rows), members, self._options.val, size, self._seed)


def _times(table: files.Table, name: str | None, rows: np.ndarray) -> np.ndarray | None:
    """The times of `rows`, as numbers."""
    if not name:
        return None
    stamps = table.column(name, "time").gather(rows)
    if stamps.has_nulls():
        first = int(rows[stamps.is_null().arg_max()])
        raise OgiveError(
            f'column "{name}" of {table.name} orders the splits, but {table.where(first)} has no time '
            f"({stamps.null_count():,} such rows). Fill them in, or leave out data.time."
        )
    return stamps.to_physical().to_numpy()
