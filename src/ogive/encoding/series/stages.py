"""A window's index holds its position and its stage, which says what it may see and where it is judged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_BITS = 4  # of an index, which hold the stage
STAGES = 1 << _BITS
ALL = 0  # the whole series
REFIT = 1  # all but its test stretch
_FIRST_OF_FOLDS = 2
_PER_FOLD = 3
MOST_FOLDS = (STAGES - _FIRST_OF_FOLDS) // _PER_FOLD


class FoldStages(NamedTuple):
    """The stages of the stretch that a fold holds out, and of those before and after it."""

    held_out: int
    before: int
    after: int


def of_fold(fold: int) -> FoldStages:
    first = _FIRST_OF_FOLDS + _PER_FOLD * fold
    return FoldStages(first, first + 1, first + 2)


def fold_of(index: int) -> int:
    return (index % STAGES - _FIRST_OF_FOLDS) // _PER_FOLD


def index_of(anchor: Any, stage: Any) -> Any:
    return STAGES * anchor + stage


def anchor_of(index: Any) -> Any:
    return index >> _BITS


def limits(starts: np.ndarray, edges: Sequence[np.ndarray]) -> np.ndarray:
    """Give [series * STAGES, 3] the first position that may be seen, the first that is judged, and the end of both.

    `starts` bound the series. `edges` run backwards: where the test begins, then where each fold's stretch does.
    """
    seen_from = np.repeat(starts[:-1, None], STAGES, axis=1)  # [series, STAGES]
    judged_from = seen_from.copy()
    until = np.repeat(starts[1:, None], STAGES, axis=1)
    if edges:
        until[:, REFIT:] = edges[0][:, None]
    for fold in range(len(edges) - 1):
        stage, begin, end = of_fold(fold), edges[fold + 1], edges[fold]
        judged_from[:, stage.held_out] = begin
        until[:, stage.held_out] = end
        until[:, stage.before] = begin
        judged_from[:, stage.after] = end
    return np.stack([seen_from, judged_from, until], axis=-1, dtype=np.int64).reshape(-1, 3)
