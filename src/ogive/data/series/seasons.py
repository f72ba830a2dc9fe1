"""Defaults that follow from the data: the lengths of its cycles, and how far to look back."""

import numpy as np

_LONGEST_CYCLE = 1_500  # steps
_MOST_SERIES = 200
_LATEST = 20_000  # steps of each series in which cycles are looked for
_LONGEST_LOOKBACK = 3_000
_LONGEST_SEQUENCE = 256
_CYCLES_SEEN = 6


def detect(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[int, ...]:
    """At most two cycles of undated series, the second a multiple of the first. `values` is NaN where missing."""
    chosen = np.argsort(starts - ends, kind="stable")[:_MOST_SERIES]
    pieces = [values[max(starts[series], ends[series] - _LATEST) : ends[series]] for series in chosen]
    reach = min(max(map(len, pieces)) // 3, _LONGEST_CYCLE)
    if reach < 2:
        return ()
    # Differences show a cycle under a trend; the values themselves show a long, smooth one under noise.
    for views in ([np.diff(piece) for piece in pieces], pieces):
        correlation, noise = _autocorrelation(views, reach + 2)
        lags = np.arange(2, reach + 1)
        height = correlation[lags] - np.maximum(np.minimum.accumulate(correlation)[lags], 0)
        is_peak = (correlation[lags] > correlation[lags - 1]) & (correlation[lags] >= correlation[lags + 1])
        strength = np.where(is_peak & (height > max(0.15, 4 * noise)), height, 0)
        if strength.any():
            first = int(lags[np.argmax(strength >= 0.7 * strength.max())])
            return (first, *_longer_cycle(correlation, first, noise))
    return ()


def _longer_cycle(correlation: np.ndarray, first: int, noise: float) -> tuple[int, ...]:
    """A multiple of `first` that stands out from the multiples before it, as a week does among days."""
    echoes = correlation[first::first][:12]
    rise = echoes - np.minimum.accumulate(echoes)
    return (first * (int(rise.argmax()) + 1),) if rise.max() > max(0.02, 4 * noise) else ()


def _autocorrelation(pieces: list[np.ndarray], lags: int) -> tuple[np.ndarray, float]:
    """Pooled over the pieces, with its standard error for white noise."""
    products, pairs = np.zeros(lags), np.zeros(lags)
    for piece in pieces:
        known = ~np.isnan(piece)
        if known.sum() < 4:
            continue
        pulled = piece.clip(*np.quantile(piece[known], [0.005, 0.995]))
        if spread := pulled[known].std():
            standard = np.where(known, (pulled - pulled[known].mean()) / spread, 0)
            for total, signal in ((products, standard), (pairs, known)):
                total += np.fft.irfft(np.abs(np.fft.rfft(signal, 2 * (len(signal) + lags))) ** 2)[:lags]
    return products / np.maximum(pairs, 1), float(max(pairs[0], 1) ** -0.5)


def usable(seasons: tuple[int, ...], longest: int) -> tuple[int, ...]:
    """The cycles that the longest series goes through twice, and that a window can hold."""
    return tuple(season for season in seasons if 2 * season <= longest and season <= _LONGEST_CYCLE)


def default_lookback(seasons: tuple[int, ...], ahead: int, longest: int) -> int:
    """Several of the longest cycle and of the distance `ahead`, but little more than the longest series has."""
    if not ahead:
        return min(longest, _LONGEST_SEQUENCE)
    cycle = max(seasons, default=1)
    cycles = min(_CYCLES_SEEN, max(_LONGEST_LOOKBACK // cycle, 1), max(longest // (2 * cycle), 1))
    return max(cycles * cycle, min(max(3 * ahead, 32), max(longest - ahead, 1)))


def scaling_span(seasons: tuple[int, ...], ahead: int) -> int:
    """How many of the latest observations give a window its centre and scale: whole cycles, and enough of them."""
    cycle = max(seasons, default=1)
    return cycle * -(-max(ahead, 16) // cycle)
