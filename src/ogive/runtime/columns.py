"""The columns of a prediction: the mean, some quantiles and the chances of passing some values, beside their keys."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.core.arguments import converted

QUANTILES = (0.05, 0.5, 0.95)
_Reader = Callable[[np.ndarray], np.ndarray]


def distinct_levels(quantiles: Any) -> list[float]:
    try:
        levels = np.asarray(quantiles, dtype=np.float64).ravel().tolist()
    except (TypeError, ValueError):
        levels = [math.nan]
    if not all(0 < level < 1 for level in levels):
        raise OgiveError(f"quantiles must be numbers between 0 and 1, such as [0.05,0.5,0.95], not {quantiles}.")
    return list(dict.fromkeys(levels))


class Columns:
    """Takes the arguments of those names of `Model.predict`."""

    def __init__(self, quantiles: Any = QUANTILES, above: Any = (), below: Any = ()) -> None:
        self.levels = distinct_levels(quantiles)
        highs, lows = (
            [] if isinstance(x, tuple) and not x else list(dict.fromkeys(converted(x, Sequence[float], key)))
            for key, x in {"above": above, "below": below}.items()
        )
        self.points, self._highs = [*highs, *(math.nextafter(x, -math.inf) for x in lows)], len(highs)
        self.names = ["mean", *(f"q{level}" for level in self.levels)]
        for side, limits in (("above", highs), ("below", lows)):
            self.names += [f"p_{side}_{repr(x).removesuffix('.0')}" for x in limits]

    def read(self, mean: np.ndarray, quantiles: _Reader, cdf: _Reader) -> np.ndarray:
        """[names, rows] from distributions' means, and their functions of levels [k] and of points [rows, k]."""
        parts = [mean[:, None], *([quantiles(np.array(self.levels))] if self.levels else [])]
        if self.points:
            chances = cdf(np.tile(self.points, (len(mean), 1)))
            parts += [1 - chances[:, : self._highs], chances[:, self._highs :]]
        return np.concatenate(parts, 1).T

    def frame(self, values: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame([pl.Series(name, column) for name, column in zip(self.names, values, strict=True)])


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
