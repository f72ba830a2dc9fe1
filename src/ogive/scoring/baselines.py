"""The simple forecasts that a model has to beat."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ogive.core import Rows
from ogive.data import Prepared, PreparedSeries, PreparedTable, source_of
from ogive.encoding import Examples
from ogive.predict import Distribution, grid
from ogive.scoring.scores import scores
from ogive.scoring.seasonal import seasonal_naive

_MOST_ROWS = 20_000  # that the baselines are fitted on
_MOST_INDICATORS = 600


def baseline_scores(data: Prepared, test: Examples) -> dict[str, float]:
    """For a table, the better of the target's own quantiles and a linear fit; for series, the seasonal naive."""
    if isinstance(data, PreparedTable):
        return _of_table(data, test)
    knots, bounds = seasonal_naive(cast(PreparedSeries, data), grid.LEVELS), (data.codec.lower, data.codec.upper)
    parts = np.array_split(np.arange(len(knots)), len(knots) // 65_536 + 1)
    return scores(((rows, Distribution(knots[rows], *bounds)) for rows in parts), test)


def _of_table(data: PreparedTable, test: Examples) -> dict[str, float]:
    source, bounds = source_of(data.codec, test.arrays), (data.codec.lower, data.codec.upper)

    def chunks(predict: Callable[[Rows], Tensor]) -> Iterator[tuple[np.ndarray, Distribution]]:
        for rows in torch.arange(len(test.index)).split(source.chunk):
            index = torch.from_numpy(test.index)[rows]
            knots = source.restore(index, predict(source.gather(index).inputs))
            yield rows.numpy(), Distribution(knots, *bounds)

    batch = data.source.gather(torch.from_numpy(data.rows[:: -(-len(data.rows) // _MOST_ROWS)].copy()))
    marginal = grid.of_sample(batch.target, batch.weight)
    candidates = [lambda rows: marginal.expand(len(rows.numeric), -1), _linear(*batch, data.codec.spec.levels)]
    return min((scores(chunks(predict), test) for predict in candidates), key=lambda found: found["crps"])


def _linear(rows: Rows, target: Tensor, weight: Tensor, levels: tuple[int, ...]) -> Callable[[Rows], Tensor]:
    """A lightly ridged least-squares fit, with the quantiles of its leave-one-out residuals."""
    by_size = np.argsort(levels, kind="stable")
    small = [int(column) for column in by_size[np.cumsum(np.array(levels)[by_size]) <= _MOST_INDICATORS]]

    def design(rows: Rows) -> Tensor:
        flags = [torch.nn.functional.one_hot(rows.categorical[:, column], levels[column]) for column in small]
        return torch.cat([torch.ones(len(rows.numeric), 1, dtype=torch.float64), rows.numeric, *flags], 1)

    x, y, w = design(rows), target.double(), weight.double()
    ridge = torch.full((x.shape[1],), 1.0, dtype=torch.float64)
    ridge[: 1 + rows.numeric.shape[1]] = 1e-3
    inverse = torch.linalg.pinv(x.T @ (x * w.unsqueeze(1)) + ridge.diag(), hermitian=True)
    slopes = inverse @ (x.T @ (y * w))
    leverage = ((x @ inverse) * x).sum(1) * w
    residuals = grid.of_sample((y - x @ slopes) / (1 - leverage).clamp(min=0.01), w)
    return lambda rows: (design(rows) @ slopes).unsqueeze(1) + residuals
