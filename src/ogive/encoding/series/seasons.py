"""Defaults that follow from the data: the lengths of its cycles, and how far to look back."""

import numpy as np

_LONGEST_CYCLE = 1_500  # steps
_MOST_SERIES = 200
_LATEST = 20_000  # steps of each series in which cycles are looked for
_LONGEST_LOOKBACK = 3_000
_LONGEST_SEQUENCE = 256
_CYCLES_SEEN = 6
_PRETRAINED_LOOKBACK, _PRETRAINED_CYCLES = 128, 3  # at least


def detect(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[int, ...]:
    """At most two cycles of undated series, the second a multiple of the first. `values` is NaN where missing."""
    chosen = np.argsort(starts - ends, kind="stable")[:: -(-len(starts) // _MOST_SERIES)]
    pieces = [values[max(starts[series], ends[series] - _LATEST) : ends[series]] for series in chosen]
    reach = min(max(map(len, pieces)) // 3, _LONGEST_CYCLE) + 2
    if reach < 4:
        return ()
    change, pairs = _variogram(pieces, reach)
    lags = np.arange(reach)
    dip = 1 - change / np.maximum.accumulate(change).clip(1e-12)
    chance = 0.1 + (5 + 4 * np.sqrt(lags)) / np.sqrt(pairs)  # what noise or a random walk could show
    dip[(dip < chance) | (lags < 2)] = 0
    if not dip.any():
        return ()
    first = int(np.argmax(dip >= 0.6 * dip.max()))
    first += int(change[first : first + first // 2 + 1].argmin())
    # Being a step off hardly shows in one smooth cycle, but adds up over several.
    multiples = np.arange(1, np.clip((reach - 1) // (first + 2), 1, 6) + 1)
    nearby = [lag for lag in range(first - 2, first + 3) if abs(lag - first) < 0.1 * first and lag < reach]
    first = min(nearby, key=lambda lag: change[lag * multiples].sum())
    # A longer cycle shows as a multiple that stands out from its neighbours, as a week does among days.
    echoes = change[first::first][:14]
    depth = 1 - echoes[1:-1] / np.minimum(echoes[:-2], echoes[2:]).clip(1e-12)
    depth[depth < 0.03 + 5 / np.sqrt(pairs[first])] = 0
    if not depth.any() or echoes[0] < 1e-3 * change.max():
        return (first,)
    return first, first * (2 + int(np.argmax(depth >= 0.6 * depth.max())))


def _variogram(pieces: list[np.ndarray], lags: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean squared change over each lag, with every piece detrended and counting alike, and its pairs."""
    squares, pairs = np.zeros(lags), np.zeros(lags)
    for piece in pieces:
        known = ~np.isnan(piece)
        if known.sum() < 6:
            continue
        steps, pulled = np.flatnonzero(known), piece[known].clip(*np.quantile(piece[known], [0.002, 0.998]))
        signal = np.zeros(len(piece))
        signal[known] = pulled - np.polynomial.Polynomial.fit(steps, pulled, 1)(steps)
        if signal.std() > 1e-12 * np.abs(pulled).max():
            signal /= signal.std()
            value, square, mask = (np.fft.rfft(part, 2 * (len(piece) + lags)) for part in (signal, signal**2, known))
            squares += 2 * np.fft.irfft((square * mask.conj()).real - np.abs(value) ** 2)[:lags]
            pairs += np.fft.irfft(np.abs(mask) ** 2)[:lags]
    pairs = np.maximum(pairs, 1)
    return np.maximum(squares / pairs, 0), pairs


def usable(seasons: tuple[int, ...], longest: int) -> tuple[int, ...]:
    """The cycles that the longest series goes through twice, and that a window can hold."""
    return tuple(season for season in seasons if 2 * season <= longest and season <= _LONGEST_CYCLE)


def shows(values: np.ndarray, owner: np.ndarray, cycle: int, shorter: int) -> bool:
    """Whether values are clearly more like those a `cycle` earlier than like those a `shorter` one to either side."""

    def change(lag: int) -> float:
        changes = np.abs(values[lag:] - values[:-lag])[owner[lag:] == owner[:-lag]]
        return float(changes[~np.isnan(changes)].mean()) if np.isfinite(changes).any() else np.nan

    return change(cycle) < 0.95 * min(change(cycle - shorter), change(cycle + shorter))


def default_lookback(seasons: tuple[int, ...], ahead: int, longest: int, pretrained: bool = False) -> int:
    """Several of the longest cycle and of the distance `ahead`, but little more than the longest series has."""
    if not ahead:
        return min(longest, _LONGEST_SEQUENCE)
    cycle = max(seasons, default=1)
    cycles = min(_CYCLES_SEEN, max(min(_LONGEST_LOOKBACK // cycle, 3 * longest // (4 * cycle)), 1))
    least = min(max(3 * ahead, 32), max(longest - ahead, 1))
    if pretrained:  # it judges a cycle by how well it has repeated within the window
        cycles, least = max(cycles, min(_PRETRAINED_CYCLES, -(-longest // cycle))), max(least, _PRETRAINED_LOOKBACK)
    return max(cycles * cycle + min(seasons, default=0), least)


def scaling_span(seasons: tuple[int, ...], ahead: int) -> int:
    """How many of the latest observations give a window its centre and scale: whole cycles, and enough of them."""
    cycle = max(seasons, default=1)
    return cycle * -(-max(ahead, 16) // cycle)
