"""All that training leaves behind, and what it makes of encoded examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import torch

from ogive.data import source_of
from ogive.encoding import Codec, Examples
from ogive.outcomes import Real
from ogive.plugin import Blueprint
from ogive.predict import Distribution, Forecaster, chunks, grid, valid_levels
from ogive.scoring import Chunks


@dataclass
class Fitted:
    """What a `Model` holds. The commands, the run and the report use it directly."""

    blueprint: Blueprint
    codec: Codec
    forecaster: Forecaster
    data_keys: dict[str, Any]  # the `data.` keys that describe the columns, which `init` carries over
    metrics: dict[str, Any] = field(default_factory=dict)

    @property
    def outcome(self) -> Real:
        return Real(self.codec)

    def chunks(self, examples: Examples) -> Chunks:
        for rows, knots in chunks(self.forecaster, source_of(self.codec, examples.arrays), examples):
            yield rows, self.outcome.distribution(knots)

    def scores(self, examples: Examples) -> dict[str, float]:
        return self.outcome.scores(self.chunks(examples), examples)

    def distribution(self, examples: Examples) -> Distribution:
        knots = torch.empty(self._count(examples), len(grid.LEVELS), dtype=torch.float64)
        for rows, part in chunks(self.forecaster, source_of(self.codec, examples.arrays), examples):
            knots[rows] = part
        return self.outcome.distribution(knots)

    def predictions(self, examples: Examples, quantiles: Sequence[float]) -> pl.DataFrame:
        levels = list(dict.fromkeys(valid_levels(quantiles).flatten().tolist()))
        names = ["mean", *(f"q{level}" for level in levels)]
        values = np.empty((len(names), self._count(examples)))
        for rows, distribution in self.chunks(examples):
            values[0, rows], values[1:, rows] = distribution.mean(), distribution.quantile(levels).T
        predictions = pl.DataFrame(dict(zip(names, values, strict=True)))
        return predictions if examples.keys is None else beside(examples.keys, predictions)

    def _count(self, examples: Examples) -> int:
        if examples.cells is not None:
            return len(examples.cells)
        return len(examples.index) * self.forecaster.cells_each


def beside(inputs: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Input columns, then predictions. An input that is called `mean`, say, is kept as `mean_input`."""
    taken = {*inputs.columns, *predictions.columns}
    for name in set(inputs.columns) & set(predictions.columns):
        free = name + "_input"
        while free in taken:
            free += "_"
        inputs = inputs.rename({name: free})
    return inputs.hstack(predictions) if inputs.width else predictions
