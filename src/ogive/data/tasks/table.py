"""Predicting one value for each row of a table."""

import numpy as np
from torch import Tensor

from ogive.core import OgiveError, Rows
from ogive.data.source import RowSource
from ogive.data.tasks.base import Task, Wording, linear_terms
from ogive.encoding import Codec


class TableTask(Task):
    """Each row is an example. Rows are split at random, or in time order if there is a time column."""

    wording = Wording(
        examples="rows",
        outputs="rows",
        baseline="the better of the target's own quantiles and a linear fit with residual quantiles",
        fan_axis="rows, in order of predicted median",
        fan_caption="Rows picked evenly from the lowest prediction to the highest.",
    )

    def source(self, codec: Codec, tensors: dict[str, Tensor]) -> RowSource:
        return RowSource(tensors, codec.scaling)

    @staticmethod
    def split(
        rows: np.ndarray,
        times: np.ndarray | None,
        test_share: float,
        seed: int,
        fold: tuple[int, int] | None = None,
        groups: np.ndarray | None = None,
        classes: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the training rows and the test rows, shuffled or in time order.

        Rows of one time, or of one of `groups`, are never parted. `fold` = (k, n) asks for the k-th of n backtest
        folds: equal random parts, or with `times`, consecutive stretches of the later half of the rows, each
        predicted from all that came before. Shuffled rows are stratified by their `classes`.
        """
        count, random = len(rows), np.random.default_rng(seed)
        start, stop = _test_range(count, test_share, fold, is_timed=times is not None)
        keys = times if groups is None else _group_ranks(groups, times, random)
        if keys is None:
            rows = random.permutation(rows) if classes is None else rows[_stratified(classes, random)]
        else:
            order = np.argsort(keys, kind="stable")
            rows = rows[order]
            # Each cut moves back to the first row that has its key.
            start, stop = (int((keys < keys[order[cut]]).sum()) if cut < count else count for cut in (start, stop))
        if fold and start == stop:
            raise OgiveError(f"folds={fold[1]} is too many for {count:,} rows: a fold would be empty. Use fewer.")
        training = np.concatenate([rows[:start], rows[stop:]]) if times is None else rows[:start]
        return training, rows[start:stop]

    def regressors(self, inputs: Rows) -> Tensor:
        return linear_terms(inputs, self.spec, constant=True)


def _test_range(count: int, share: float, fold: tuple[int, int] | None, is_timed: bool) -> tuple[int, int]:
    """Give the start and the end of the test rows, once all `count` rows are in order."""
    if fold is None:
        return round((1 - share) * count) if is_timed else count - round(share * count), count
    number, folds = fold
    if is_timed:
        return round((0.5 + 0.5 * number / folds) * count), round((0.5 + 0.5 * (number + 1) / folds) * count)
    return count * number // folds, count * (number + 1) // folds


def _stratified(classes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shuffle rows so that each class's are evenly spaced. Any stretch then has its share of each class.

    A class of one row comes first, so that the row is not set aside for testing.
    """
    order = random.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    counts, of_row = np.bincount(classes), classes[order]
    rank_in_class = np.arange(len(order)) - (counts.cumsum() - counts)[of_row]
    offsets = random.random(len(counts)) * (counts > 1)
    return order[np.argsort((rank_in_class + offsets[of_row]) / counts[of_row], kind="stable")]


def _group_ranks(groups: np.ndarray, times: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
    """Give each row its group's place, with the groups in order of their mean times, or else at random."""
    when = random.random(groups.max() + 1) if times is None else np.bincount(groups, times) / np.bincount(groups)
    return when.argsort(kind="stable").argsort()[groups]
