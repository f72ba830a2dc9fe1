"""Estimates the size of a step from the distances between rows, through jitter, gaps and stray rows."""

import numpy as np

from ogive.encoding.series.pattern import commonest

_RARE = 0.05  # a distance that makes up less than this share of all comes from stray rows
_FINEST_ROUNDING = 100  # a size that goes into the short distances more often than this says nothing about them
_ONE_STEP = 1.6  # a distance of up to this many short ones is still a single step, with jitter
_MOST_DRIFT = 0.01  # a clock may gain or lose this share of each step, and keep its round size
_STANDARD_ERRORS = 5  # by which jitter alone may move the median distance
_FEW_DISTANCES = 20  # so few cluster by chance, and must do so more tightly
_LEAST_CLUSTERING, _LEAST_CLUSTERING_OF_FEW = 0.6, 0.85  # 1 is exact multiples, and 0 is no relation
_LEAST_MULTIPLES = 0.9  # the share of distances that a longer step must divide


def step_size(distances: np.ndarray, round_sizes: list[int]) -> int:
    """Returns the longest step of which the distances are whole multiples, but for jitter and a few strays.

    The distances are first rounded to the largest of the falling `round_sizes` that leaves only jitter.
    """
    distances = distances[distances > 0]
    if not len(distances):
        return 1
    short = int(np.quantile(distances, _RARE, method="higher"))
    sizes = [size for size in round_sizes if short / _FINEST_ROUNDING <= size < 2 * short]
    sizes += [commonest(distances), int(np.median(distances[distances < _ONE_STEP * short]))]
    size = next((size for size in sizes if _leaves_only_jitter(distances, size)), 1)
    return size * _common_divisor((distances + size // 2) // size)


def _leaves_only_jitter(distances: np.ndarray, size: int) -> bool:
    """Tells whether the distances cluster around whole multiples of `size`, with no more bias than a drifting clock."""
    remainders = ((distances + size // 2) % size - size // 2) / size
    clustering = np.cos(2 * np.pi * remainders).mean()
    is_clustered = clustering > (_LEAST_CLUSTERING if len(distances) > _FEW_DISTANCES else _LEAST_CLUSTERING_OF_FEW)

    bias = np.median(remainders)
    jitter = np.quantile(np.abs(remainders - bias), 0.8, method="lower") / 1.5  # a robust standard deviation
    allowed_bias = _STANDARD_ERRORS * jitter / len(distances) ** 0.5 + _MOST_DRIFT if jitter > 0 else 0
    return bool(is_clustered and abs(bias) <= allowed_bias and np.mean(distances < size / 2) < _RARE)


def _common_divisor(multiples: np.ndarray) -> int:
    """Returns the greatest divisor of the multiples that are not rare if it suits nearly all, or else that of all."""
    distinct, counts = np.unique(multiples[multiples > 0], return_counts=True)
    is_frequent = counts >= min(_RARE * counts.sum(), counts.max())
    divisor = int(np.gcd.reduce(distinct[is_frequent]))
    return divisor if np.mean(multiples % divisor == 0) > _LEAST_MULTIPLES else int(np.gcd.reduce(distinct))
