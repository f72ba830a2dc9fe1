"""Predicting a label at every step of a series, from the inputs up to that step."""

import numpy as np
import torch
from torch import Tensor

from ogive.core import Windows
from ogive.data.series import splits
from ogive.data.series.windows import SequenceSource
from ogive.data.tasks.base import Fan, Wording, linear_terms
from ogive.data.tasks.series import SeriesTask, fan_title, thinned
from ogive.encoding import History, SeriesCodec, SeriesExamples, overlapping_windows

_FEWEST_SEQUENCES = 20  # with fewer, too few whole series would be left to validate and test on


class LabellingTask(SeriesTask):
    """A window's anchor is its first step. Its baseline is a linear fit to each step's own covariates."""

    wording = Wording(
        examples="windows",
        outputs="steps",
        baseline="a linear fit to each step's own inputs",
        fan_axis="step",
        fan_caption="Each step is predicted from the inputs up to it.",
    )

    @property
    def aim(self) -> str:
        return "a label at every step"

    def source(self, codec: SeriesCodec, tensors: dict[str, Tensor]) -> SequenceSource:
        return SequenceSource(tensors, self.spec, codec.scaling)

    def cut(self, history: History, request: splits.CutRequest) -> splits.Cuts:
        """Many series of one window each, with no calendar to share, are split whole. Others are cut in time."""
        panel = history.panel
        are_many_windows = panel.count >= _FEWEST_SEQUENCES and np.diff(panel.starts).max() <= self.spec.lookback
        if are_many_windows and not panel.time_type.is_temporal():
            return splits.by_series(history, request)
        return super().cut(history, request)

    def anchors(self, history: History, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        panel, positions = history.panel, np.arange(history.panel.size)
        has_target = self._with_target(history, begins, ends, range(self.spec.lookback))
        is_whole = positions + self.spec.lookback <= ends[panel.owner]
        begins_series = positions == panel.starts[panel.owner]
        return np.flatnonzero(has_target & (is_whole | begins_series))

    def held_out_anchors(self, history: History, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        panel, positions = history.panel, history.between(begins, ends)
        anchors, _ = overlapping_windows(positions, panel.starts[panel.owner[positions]], self.spec.lookback)
        return anchors

    def _baseline_rates(
        self, codec: SeriesCodec, history: History, ends: np.ndarray, test: SeriesExamples, levels: np.ndarray
    ) -> np.ndarray:
        training = thinned(history.between(history.panel.starts[:-1], ends))
        inputs, truth = _numeric_inputs(codec, history, training), history.values[training]
        coefficients = np.linalg.lstsq(inputs, truth - truth.mean())[0]
        residuals = np.quantile(truth - inputs @ coefficients, levels)
        return (_numeric_inputs(codec, test.history, test.positions) @ coefficients)[:, None] + residuals

    def regressors(self, inputs: Windows) -> Tensor:
        return torch.cat([self._future_terms(inputs), linear_terms(inputs.past, self.spec.past, constant=False)], -1)

    def _fan(self, history: History, anchor: int, observed: np.ndarray, quantiles: np.ndarray) -> Fan:
        panel = history.panel
        length = min(self.spec.lookback, panel.starts[panel.owner[anchor] + 1] - anchor)
        return Fan(fan_title(panel, anchor), np.arange(length), observed[:length], quantiles[:length])

    def history_drawn(self, most: int) -> int:
        return 0

    def first_drawn(self, has_value: np.ndarray, most: int) -> int:
        return max(len(has_value) - most, 0)


def _numeric_inputs(codec: SeriesCodec, history: History, positions: np.ndarray) -> np.ndarray:
    """Give a constant and the numeric covariates of each position."""
    arrays = codec.covariates.encode(history.table, history.panel, hiding=0, warn=False)
    places = {"static": history.panel.owner[positions], "past": positions, "future": positions}
    parts = [arrays[f"{kind}_numeric"][at] for kind, at in places.items() if f"{kind}_numeric" in arrays]
    return np.column_stack([np.ones(len(positions)), *parts])
