"""Which windows training may draw, and how often."""

import numpy as np
import torch
from torch import Tensor

from ogive._contracts import Spec
from ogive.data.series.history import History, overlapping_windows
from ogive.data.series.splits import Cuts, Pool
from ogive.data.series.windows import SeriesSource, Stage

_HELD_OUT_STEPS = 30_000  # targets; enough to stop training and to calibrate each step ahead
_RECENT = 0.3  # the odds of a window fall by a factor of e over this share of all windows
_BY_SIZE = 0.5
_OLDEST = 0.2


def anchors(history: History, spec: Spec, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The positions of the windows that have something to see, and a target within each series' stretch."""
    panel, positions = history.panel, np.arange(history.panel.size)
    judged = np.zeros(panel.size + 1, np.int64)
    judged[history.between(begins, ends) + 1] = 1
    judged, end = judged.cumsum(), ends[panel.owner]
    first, stop = (1 + spec.gap, 1 + spec.gap + spec.horizon) if spec.horizon else (0, spec.lookback)
    usable = judged[np.minimum(positions + stop, end)] > judged[np.minimum(positions + first, end)]
    if spec.horizon:
        latest = np.maximum.accumulate(np.where(history.observed, positions, 0))
        usable &= (latest >= panel.starts[panel.owner]) & (latest > positions - spec.lookback)
    else:
        usable &= (positions + spec.lookback <= end) | (positions == panel.starts[panel.owner])
    return np.flatnonzero(usable[1:]) + 1


def pool(history: History, source: SeriesSource, ends: np.ndarray, stage: Stage) -> Pool:
    """Recent windows are drawn more often, as are those of large series, which weigh more in every score."""
    panel, spec = history.panel, source.spec
    chosen = anchors(history, spec, panel.starts[:-1], ends)
    odds = np.ones(len(chosen))
    if spec.horizon and len(chosen):
        age = ends[panel.owner[chosen]] - chosen
        rank = np.searchsorted(np.sort(age), age) / len(age)
        seen = chosen + 1 - history.extent[0][panel.owner[chosen]]
        odds = _by_size(history, source, chosen) * (_OLDEST + np.exp(-rank / _RECENT))
        odds *= np.minimum(seen / spec.lookback, 1) ** 0.5
    return Pool.of(4 * chosen + stage, odds)


def held_out(history: History, source: SeriesSource, cuts: Cuts) -> Tensor:
    """Windows spread over the validation stretch, each with its origin at or after the last training target."""
    panel, spec = history.panel, source.spec
    if spec.horizon:
        chosen = anchors(history, spec, cuts.held, cuts.tested)
        chosen = chosen[chosen + 1 + spec.gap >= cuts.held[panel.owner[chosen]]]
    else:
        positions = history.between(cuts.held, cuts.tested)
        chosen = overlapping_windows(positions, panel.starts[panel.owner[positions]], spec.lookback)[0]
    most = min(max(_HELD_OUT_STEPS // (spec.horizon or spec.lookback), 128), 4096)
    index = 4 * chosen + Stage.VALIDATE
    if len(chosen) <= most:
        return torch.from_numpy(index)
    odds = _by_size(history, source, chosen) if spec.horizon else np.ones(len(chosen))
    jitter = np.random.default_rng(0).random(most)  # evenly spaced origins could all fall on one hour of the day
    return Pool.of(index, odds).at(torch.from_numpy((np.arange(most) + jitter) / most)).unique()


def _by_size(history: History, source: SeriesSource, chosen: np.ndarray) -> np.ndarray:
    """Odds that grow with a series' scale, but never starve a small series."""
    owner, count = history.panel.owner[chosen], history.panel.count
    scale = source.tensors["frame"][:, 2].numpy()[chosen].astype(np.float64)
    size = np.exp(np.bincount(owner, np.log(scale), count) / np.bincount(owner, minlength=count).clip(1))[owner]
    size = size**_BY_SIZE
    return 0.25 + size / size.mean()


def batch_size(spec: Spec) -> int:
    """About a thousand targets in each step."""
    return int(2 ** np.clip(round(np.log2(768 / (spec.horizon or spec.lookback))), 4, 7))
