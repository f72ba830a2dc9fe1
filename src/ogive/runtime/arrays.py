"""The named arrays that a back end takes, gathered in NumPy from encoded examples. See docs/reference/onnx.md."""

import numpy as np

from ogive.core import Spec
from ogive.encoding import STAGES, USUAL, Arrays, Codec, SeriesCodec, anchor_of

_TYPES = {"numeric": np.float32, "categorical": np.int64}


def groups_of(spec: Spec) -> dict[str, tuple[Spec, tuple[int, ...]]]:
    """By the prefix of its arrays' names, each group of columns and its steps."""
    if not spec.lookback:
        return {"": (spec, ())}
    steps = {"static": (), "past": (spec.lookback,), "future": (spec.lookback + spec.gap + spec.horizon,)}
    return {f"{kind}_": (getattr(spec, kind), shape) for kind, shape in steps.items()}


def input_names(spec: Spec) -> list[str]:
    """The arrays' names, in the order of an exported graph's inputs."""
    names = []
    if spec.lookback:
        names.append("observed")
    if spec.horizon:
        names += ["target", "center", "scale"]
    for prefix, (group, _) in groups_of(spec).items():
        if group.numeric or not (names or group.levels):  # an array with no columns is left out, unless it is alone
            names.append(f"{prefix}numeric")
        if group.levels:
            names.append(f"{prefix}categorical")
    if spec.exposure:
        names.append("exposure")
    return names


def gatherer(codec: Codec, stored: Arrays) -> "RowGatherer | WindowGatherer":
    """What gathers examples from the `stored` arrays that this codec has made."""
    return WindowGatherer(codec, stored) if isinstance(codec, SeriesCodec) else RowGatherer(codec, stored)


class RowGatherer:
    """Gathers a table's rows. Each method takes a part [B] of the examples' index."""

    def __init__(self, codec: Codec, stored: Arrays) -> None:
        self._codec, self._stored, self._names = codec, stored, input_names(codec.spec)

    def arrays(self, index: np.ndarray) -> Arrays:
        """The arrays of these rows."""
        arrays = {
            kind: self._stored[kind].take(index, axis=0).astype(dtype, copy=False)
            for kind, dtype in _TYPES.items()
            if kind in self._names
        }
        if "exposure" in self._names:
            arrays["exposure"] = _exposure(self._stored, index)
        return arrays

    def with_new_blanks(self, index: np.ndarray) -> np.ndarray:
        """The places in `index` of the rows that hold a blank which training never saw."""
        if "unfamiliar" not in self._stored:
            return index[:0]
        return np.flatnonzero(self._stored["unfamiliar"][index].any(1))

    def standing_in(self, index: np.ndarray) -> Arrays:
        """[B * USUAL, ...] each row, with each of its blank columns' usual values in turn."""
        index, draws = _each_draw(index)
        arrays, is_blank = self.arrays(index), self._stored["unfamiliar"][index]
        column_of_slot, usual = self._codec.encoders()[""].stand_ins()
        for kind in _TYPES.keys() & arrays.keys():
            np.copyto(arrays[kind], usual[kind][draws], "unsafe", where=is_blank[:, column_of_slot[kind]])
        return arrays


class WindowGatherer:
    """Gathers windows of series. Each method takes a part [B] of the examples' index."""

    def __init__(self, codec: SeriesCodec, stored: Arrays) -> None:
        self._codec, self._spec, self._stored = codec, codec.spec, stored
        self._names = input_names(self._spec)

    def arrays(self, index: np.ndarray) -> Arrays:
        """The arrays of these windows."""
        spec, stored = self._spec, self._stored
        series, steps = self._located(index)
        history = steps[:, : spec.lookback]
        arrays = {"observed": stored["observed"][history]}
        if "target" in self._names:
            values = stored["value"][history].astype(np.float64) + stored["remainder"][history]
            center, remainder, scale = stored["frame"][anchor_of(index)].astype(np.float64).T
            arrays["target"] = np.where(arrays["observed"] > 0, values, 0.0)
            arrays["center"], arrays["scale"] = center + remainder, scale
        if "exposure" in self._names:
            arrays["exposure"] = _exposure(stored, steps[:, -(spec.horizon or spec.lookback) :])
        for group, places in {"static": series, "past": history, "future": steps}.items():
            for kind, dtype in _TYPES.items():
                if (name := f"{group}_{kind}") in self._names:
                    arrays[name] = stored[name].take(places, axis=0).astype(dtype, copy=False)
        self._restate_breaks(arrays)
        return {name: np.ascontiguousarray(arrays[name]) for name in self._names}

    def _restate_breaks(self, arrays: Arrays) -> None:
        """Give each window that has a break its restated history, with the centre and scale of that."""
        codec, seen = self._codec, arrays["observed"] > 0
        if not (codec.breaks and codec.window_scale):
            return
        known = [
            arrays[f"future_{place.array}"][:, : codec.lookback, place.slots]
            for place in codec.encoders()["future"].layout
        ]
        covariates = np.concatenate([np.empty((*seen.shape, 0)), *known], -1)
        is_logged = codec.transform.offset is not None
        broken, values = codec.breaks.restated(arrays["target"], seen, covariates, codec.seasons, is_logged)
        if len(broken):
            center, scale = codec.window_scale.at(values[seen[broken]], seen[broken].nonzero()[0])
            lasts = seen[broken].sum(1).cumsum() - 1
            arrays["target"][broken], arrays["center"][broken] = values, center[lasts]
            arrays["scale"][broken] = scale[lasts]

    def with_new_blanks(self, index: np.ndarray) -> np.ndarray:
        """The places in `index` of the windows that hold a blank which training never saw."""
        if "stand_in" not in self._stored:
            return index[:0]
        return np.flatnonzero(self._stand_in_rows(index).any(1))

    def standing_in(self, index: np.ndarray) -> Arrays:
        """[B * USUAL, ...] each window, with each of the stand-ins for its blanks in turn."""
        index, draws = _each_draw(index)
        arrays, rows = self.arrays(index), self._stand_in_rows(index)
        for kind in _TYPES:
            if f"stand_in_{kind}" in self._stored:
                drawn = self._stored[f"stand_in_{kind}"][rows, draws[:, None]]
                np.copyto(arrays[f"future_{kind}"], drawn, "unsafe", where=rows[..., None] > 0)
        return arrays

    def _stand_in_rows(self, index: np.ndarray) -> np.ndarray:
        return self._stored["stand_in"][self._located(index)[1]]

    def _located(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The windows' series [B], and their steps' positions [B, L + G + H]: 0, which is blank, outside a series."""
        spec, anchors = self._spec, anchor_of(index)
        series = self._stored["owner"][anchors].astype(np.int64)
        limits = self._stored["limits"][STAGES * series + index % STAGES]
        first = anchors + 1 - spec.lookback if "target" in self._names else anchors  # a forecast's is its origin
        steps = first[:, None] + np.arange(spec.lookback + spec.gap + spec.horizon)
        return series, np.where((steps >= limits[:, :1]) & (steps < limits[:, -1:]), steps, 0)


def _exposure(stored: Arrays, places: np.ndarray) -> np.ndarray:
    _, exposure, _ = stored["marks"].T
    return exposure[places]


def _each_draw(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each example once for each stand-in, and the number of that stand-in."""
    return index.repeat(USUAL), np.tile(np.arange(USUAL), len(index))
