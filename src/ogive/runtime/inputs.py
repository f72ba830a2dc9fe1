"""The exported graph's inputs, gathered in NumPy from encoded examples. docs/elsewhere.md defines them."""

import numpy as np

from ogive.core import Spec
from ogive.encoding import USUAL, Arrays, Codec, Examples, SeriesExamples, anchor_of

_TYPES = {"numeric": np.float32, "categorical": np.int64}


def groups_of(spec: Spec) -> dict[str, tuple[Spec, tuple[int, ...]]]:
    """By the prefix of its arrays' names, each group of columns and its steps."""
    if not spec.lookback:
        return {"": (spec, ())}
    steps = {"static": (), "past": (spec.lookback,), "future": (spec.lookback + spec.gap + spec.horizon,)}
    return {f"{kind}_": (getattr(spec, kind), shape) for kind, shape in steps.items()}


def input_names(spec: Spec) -> list[str]:
    """An array that would have no columns is left out, unless it is the only one."""
    names = ["observed"] * bool(spec.lookback) + ["target", "center", "scale"] * bool(spec.horizon)
    for prefix, (group, _) in groups_of(spec).items():
        names += [f"{prefix}numeric"] * bool(group.numeric or not (spec.lookback or group.levels))
        names += [f"{prefix}categorical"] * bool(group.levels)
    return names + ["exposure"] * spec.exposure


class Inputs:
    """Each method takes a part [B] of the examples' index."""

    def __init__(self, codec: Codec, examples: Examples) -> None:
        self._codec, self._spec, self._stored = codec, codec.spec, examples.arrays
        if isinstance(examples, SeriesExamples):
            self._panel = examples.history.panel
            if self._spec.horizon:
                self._target = np.nan_to_num(codec.transform.learned(examples.history.outcomes))

    def of(self, index: np.ndarray) -> Arrays:
        spec, stored, arrays = self._spec, self._stored, {}
        places, predicted = {"": index}, index
        if spec.lookback:
            series, at = self._windows(index)
            seen, predicted = at[:, : spec.lookback], at[:, -spec.horizon :]
            places, arrays["observed"] = {"static_": series, "past_": seen, "future_": at}, stored["observed"][seen]
        if spec.horizon:
            frame = stored["frame"][anchor_of(index)].astype(np.float64)
            arrays["target"] = np.where(arrays["observed"] > 0, self._target[seen], 0.0)
            arrays["center"], arrays["scale"] = frame[:, 0] + frame[:, 1], frame[:, 2]
        if spec.exposure:
            arrays["exposure"] = stored["marks"][predicted, 1]
        for prefix, place in places.items():
            for kind, dtype in _TYPES.items():
                if prefix + kind in stored:
                    arrays[prefix + kind] = stored[prefix + kind][place].astype(dtype, copy=False)
        return {name: np.ascontiguousarray(arrays[name]) for name in input_names(spec)}

    def _windows(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their series [B], and the positions of their steps [B, L + G + H]: 0, which is blank, outside the series."""
        spec, starts, anchors = self._spec, self._panel.starts, anchor_of(index)
        series, first = self._panel.owner[anchors], anchors + (1 - spec.lookback if spec.horizon else 0)
        at = first[:, None] + np.arange(spec.lookback + spec.gap + spec.horizon)
        return series, np.where((at >= starts[series, None]) & (at < starts[series + 1, None]), at, 0)

    def unfamiliar(self, index: np.ndarray) -> np.ndarray:
        """[B] which hold a blank that training never saw."""
        if "stand_in" in self._stored:
            return np.any(self._stored["stand_in"][self._windows(index)[1]], 1)
        return np.any(self._stored["unfamiliar"][index], 1) if "unfamiliar" in self._stored else index < 0

    def standing_in(self, index: np.ndarray) -> Arrays:
        """[B * USUAL, ...] each example, with each of the stand-ins for such blanks in turn."""
        index, draws = index.repeat(USUAL), np.tile(np.arange(USUAL), len(index))
        arrays = self.of(index)
        if self._spec.lookback:
            rows = self._stored["stand_in"][self._windows(index)[1]]
            for kind in (kind for kind in _TYPES if f"stand_in_{kind}" in self._stored):
                drawn = self._stored[f"stand_in_{kind}"][rows, draws[:, None]]
                np.copyto(arrays[f"future_{kind}"], drawn, "unsafe", where=rows[..., None] > 0)
        else:
            (owners, usual), blanks = self._codec.encoders()[""].stand_ins(), self._stored["unfamiliar"][index]
            for kind in _TYPES.keys() & arrays.keys():
                np.copyto(arrays[kind], usual[kind][draws], "unsafe", where=blanks[:, owners[kind]])
        return arrays
