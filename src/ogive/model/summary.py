"""Sums up distributions in columns, and the results of several targets in one."""

from typing import Any

import numpy as np
import polars as pl
import torch

from ogive.predict import Form
from ogive.runtime import QUANTILES, Columns, beside, side_by_side

__all__ = ["QUANTILES", "Summary", "beside", "by_target", "path_names", "side_by_side", "stacked"]


class Summary(Columns):
    """The columns of a prediction, read from a torch `Form`."""

    @torch.inference_mode()
    def of(self, form: Form) -> np.ndarray:
        """Give the values [names, rows] of the distributions."""
        return self.read(
            form.mean().numpy(),
            lambda levels: form.quantiles(torch.from_numpy(levels)).numpy(),
            lambda points: form.cdf(torch.from_numpy(points)).numpy(),
        )


def path_names(count: int) -> list[str]:
    return [f"path{number + 1}" for number in range(count)]


def stacked(frames: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Put the targets' frames one after another. With several, a first column names the target."""
    if len(frames) == 1:
        return next(iter(frames.values()))
    parts = [beside(frame, pl.DataFrame({"target": [name] * frame.height})) for name, frame in frames.items()]
    whole = pl.concat(parts, how="diagonal_relaxed")
    return whole.select("target", pl.exclude("target"))


def by_target(scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Merge the targets' scores. With several, `test/crps` of u becomes `test/u/crps`, and `crps` becomes `u/crps`."""
    if len(scores) == 1:
        return next(iter(scores.values()))
    return {
        key.replace("/", f"/{target}/", 1) if "/" in key else f"{target}/{key}": value
        for target, target_scores in scores.items()
        for key, value in target_scores.items()
    }
