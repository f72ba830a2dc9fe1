"""A window's index is its position and its stage, which says what it may see and where it is judged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_BITS = 4
STAGES = 1 << _BITS
ALL, REFIT = 0, 1  # the whole series; all but its test stretch
MOST_FOLDS = (STAGES - 2) // 3


def of_fold(fold: int) -> tuple[int, int, int]:
    """The stages of the stretch that a fold holds out, and of those before and after it."""
    return 2 + 3 * fold, 3 + 3 * fold, 4 + 3 * fold


def fold_of(index: int) -> int:
    return (index % STAGES - 2) // 3


def index_of(anchor: Any, stage: Any) -> Any:
    return STAGES * anchor + stage


def anchor_of(index: Any) -> Any:
    return index >> _BITS


def limits(starts: np.ndarray, edges: Sequence[np.ndarray]) -> np.ndarray:
    """[series * STAGES, 3] the first position that may be seen, the first that is judged, and the end of both.

    `starts` bound the series. `edges` run backwards: where the test begins, then where each fold's stretch does.
    """
    table = np.empty((len(starts) - 1, STAGES, 3), np.int64)
    table[..., :2], table[..., 2] = starts[:-1, None, None], starts[1:, None]
    if edges:
        table[:, REFIT:, 2] = edges[0][:, None]
    for fold in range(len(edges) - 1):
        (held, before, after), begin, end = of_fold(fold), edges[fold + 1], edges[fold]
        table[:, held, 1], table[:, held, 2], table[:, before, 2], table[:, after, 1] = begin, end, begin, end
    return table.reshape(-1, 3)
