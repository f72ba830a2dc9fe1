"""The columns that sum up distributions: the mean, some quantiles, and the chances of passing some values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from ogive.core import OgiveError
from ogive.core.arguments import converted
from ogive.predict import Form, valid_levels

QUANTILES = (0.05, 0.5, 0.95)


class Summary:
    """Takes the arguments of those names of `Model.predict`."""

    def __init__(self, quantiles: Any = QUANTILES, above: Any = (), below: Any = ()) -> None:
        self._levels = list(dict.fromkeys(valid_levels(quantiles).flatten().tolist()))
        self._highs, self._lows = (
            list(dict.fromkeys(converted(x, Sequence[float], key)))
            for key, x in {"above": above, "below": below}.items()
        )
        self.names = ["mean", *(f"q{level}" for level in self._levels)]
        for side, limits in (("above", self._highs), ("below", self._lows)):
            self.names += [f"p_{side}_{repr(x).removesuffix('.0')}" for x in limits]

    def of(self, form: Form) -> np.ndarray:
        """[names, rows]"""
        parts = [form.mean().unsqueeze(1), form.quantiles(torch.tensor(self._levels, dtype=torch.float64))]
        if points := [*self._highs, *(math.nextafter(x, -math.inf) for x in self._lows)]:
            chances = form.cdf(torch.tensor(points, dtype=torch.float64).expand(len(form.values), -1))
            parts += [1 - chances[:, : len(self._highs)], chances[:, len(self._highs) :]]
        return torch.cat(parts, 1).T.numpy()

    def frame(self, values: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame(dict(zip(self.names, values, strict=True)))


def path_names(count: int) -> list[str]:
    return [f"path{number + 1}" for number in range(count)]


def beside(inputs: pl.DataFrame | None, predictions: pl.DataFrame) -> pl.DataFrame:
    """Input columns, then predictions. An input that is called `mean`, say, is kept as `mean_input`."""
    if inputs is None or not inputs.width:
        return predictions
    taken = {*inputs.columns, *predictions.columns}
    for name in set(inputs.columns) & set(predictions.columns):
        free = name + "_input"
        while free in taken:
            free += "_"
        inputs = inputs.rename({name: free})
    return inputs.hstack(predictions)


def side_by_side(frames: dict[str, pl.DataFrame], keys: Sequence[pl.DataFrame | None]) -> pl.DataFrame:
    """The targets' frames, after their `keys`. With several, each column's name begins with its target's."""
    if len(frames) == 1:
        return beside(keys[0], *frames.values())
    named = [frame.rename({name: f"{target}_{name}" for name in frame.columns}) for target, frame in frames.items()]
    names = [name for frame in named for name in frame.columns]
    if len(set(names)) < len(names):
        raise OgiveError(
            f"with the targets' names before them, two columns would be {max(names, key=names.count)}. Rename a target."
        )
    first = keys[0]
    if first is None or all(own is not None and own.equals(first) for own in keys):
        return beside(first, pl.DataFrame([column for frame in named for column in frame]))
    on = [f"{place}" for place in range(first.width)]
    parts = [
        own.rename(dict(zip(first.columns, on, strict=True))).hstack(frame)
        for own, frame in zip(keys, named, strict=True)
        if own is not None
    ]
    joined = pl.concat(parts, how="align")
    return beside(joined[:, : first.width].rename(dict(zip(on, first.columns, strict=True))), joined[:, first.width :])


def stacked(frames: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """The targets' frames, one after another. With several, a first column names the target."""
    if len(frames) == 1:
        return next(iter(frames.values()))
    parts = [beside(frame, pl.DataFrame({"target": [name] * frame.height})) for name, frame in frames.items()]
    whole = pl.concat(parts, how="diagonal_relaxed")
    return whole.select("target", pl.exclude("target"))


def by_target(scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The targets' scores. With several, `test/crps` of u becomes `test/u/crps`, and `crps` becomes `u/crps`."""
    if len(scores) == 1:
        return next(iter(scores.values()))
    return {
        key.replace("/", f"/{target}/", 1) if "/" in key else f"{target}/{key}": value
        for target, own in scores.items()
        for key, value in own.items()
    }
