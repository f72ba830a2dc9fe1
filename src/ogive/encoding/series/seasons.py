"""Defaults that follow from the data: the lengths of its cycles, and how far to look back."""

import math

import numpy as np

_LONGEST_CYCLE = 1_500  # steps; a window cannot hold two of any longer one

# Finding cycles.
_MOST_SERIES, _LATEST_STEPS = 200, 20_000  # that are searched, to keep it quick
_FEWEST_REPEATS = 3  # of a cycle in the longest series
_FEWEST_VALUES = 6  # in a series, to say anything beyond its trend
_CLIPPED = 0.002  # of each tail, so that a few spikes do not make up the squared changes
_NEARLY_DEEPEST = 0.6  # the first dip that is this share of the deepest is the cycle, and the others are its multiples
_MOST_MULTIPLES = 6  # over which a cycle's exact length is judged
_MOST_ECHOES = 14  # multiples of the first cycle that may be a second one, which allows twelve months in a year
_STANDARD_ERRORS = 5  # that a dip must exceed, as many lags are tried
_LEAST_DIP, _LEAST_ECHO_DIP = 0.1, 0.03  # shallower ones are not worth a cycle, however sure they are
_WALK_ERROR = 4  # a random walk's dips grow by this times the root of the lag
_EXACT_REPEAT = 1e-3  # a cycle that leaves less than this share of the change leaves nothing for a second
_CLEARLY_LESS = 0.95  # of the change at the lags beside a cycle

# Looking back.
_LONGEST_LOOKBACK = 3_000  # steps, for memory and speed
_LONGEST_SEQUENCE = 256  # the same, for a label at every step
_CYCLES_SEEN = 6  # enough to average out the noise of single cycles
_HORIZONS_SEEN, _FEWEST_STEPS_SEEN = 3, 32  # at least, where there are no long cycles
_PRETRAINED_LOOKBACK, _PRETRAINED_CYCLES = 128, 3  # at least
_FEWEST_FOR_A_SCALE = 16  # observations; the spread of fewer is too noisy


def detect(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[int, ...]:
    """Returns at most two cycles of undated series, the second a multiple of the first.

    A cycle shows as a dip in how much the values change over a lag. `values` is NaN where missing.
    """
    longest_first = np.argsort(starts - ends, kind="stable")
    chosen = longest_first[:: math.ceil(len(starts) / _MOST_SERIES)]
    pieces = [values[max(starts[series], ends[series] - _LATEST_STEPS) : ends[series]] for series in chosen]
    longest_cycle = min(max(map(len, pieces)) // _FEWEST_REPEATS, _LONGEST_CYCLE)
    if longest_cycle < 2:
        return ()
    change, pairs = _variogram(pieces, longest_cycle + 2)
    if not (first := _first_cycle(change, pairs)):
        return ()
    second = _second_cycle(change, pairs, first)
    return (first, second) if second else (first,)


def _first_cycle(change: np.ndarray, pairs: np.ndarray) -> int | None:
    """Returns the shortest lag at which the change dips well below that at the lags before it."""
    lags = np.arange(len(change))
    dips = 1 - change / np.maximum.accumulate(change).clip(1e-12)
    by_chance = _LEAST_DIP + (_STANDARD_ERRORS + _WALK_ERROR * np.sqrt(lags)) / np.sqrt(pairs)
    dips[(dips < by_chance) | (lags < 2)] = 0
    if not dips.any():
        return None
    edge = _first_deep(dips)
    bottom = edge + int(change[edge : edge + edge // 2 + 1].argmin())

    # Being a step or two off hardly shows in one smooth cycle, but adds up over several.
    multiples = np.arange(1, np.clip((len(change) - 1) // (bottom + 2), 1, _MOST_MULTIPLES) + 1)
    nearby = [lag for lag in range(bottom - 2, bottom + 3) if abs(lag - bottom) < 0.1 * bottom and lag < len(change)]
    return min(nearby, key=lambda lag: change[lag * multiples].sum())


def _second_cycle(change: np.ndarray, pairs: np.ndarray, first: int) -> int | None:
    """Returns the multiple of the `first` cycle that stands out from its neighbours, as a week does among days."""
    echoes = change[first::first][:_MOST_ECHOES]
    dips = 1 - echoes[1:-1] / np.minimum(echoes[:-2], echoes[2:]).clip(1e-12)  # from twice the cycle on
    dips[dips < _LEAST_ECHO_DIP + _STANDARD_ERRORS / np.sqrt(pairs[first])] = 0
    if not dips.any() or change[first] < _EXACT_REPEAT * change.max():
        return None
    return first * (2 + _first_deep(dips))


def _first_deep(dips: np.ndarray) -> int:
    return int(np.argmax(dips >= _NEARLY_DEEPEST * dips.max()))


def _variogram(pieces: list[np.ndarray], lags: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean squared change over each lag, and the number of pairs of values behind it.

    Every piece is detrended and scaled first, so that all count alike.
    """
    squares, pairs = np.zeros(lags), np.zeros(lags)
    for piece in pieces:
        is_observed = ~np.isnan(piece)
        if is_observed.sum() < _FEWEST_VALUES:
            continue
        steps, observed = np.flatnonzero(is_observed), piece[is_observed]
        clipped = observed.clip(*np.quantile(observed, [_CLIPPED, 1 - _CLIPPED]))
        signal = np.zeros(len(piece))
        signal[is_observed] = clipped - np.polynomial.Polynomial.fit(steps, clipped, 1)(steps)
        if signal.std() <= 1e-12 * np.abs(clipped).max():  # a straight line
            continue
        signal /= signal.std()
        # (a - b)^2 = a^2 + b^2 - 2ab, and the sum of each term over the observed pairs is a correlation.
        padded = 2 * (len(piece) + lags)
        of_signal, of_square, of_mask = (np.fft.rfft(part, padded) for part in (signal, signal**2, is_observed))
        squares += 2 * np.fft.irfft((of_square * of_mask.conj()).real - np.abs(of_signal) ** 2)[:lags]
        pairs += np.fft.irfft(np.abs(of_mask) ** 2)[:lags]
    pairs = np.maximum(pairs, 1)
    return np.maximum(squares / pairs, 0), pairs


def usable(seasons: tuple[int, ...], longest: int) -> tuple[int, ...]:
    """Returns the cycles that the longest series goes through twice, and that a window can hold."""
    return tuple(season for season in seasons if 2 * season <= longest and season <= _LONGEST_CYCLE)


def shows(values: np.ndarray, owner: np.ndarray, cycle: int, shorter: int) -> bool:
    """Tells whether values are clearly more like those a `cycle` earlier than those a `shorter` one to either side."""

    def change(lag: int) -> float:
        changes = np.abs(values[lag:] - values[:-lag])[owner[lag:] == owner[:-lag]]
        return float(changes[~np.isnan(changes)].mean()) if np.isfinite(changes).any() else np.nan

    return change(cycle) < _CLEARLY_LESS * min(change(cycle - shorter), change(cycle + shorter))


def default_lookback(seasons: tuple[int, ...], ahead: int, longest: int, pretrained: bool = False) -> int:
    """Returns several of the longest cycle and of the distance `ahead`, but little more than the longest series has."""
    if not ahead:
        return min(longest, _LONGEST_SEQUENCE)
    cycle = max(seasons, default=1)
    room = min(_LONGEST_LOOKBACK, 3 * longest // 4)  # the last quarter of a series then has whole windows
    cycles = min(_CYCLES_SEEN, max(room // cycle, 1))
    fewest_steps = min(max(_HORIZONS_SEEN * ahead, _FEWEST_STEPS_SEEN), max(longest - ahead, 1))
    if pretrained:  # it judges a cycle by how well it has repeated within the window
        cycles = max(cycles, min(_PRETRAINED_CYCLES, math.ceil(longest / cycle)))
        fewest_steps = max(fewest_steps, _PRETRAINED_LOOKBACK)
    return max(cycles * cycle + min(seasons, default=0), fewest_steps)


def scaling_span(seasons: tuple[int, ...], ahead: int) -> int:
    """Returns how many of the latest observations give a window its centre and scale: enough, in whole cycles."""
    cycle = max(seasons, default=1)
    return cycle * math.ceil(max(ahead, _FEWEST_FOR_A_SCALE) / cycle)
