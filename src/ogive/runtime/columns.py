"""The columns of a prediction: the mean, some quantiles and the chances of passing some values, beside their keys."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.core.arguments import converted
from ogive.encoding import Codec, named_classes


class Summariser(Protocol):
    """Reads predictions, each of which is a row of P `values`, as distributions. All results are float64."""

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[rows] each distribution's mean."""

    def quantiles(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """[rows, k] each distribution's quantiles at `levels`, which are [k] or [rows, k]."""

    def cdf(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """[rows, k] the chance of an outcome up to each of `points` [rows, k]."""


class Reader(Summariser, Protocol):
    """Can also draw from them."""

    def drawn(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """[rows, k] each distribution's quantiles at the normal `scores` [rows, k], which are float32."""


def distinct_levels(quantiles: Any) -> list[float]:
    """Check the quantile levels that the user asked for, and drop any repeats."""
    try:
        levels = np.asarray(quantiles, dtype=np.float64).ravel().tolist()
    except (TypeError, ValueError):
        levels = [math.nan]
    if not all(0 < level < 1 for level in levels):
        raise OgiveError(f"quantiles must be numbers between 0 and 1, such as [0.05,0.5,0.95], not {quantiles}.")
    return list(dict.fromkeys(levels))


def _distinct_limits(limits: Any, key: str) -> list[float]:
    if isinstance(limits, tuple) and not limits:  # the default, for which a check would only cost time
        return []
    return list(dict.fromkeys(converted(limits, Sequence[float], key)))


class Columns:
    """The columns that a prediction is asked for. The arguments are those of `Model.predict`."""

    def __init__(self, quantiles: Any = (0.05, 0.5, 0.95), above: Any = (), below: Any = ()) -> None:
        self.levels = distinct_levels(quantiles)
        above, below = _distinct_limits(above, "above"), _distinct_limits(below, "below")
        just_below = [math.nextafter(limit, -math.inf) for limit in below]  # which leaves out a mass at the limit
        self.points = [*above, *just_below]  # where the distribution function is needed
        self._is_above = np.arange(len(self.points)) < len(above)
        self.names = ["mean", *(f"q{level}" for level in self.levels)]
        for side, limits in (("above", above), ("below", below)):
            self.names += [f"p_{side}_{repr(limit).removesuffix('.0')}" for limit in limits]

    def of(self, codec: Codec) -> "Columns":
        """Give the columns that a prediction of that codec's target has."""
        if not codec.transform.classes:
            return self
        if self.points:
            raise OgiveError(f'the classes of "{codec.target}" have no order, so leave out above and below.')
        return _ClassColumns(codec.transform.classes)

    def read(self, values: np.ndarray, reader: Summariser) -> np.ndarray:
        """Give the numbers [names, rows] of the predictions whose `values` are [rows, P]."""
        parts = [reader.mean(values)[:, None]]
        if self.levels:
            parts.append(reader.quantiles(values, np.array(self.levels)))
        if self.points:
            chances = reader.cdf(values, np.tile(self.points, (len(values), 1)))
            parts.append(np.where(self._is_above, 1 - chances, chances))
        return np.concatenate(parts, 1).T

    def frame(self, values: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame([pl.Series(name, column) for name, column in zip(self.names, values, strict=True)])


class _ClassColumns(Columns):
    """The likeliest class, and the chance of each."""

    def __init__(self, classes: tuple[str, ...]) -> None:
        super().__init__(())
        self._classes, self.names = classes, ["class", *(f"p_{name}" for name in classes)]

    def read(self, values: np.ndarray, reader: Summariser) -> np.ndarray:
        return np.vstack([values.argmax(1), values.T])

    def frame(self, values: np.ndarray) -> pl.DataFrame:
        return super().frame(values).with_columns(named_classes(values[0], self._classes))


def beside(inputs: pl.DataFrame | None, predictions: pl.DataFrame) -> pl.DataFrame:
    """Put the predictions after the input columns. An input that is called `mean`, say, is kept as `mean_input`."""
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
    """Join the targets' frames, after their `keys`. With several, each column's name begins with its target's."""
    first_keys = keys[0]
    if len(frames) == 1:
        return beside(first_keys, *frames.values())
    named = [frame.rename({name: f"{target}_{name}" for name in frame.columns}) for target, frame in frames.items()]
    names = [name for frame in named for name in frame.columns]
    if len(set(names)) < len(names):
        raise OgiveError(
            f"with the targets' names before them, two columns would be {max(names, key=names.count)}. Rename a target."
        )
    if first_keys is None or all(each is not None and each.equals(first_keys) for each in keys):
        return beside(first_keys, pl.DataFrame([column for frame in named for column in frame]))
    return _aligned(named, keys, first_keys.columns)


def _aligned(frames: list[pl.DataFrame], keys: Sequence[pl.DataFrame | None], key_names: list[str]) -> pl.DataFrame:
    """Join frames that have different rows by their keys. A target has nulls in the rows that it lacks."""
    numbers = [str(place) for place in range(len(key_names))]  # as names, which no prediction's can clash with
    to_numbers, to_names = dict(zip(key_names, numbers, strict=True)), dict(zip(numbers, key_names, strict=True))
    keyed = [
        frame_keys.rename(to_numbers).hstack(frame)
        for frame_keys, frame in zip(keys, frames, strict=True)
        if frame_keys is not None
    ]
    joined = pl.concat(keyed, how="align")
    return beside(joined.select(numbers).rename(to_names), joined.drop(numbers))
