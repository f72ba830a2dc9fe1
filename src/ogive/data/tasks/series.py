"""What forecasting and labelling share: their examples are windows over series."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from ogive.core import Rows, Windows
from ogive.data.series import splits
from ogive.data.tasks.base import Fan, Task, linear_terms
from ogive.encoding import History, Panel, SeriesCodec, SeriesExamples

_MOST_FITTED = 100_000  # steps that a baseline is fitted on; more would not change it
_MOST_FANS = 6
_GAPPY = 0.2  # the share of missing outcomes above which a window is drawn only for want of better


class SeriesTask(Task):
    """An example is a window, which is known by one position in the panel, its anchor."""

    is_series = True

    @property
    def reach(self) -> int:
        """How many steps a window extends beyond those that it sees."""
        return self.spec.gap + self.spec.horizon

    @property
    @abstractmethod
    def aim(self) -> str:
        """What is predicted, in a few words."""

    def cut(self, history: History, request: splits.CutRequest) -> splits.Cuts:
        """Decide where each series' validation and test stretches lie."""
        return splits.in_time(history, request, self.reach)

    @abstractmethod
    def anchors(self, history: History, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Give the windows that have something to see, and a target within each series' stretch."""

    @abstractmethod
    def held_out_anchors(self, history: History, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Give the windows by which each series' stretch is validated."""

    def odds(self, history: History, anchors: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Say how often training should draw each window, where `ends` close each series' training data."""
        return np.ones(len(anchors))

    def _with_target(self, history: History, begins: np.ndarray, ends: np.ndarray, offsets: range) -> np.ndarray:
        """Mark each position from which a target of the stretch lies at one of those `offsets`."""
        panel = history.panel
        is_after_target = np.zeros(panel.size + 1, np.int64)
        is_after_target[history.between(begins, ends) + 1] = 1
        targets_before = is_after_target.cumsum()
        positions, end = np.arange(panel.size), ends[panel.owner]
        first, stop = np.minimum(positions + offsets.start, end), np.minimum(positions + offsets.stop, end)
        has_target = targets_before[stop] > targets_before[first]
        has_target[0] = False  # the panel's blank step
        return has_target

    def baseline(
        self, codec: SeriesCodec, history: History, ends: np.ndarray, test: SeriesExamples, levels: Tensor
    ) -> Tensor:
        """Give the baseline's quantiles [test rows, K], as float64 in the target's units.

        It is fitted on each series of `history` up to its position in `ends`.
        """
        quantiles = self._baseline_rates(codec, history, ends, test, levels.double().numpy())
        if (exposure := test.history.outcomes.exposure) is not None:
            quantiles = quantiles * exposure[test.positions, None]
        return torch.from_numpy(np.clip(quantiles, codec.lower, codec.upper))

    @abstractmethod
    def _baseline_rates(
        self, codec: SeriesCodec, history: History, ends: np.ndarray, test: SeriesExamples, levels: np.ndarray
    ) -> np.ndarray:
        """Give the baseline's quantiles for one unit of exposure, with no regard to the target's bounds."""

    def _future_terms(self, inputs: Windows) -> Tensor:
        """Give the constant and the future covariates of each predicted step, as terms of a regression."""
        future = inputs.future
        predicted_steps = Rows(future.numeric[:, -self.outputs :], future.categorical[:, -self.outputs :])
        return linear_terms(predicted_steps, self.spec.future, constant=True)

    def fans(self, history: History, anchors: np.ndarray, observed: np.ndarray, quantiles: np.ndarray) -> list[Fan]:
        """Pick a few of the windows to draw: of different series where there are several, and complete if possible."""
        by_completeness = np.argsort(np.isnan(observed).mean(1) > _GAPPY, kind="stable")
        _, first_of_series = np.unique(history.panel.owner[anchors[by_completeness]], return_index=True)
        preferred = dict.fromkeys([*by_completeness[np.sort(first_of_series)], *by_completeness])
        chosen = sorted(list(preferred)[:_MOST_FANS], key=lambda window: anchors[window])
        return [self._fan(history, anchors[window], observed[window], quantiles[window]) for window in chosen]

    @abstractmethod
    def _fan(self, history: History, anchor: int, observed: np.ndarray, quantiles: np.ndarray) -> Fan:
        """Lay out one window's outcomes [outputs] and `quantiles` [outputs, 5]."""

    @abstractmethod
    def history_drawn(self, most: int) -> int:
        """Say how many steps a plot shows before its first prediction. `most` limits the history among them."""

    @abstractmethod
    def first_drawn(self, has_value: np.ndarray, most: int) -> int:
        """Say at which step a plot begins, given which steps have a value to draw and the limit `most`."""


def fan_title(panel: Panel, anchor: int) -> str:
    """Name a window by its series and its anchor's time."""
    series = "/".join(map(str, panel.ids.row(int(panel.owner[anchor])))) + ", " if panel.ids.width else ""
    stamp = panel.clock.shown(panel.stamps(np.array([anchor])))
    when = f"{stamp:%Y-%m-%d %H:%M}".removesuffix(" 00:00") if hasattr(stamp, "strftime") else stamp
    return f"{series}from {when}"


def thinned(positions: np.ndarray) -> np.ndarray:
    """Sample as many of the positions as a baseline needs."""
    if len(positions) <= _MOST_FITTED:
        return positions
    return np.random.default_rng(0).choice(positions, _MOST_FITTED, replace=False)
