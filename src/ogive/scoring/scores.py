"""The standard set of scores, gathered a chunk at a time."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ogive.encoding import Examples
from ogive.predict import Distribution, grid
from ogive.scoring import metrics

Chunks = Iterable[tuple[np.ndarray, Distribution]]
_TWENTIETHS = [grid.place(i / 20) for i in range(1, 20)]
_TENTHS = _TWENTIETHS[1::2]


def scores(chunks: Chunks, examples: Examples) -> dict[str, float]:
    """Score predictions, given as positions among the examples' output rows with their distributions."""
    crps, coverage = metrics.CRPS(grid.LEVELS), metrics.Coverage(grid.LEVELS)
    pinball, wql = metrics.Pinball(grid.LEVELS[_TWENTIETHS]), metrics.WeightedQuantileLoss(grid.LEVELS[_TENTHS])
    rmse, mae, mase = metrics.RMSE(), metrics.MAE(), metrics.MASE()
    steps = 0 if examples.step is None else int(examples.step.max(initial=0))
    step_totals, step_weights = torch.zeros(2, steps + 1, dtype=torch.float64)

    for rows, distribution in chunks:
        truth, weight = torch.tensor(np.asarray(examples.truth)[rows]), _part(examples.weight, rows)
        knots = distribution.on_grid()
        crps.update(knots, truth, weight)
        coverage.update(knots, truth, weight)
        pinball.update(knots[:, _TWENTIETHS], truth, weight)
        rmse.update(torch.from_numpy(distribution.mean()), truth, weight)
        mae.update(knots[:, grid.MEDIAN], truth, weight)
        if examples.naive_error is not None:
            mase.update(knots[:, grid.MEDIAN], truth, _part(examples.naive_error, rows), weight)
            wql.update(knots[:, _TENTHS], truth, weight)
        if steps:
            step = _part(examples.step, rows).long()
            step_totals.index_add_(0, step, crps.row_scores(knots, truth) * weight)
            step_weights.index_add_(0, step, weight)

    chosen = {"crps": crps, "pinball": pinball, "rmse": rmse, "mae": mae, "coverage90": coverage}
    if examples.naive_error is not None:
        chosen |= {"mase": mase, "wql": wql}
    result = {name: float(metric.local()) for name, metric in chosen.items()}
    result |= {f"crps_step{step}": float(step_totals[step] / step_weights[step]) for step in range(1, steps + 1)}
    return {name: value for name, value in result.items() if math.isfinite(value) or name == "crps"}


def _part(values: np.ndarray | None, rows: np.ndarray) -> Tensor:
    """Those rows of an optional column, which is 1 throughout when absent."""
    return torch.tensor(np.ones(len(rows)) if values is None else values[rows], dtype=torch.float64)
