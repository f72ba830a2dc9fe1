"""Finds values so far beyond the rest of their series that they are most likely typing errors."""

import numpy as np

_FACTOR = 20  # a wild value is at least this many times the largest recent one,
_RECORD = 4  # and this many times the largest ever
_RECENT = 500  # values
_OPENING = 24  # the first values have too little before them, and are judged against each other
_FEWEST = 6  # values other than 0 to judge by
_SMALL_COUNT = 5  # ones and twos say little about how large an order can be
_ROUNDS = 2  # one wild value hides the next. What keeps coming back is real
_TAIL_FACTOR = 4  # in a heavy tail, a wild value must exceed the largest by this times what that exceeds a usual one by
_FEW_VALUES = 50  # that factor doubles where there are only so many values to judge by
_LEAP_FACTOR = 5  # a leap is this many times the largest earlier change,
_FEW_CHANGES = 100  # and more by this over their number, since few changes understate the largest
_FEWEST_CHANGES = 3
_LOG_RANGE = 1000.0  # exceeds the range of the logarithms of a series' sizes


def find(values: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of wild values, and for each, whether the next value bears it out.

    `values` is NaN where missing. Beyond a series' opening, only the second result depends on what comes later.
    """
    positions = np.flatnonzero(~np.isnan(values))
    # One more value, of no series, stands before the first and after the last.
    sizes, owner = np.r_[np.abs(values[positions]), 0], np.r_[owner[positions], -1]
    is_wild, left = np.zeros(len(sizes), bool), np.arange(len(positions))
    for _ in range(_ROUNDS):
        if not len(left):
            break
        outliers = left[_outliers(sizes[left], owner[left])]
        is_wild[outliers] = True
        is_second_in_a_row = is_wild[outliers - 1] & (owner[outliers - 1] == owner[outliers])  # which is real
        is_wild[outliers] = ~is_second_in_a_row
        left = left[np.isin(owner[left], owner[outliers]) & ~is_wild[left]]
    wild = np.flatnonzero(is_wild)
    is_borne_out = (owner[wild + 1] == owner[wild]) & (sizes[wild + 1] > sizes[wild] / _FACTOR**0.5)
    return positions[wild], is_borne_out


def last_leaps(values: np.ndarray, owner: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Returns the series whose last change dwarfs their earlier ones: a new level, an error or a part period."""
    observed = np.flatnonzero(~np.isnan(values))
    is_within_series = owner[observed[1:]] == owner[observed[:-1]]
    positions = observed[1:][is_within_series]
    changes, series = np.abs(np.diff(values[observed]))[is_within_series], owner[positions]
    is_last = positions == ends[series] - 1

    largest_earlier = np.zeros(len(ends))
    np.maximum.at(largest_earlier, series[~is_last], changes[~is_last])
    earlier_count = np.bincount(series, changes > 0, len(ends)) - 1
    limits = (_LEAP_FACTOR + _FEW_CHANGES / earlier_count.clip(1)) * largest_earlier
    return series[is_last & (earlier_count[series] >= _FEWEST_CHANGES) & (changes > limits[series])]


def _outliers(sizes: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Returns the places of the sizes that dwarf the recent ones of their series."""
    heads = np.flatnonzero(np.r_[True, owner[1:] != owner[:-1]])
    ends = np.r_[heads[1:], len(sizes)]
    outliers = []
    for place in np.r_[_opening_records(sizes, heads, ends), _later_records(sizes, heads, ends)]:
        series = np.searchsorted(heads, place, side="right") - 1
        start = max(heads[series], place - _RECENT)
        stop = min(max(place, heads[series] + _OPENING), ends[series])
        if sizes[place] > _limit(np.r_[sizes[start:place], sizes[place + 1 : stop]]):
            outliers.append(place)
    return np.array(outliers, np.int64)


def _limit(others: np.ndarray) -> float:
    """Returns the size beyond which a value is wild: the higher, the fewer the others and the heavier their tail."""
    others = np.sort(others[others > 0])
    if len(others) < _FEWEST:
        return np.inf
    largest, usual = others[-1], others[2 * len(others) // 3]
    factor = max(_FACTOR, _TAIL_FACTOR * largest / usual * (1 + _FEW_VALUES / len(others)))
    are_counts = not (others % 1).any()
    return factor * (max(largest, _SMALL_COUNT) if are_counts else largest)


def _opening_records(sizes: np.ndarray, heads: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Returns the place of the largest size in each series' opening, if it dwarfs the second largest."""
    is_long_enough = ends - heads > _FEWEST
    heads, ends = heads[is_long_enough], ends[is_long_enough]
    places = heads[:, None] + np.arange(_OPENING)
    openings = sizes[places.clip(max=len(sizes) - 1)] * (places < ends[:, None])
    second, largest = np.sort(openings, axis=1)[:, -2:].T
    return (heads + openings.argmax(1))[(largest > _FACTOR * second) & (second > 0)]


def _later_records(sizes: np.ndarray, heads: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Returns the places after a series' opening at which its record is broken by far."""
    lift = np.repeat(_LOG_RANGE * np.arange(len(heads)), ends - heads)  # so one running maximum serves every series
    logs = np.log(sizes.clip(1e-300)) + lift
    places = np.flatnonzero(logs[1:] > np.maximum.accumulate(logs)[:-1] + np.log(_RECORD)) + 1
    series = np.searchsorted(heads, places, side="right") - 1
    return places[places - heads[series] >= _OPENING]
