"""The table DataModule: read, split, fit the encoders on training rows, encode once."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ogive import files
from ogive.core.arguments import checked
from ogive.core.errors import OgiveError, listing
from ogive.data import splits
from ogive.data.module import DataModule
from ogive.encoding.columns import clock
from ogive.encoding.encoder import Encoder, declared_roles
from ogive.encoding.options import DataOptions, targets, weights
from ogive.encoding.reading import Reading
from ogive.encoding.table import RowSource, TableCodec, TargetScale, scored_rows
from ogive.system import console

_FEWEST_ROWS = 2


class TableDataModule(DataModule):
    """A table whose rows are examples. `source` is a file or a frame, and `keys` are the `data.` config keys."""

    _codec: TableCodec
    _source: RowSource

    def __init__(
        self,
        source: Any,
        *,
        seed: int = 0,
        _codec: TableCodec | None = None,  # fitted earlier, by the model that training starts from
        _fold: tuple[int, int] | None = None,  # which of how many backtest folds is the test set
        **keys: Any,
    ) -> None:
        super().__init__()
        options = self._options = DataOptions(**checked(DataOptions, keys, "data."))
        self._seed = seed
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
        self._train, test = splits.split(usable, _times(table, time, usable), share, seed, _fold)
        if len(self._train) < _FEWEST_ROWS:
            raise OgiveError(
                f'{table.name} leaves {len(self._train)} rows with a value of "{target}" to train on; '
                f"at least {_FEWEST_ROWS} are needed."
            )

        training = np.sort(self._train)
        self._codec = _codec or self._fit(table, training, truth[training], target, weight, time)
        if importance is not None:
            importance = importance / importance[training].mean()
        self._source = self._codec.source(table, truth, importance, warn=_codec is not None)
        self._source.hide_rare_levels(training, self.spec.levels, options.unknown)
        self._table, self._test_rows = table, np.sort(test)
        self._test = self._codec.scored(self._source, self._test_rows, truth, importance) if len(test) else None
        if options.test_path is not None:
            self._test = self._codec.to_score(options.read(options.test_path, table.habits()))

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

    def _sampler(self, members: int) -> splits.RowSampler:
        options = self._options
        return splits.RowSampler(torch.from_numpy(self._train), members, options.val, options.batch_size, self._seed)

    def _summary(self) -> str:
        tested = 0 if self._test is None else len(self._test.index)
        order = f', split by "{self._codec.time}"' if self._codec.time else ""
        return f"{self._table.name}: {len(self._train):,} rows to train on, {tested:,} to test on{order}"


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
