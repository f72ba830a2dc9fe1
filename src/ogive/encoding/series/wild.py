"""Finds values so far beyond the rest of their series that they are most likely typing errors."""

import numpy as np

_FACTOR = 20  # a wild value is at least this many times the largest recent one,
_RECORD = 4  # and this many times the largest ever
_OPENING = 24  # the first values have too little before them, and are judged against each other
_FEWEST = 6  # values other than 0 to judge by
_RECENT = 500  # values
_SMALL_COUNT = 5  # ones and twos say little about how large an order can be
_ROUNDS = 2  # one wild value hides the next. What keeps coming back is real


def find(values: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of wild values, and for each, whether the next value bears it out. `values` is NaN where missing.

    Beyond a series' opening, only the second result depends on what comes later.
    """
    known = np.flatnonzero(~np.isnan(values))
    sizes, owner = np.r_[np.abs(values[known]), 0], np.r_[owner[known], -1]
    is_wild, left = np.zeros(len(sizes), bool), np.arange(len(known))
    for _ in range(_ROUNDS):
        found = left[_beyond(sizes[left], owner[left])] if len(left) else left
        is_wild[found] = True
        is_wild[found] = ~(is_wild[found - 1] & (owner[found - 1] == owner[found]))  # a second in a row is real
        left = left[np.isin(owner[left], owner[found]) & ~is_wild[left]]
    at = np.flatnonzero(is_wild)
    return known[at], (owner[at + 1] == owner[at]) & (sizes[at + 1] > sizes[at] / _FACTOR**0.5)


def last_leaps(values: np.ndarray, owner: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The series whose last change dwarfs all their earlier ones. It may be a new level, an error or a part period."""
    known = np.flatnonzero(~np.isnan(values))
    follows = owner[known[1:]] == owner[known[:-1]]
    at, changes = known[1:][follows], np.abs(np.diff(values[known]))[follows]
    is_last, largest = at == ends[owner[at]] - 1, np.zeros(len(ends))
    np.maximum.at(largest, owner[at[~is_last]], changes[~is_last])
    series, earlier = owner[at[is_last]], np.bincount(owner[at], changes > 0, len(ends)) - 1
    factors = 5 + 100 / earlier.clip(1)
    return series[(earlier[series] >= 3) & (changes[is_last] > (factors * largest)[series])]


def _beyond(sizes: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """The places of the sizes that dwarf the others: the more so, the fewer those are and the heavier their tail."""
    heads = np.flatnonzero(np.r_[True, owner[1:] != owner[:-1]])
    ends = np.r_[heads[1:], len(sizes)]
    found = []
    for at in _records(sizes, heads, ends):
        series = np.searchsorted(heads, at, side="right") - 1
        start, stop = max(heads[series], at - _RECENT), min(max(at, heads[series] + _OPENING), ends[series])
        others = np.r_[sizes[start:at], sizes[at + 1 : stop]]
        others = np.sort(others[others > 0])
        if len(others) >= _FEWEST:
            largest = others[-1]
            factor = max(_FACTOR, 4 * largest / others[2 * len(others) // 3] * (1 + 50 / len(others)))
            if sizes[at] > factor * (largest if (others % 1).any() else max(largest, _SMALL_COUNT)):
                found.append(at)
    return np.array(found, np.int64)


def _records(sizes: np.ndarray, heads: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The few places that are worth a closer look."""
    lengths = ends - heads
    lift = np.repeat(1000.0 * np.arange(len(heads)), lengths)  # so that one running maximum serves every series
    logs = np.log(sizes.clip(1e-300)) + lift
    later = np.flatnonzero(logs[1:] > np.maximum.accumulate(logs)[:-1] + np.log(_RECORD)) + 1
    later = later[later - heads[np.searchsorted(heads, later, side="right") - 1] >= _OPENING]

    heads, ends = heads[lengths > _FEWEST], ends[lengths > _FEWEST]
    places = heads[:, None] + np.arange(_OPENING)
    opening = sizes[places.clip(max=len(sizes) - 1)] * (places < ends[:, None])
    second, first = np.sort(opening, axis=1)[:, -2:].T
    early = (first > _FACTOR * second) & (second > 0)
    return np.r_[(heads + opening.argmax(1))[early], later]
