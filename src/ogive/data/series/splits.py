"""Where each series is cut into training, validation and test stretches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ogive.core import OgiveError
from ogive.encoding import History, stages

_DEFAULT_SHARE = 0.1  # of the targets for the test, and of the rest for each validation stretch
_NEVER_HELD = 0.3  # the first share of the targets, where forecasts would have too little history to be typical


class CutRequest(NamedTuple):
    """How a run wants its series split."""

    timed: bool  # whether there is a time column
    val: float | None  # the share of the targets; None for the default
    test: float | None
    seed: int
    fold: tuple[int, int] | None  # which of how many backtest folds to test on


@dataclass(frozen=True)
class Cuts:
    """Where each series is split. Every array has one position of the panel for each series."""

    held: np.ndarray  # where the first fold's validation stretch begins
    tested: np.ndarray  # where the test begins
    end: np.ndarray  # where the test ends
    earlier: tuple[np.ndarray, ...] = ()  # where further validation stretches begin; each ends at the one before
    whole_series: bool = False  # whether each series lies on one side of every split

    @property
    def edges(self) -> list[np.ndarray]:
        """Where the test begins, and then where each fold's validation stretch does, going back in time."""
        return [self.tested, self.held, *self.earlier]

    def held_out_by(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the beginnings and the ends of a fold's validation stretch."""
        return self.edges[fold + 1], self.edges[fold]

    def last_trained_tick(self, history: History) -> int | None:
        """Give the time of the last training target, or None where the test is whole series and no later time."""
        if self.whole_series:
            return None
        positions = history.between(history.panel.starts[:-1], self.tested)
        return int(history.panel.ticks(positions).max())


@dataclass(frozen=True)
class _TargetTimes:
    """The times of all series' targets, from which stretches are measured off. A stretch ends on its last tick."""

    ticks: np.ndarray  # sorted
    stride: int  # ticks in one step
    ahead: int  # steps in one forecast

    def count_up_to(self, tick: int) -> int:
        return int(np.searchsorted(self.ticks, tick, side="right"))

    def before_stretch(self, last: int, share: float | None) -> int:
        """Give the last tick that remains when that share of the targets up to `last` is taken away.

        The default stretch is at least one forecast long, unless that would take over a third of the targets.
        """
        count = self.count_up_to(last)
        if share == 0 or count < 2:
            return last
        taken, latest = max(round((share or _DEFAULT_SHARE) * count), 1), int(self.ticks[count - 1])
        tick = int(self.ticks[max(count - taken - 1, 0)])
        if share is None:
            two_thirds = int(self.ticks[2 * count // 3 - 1])
            tick = max(min(tick, latest - self.ahead * self.stride), two_thirds)
        return min(tick, latest - 1)

    def test_stretch(self, share: float | None, fold: tuple[int, int] | None) -> tuple[int, int]:
        """Give the last tick before the test, and the last tick of the test.

        Backtest folds are consecutive test stretches at the end, shortened if they would take over half of the data.
        """
        last = int(self.ticks[-1])
        if not fold:
            return self.before_stretch(last, share), last
        number, folds = fold
        middle = int(self.ticks[(len(self.ticks) - 1) // 2])
        length = min(last - self.before_stretch(last, share or None), (last - middle) // folds)
        length = length // self.stride * self.stride
        if not length:
            raise OgiveError(f"folds={folds} is too many for these series: a fold would be empty. Use fewer.")
        return last - (folds - number) * length, last - (folds - number - 1) * length

    def before_validation(self, last: int, share: float | None) -> list[int]:
        """Give the last tick before each fold's stretch. They are equally long, and go back in time from `last`."""
        ticks = [self.before_stretch(last, share)]
        length, earliest = last - ticks[0], self.ticks[int(_NEVER_HELD * self.count_up_to(last))]
        while length and len(ticks) < stages.MOST_FOLDS and ticks[-1] - length >= earliest:
            ticks.append(ticks[-1] - length)
        return ticks


def in_time(history: History, request: CutRequest, ahead: int) -> Cuts:
    """Cut every series at the same moments. Series that have no time column are taken to end together."""
    panel, (_, end) = history.panel, history.extent
    targets = np.flatnonzero(history.counted)
    shift = np.zeros(panel.count, np.int64) if request.timed else end - panel.starts[:-1]
    times = _TargetTimes(np.sort(panel.ticks(targets) - shift[panel.owner[targets]]), panel.frequency.stride, ahead)

    def positions_after(tick: int) -> np.ndarray:
        return np.minimum(panel.after(tick + shift), end)

    before_test, last = times.test_stretch(request.test, request.fold)
    held, *earlier = map(positions_after, times.before_validation(before_test, request.val))
    return Cuts(held, positions_after(before_test), positions_after(last), tuple(earlier))


def by_series(history: History, request: CutRequest) -> Cuts:
    """Set whole series aside for testing, at random. Each member will hold out its own share of the others."""
    count, starts = history.panel.count, history.panel.starts
    rank = np.random.default_rng(request.seed).permutation(count)
    if request.fold:
        number, folds = request.fold
        if folds > count:
            raise OgiveError(f"folds={folds} is too many for {count:,} series: a fold would be empty. Use fewer.")
        is_tested = rank * folds // count == number
    else:
        is_tested = rank < round(count * (_DEFAULT_SHARE if request.test is None else request.test))
    tested = np.where(is_tested, starts[:-1], starts[1:])
    return Cuts(held=tested, tested=tested, end=starts[1:], whole_series=True)
