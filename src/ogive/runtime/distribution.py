"""The predictive distributions of some rows, from a model or from its export."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ogive.core import OgiveError, suggestion
from ogive.core.arguments import Count, Whole, converted
from ogive.encoding import named_classes
from ogive.runtime.columns import Reader, distinct_levels
from ogive.runtime.copula import Copula


class Predicted(NamedTuple):
    """One target's predictions, with what reads them."""

    values: np.ndarray  # [rows, P]
    reader: Reader
    classes: tuple[str, ...] = ()
    is_binary: bool = False


class Distribution:
    """One predictive distribution for each row, as `Model.distribution` returns it.

    Results are NumPy arrays whose first dimension is the rows. All methods read one quantile function, so they agree
    with each other. What lies beyond a bound of the target is a point mass on that bound. With several targets,
    results gain a last dimension for them, and `distribution["u"]` is the distribution of one.

    Example:
        >>> prices = model.distribution("new_houses.csv")
        >>> prices.quantile([0.1, 0.9]).shape
        (200, 2)
    """

    def __init__(self, targets: dict[str, Predicted], copula: Copula) -> None:
        self._targets, self._copula = targets, copula

    def __repr__(self) -> str:
        return (
            f"<ogive.Distribution of {len(self):,} rows: see .mean(), .quantile(levels), .cdf(values) and .sample(n)>"
        )

    @classmethod
    def joint(cls, targets: dict[str, Predicted], copula: Copula) -> Self:
        """Make the distribution of these targets' predictions, whose errors go together as the `copula` says."""
        whole = cls.__new__(cls)
        Distribution.__init__(whole, targets, copula)
        return whole

    def __len__(self) -> int:
        return len(next(iter(self._targets.values())).values)

    __iter__ = None  # which `__getitem__` would imply

    def __getitem__(self, target: str) -> Self:
        if not isinstance(target, str) or target not in self._targets:
            advice = suggestion(str(target), self._targets)
            raise OgiveError(f"a distribution is indexed by a target's name, not {target!r}. {advice}")
        return self.joint({target: self._targets[target]}, self._copula.of_target(list(self._targets).index(target)))

    @property
    def classes(self) -> list[Any]:
        """The names of the classes, in the order of `probabilities`. The list is empty for other outcomes."""
        return self._named(np.arange(len(self._class_names()))).tolist()

    def probabilities(self) -> np.ndarray:
        """Give the chance of each class.

        Returns:
            An array [rows, classes] in the order of `classes`. For yes or no, it has the chances of no and of yes.
        """
        first, *others = self._targets.values()
        if others or not (first.classes or first.is_binary):
            raise OgiveError("probabilities is for one target that is classes, or yes or no. For a number, use cdf.")
        return np.hstack([1 - first.values, first.values]) if first.is_binary else first.values.copy()

    def mean(self) -> np.ndarray:
        """Give each row's mean.

        Returns:
            An array [rows]. For yes or no, it is the chance of yes.
        """
        return self._of_numbers(lambda values, reader: reader.mean(values))

    def quantile(self, levels: Any) -> np.ndarray:
        """Give the values below which those shares of each row's outcomes are expected.

        Args:
            levels: a number between 0 and 1, or a list of them.

        Returns:
            An array [rows] for one number, or [rows, k] for k levels.
        """
        distinct_levels(levels)
        wanted = np.array(levels, np.float64)
        shape = len(self), *wanted.shape
        return self._of_numbers(lambda values, reader: reader.quantiles(values, wanted.ravel()).reshape(shape))

    def cdf(self, values: Any) -> np.ndarray:
        """Give the chance of an outcome up to a value, that value included.

        Args:
            values: one number, one for each row, or an array [1, k] or [rows, k].

        Returns:
            An array [rows] in the first two cases, and [rows, k] in the others.
        """
        try:
            given = np.asarray(values, np.float64)
        except (TypeError, ValueError):
            raise OgiveError(f"cdf takes numbers, not {str(values)[:60]!r}.") from None
        is_single = given.ndim == 0 or given.shape == (len(self),)
        points = given.reshape(-1, 1) if is_single else np.atleast_2d(given)
        if points.ndim > 2 or len(points) not in (1, len(self)):
            raise OgiveError(f"cdf takes one value, one for each of the {len(self):,} rows, or [rows, k] of them.")
        points, columns = np.broadcast_to(points, (len(self), points.shape[1])).copy(), 0 if is_single else slice(None)
        is_blank = np.isnan(points)
        return self._of_numbers(lambda rows, reader: np.where(is_blank, math.nan, reader.cdf(rows, points))[:, columns])

    def sample(self, n: int = 1, seed: int | None = None) -> np.ndarray:
        """Draw outcomes for each row on its own. To add up steps, series or targets, use `paths`.

        Args:
            n: the number of draws for each row.
            seed: fixes the draws.

        Returns:
            An array [rows, n]. For classes, it holds their names.
        """
        n, random = converted(n, Whole, "n"), np.random.default_rng(_checked_seed(seed))
        self._copula.require_room(len(self), n)

        def draws(values: np.ndarray, reader: Reader) -> np.ndarray:
            return reader.quantiles(values, random.random((len(self), n)).clip(1e-17))

        return self._named(self._of_each(draws))

    def paths(self, n: int = 1, seed: int | None = None) -> np.ndarray:
        """Draw whole futures, in which the errors of steps, series and targets go together as they did in training.

        Args:
            n: the number of futures.
            seed: fixes the draws.

        Returns:
            An array [rows, n], each column of which is one future for all the rows.
        """
        n, seed, copula = converted(n, Count, "n"), converted(seed, Whole | None, "seed"), self._copula
        copula.check()
        copula.require_room(len(self), n)
        seed = int(np.random.default_rng().integers(2**62)) if seed is None else seed
        drawn, count = np.empty((len(self), n, len(self._targets))), len(self) // copula.steps
        for start in range(0, count, size := copula.at_once(n)):
            scores = copula.scores(np.arange(start, min(start + size, count)), n, seed)
            rows = slice(start * copula.steps, (start + size) * copula.steps)
            for place, target in enumerate(self._targets.values()):
                drawn[rows, :, place] = target.reader.drawn(target.values[rows], scores[place])
        return self._named(drawn if len(self._targets) > 1 else drawn[..., 0])

    def _class_names(self) -> tuple[str, ...]:
        """Classes cannot share an array with other targets, so those are refused."""
        for name, target in self._targets.items():
            if target.classes and len(self._targets) > 1:
                raise OgiveError(f'"{name}" is of classes, so ask for one target at a time, as distribution["{name}"].')
        return target.classes

    def _named(self, draws: np.ndarray) -> np.ndarray:
        names = self._class_names()
        return named_classes(draws.ravel(), names).to_numpy().reshape(draws.shape) if names else draws

    def _of_numbers(self, work: Callable[[np.ndarray, Reader], np.ndarray]) -> np.ndarray:
        if self._class_names():
            raise OgiveError("classes have no order, so no mean, quantile or cdf. Use probabilities or sample.")
        return self._of_each(work)

    def _of_each(self, work: Callable[[np.ndarray, Reader], np.ndarray]) -> np.ndarray:
        results = np.stack([work(target.values, target.reader) for target in self._targets.values()], -1)
        return results if len(self._targets) > 1 else results[..., 0]


def _checked_seed(seed: Any) -> Any:
    """Anything that NumPy seeds a generator with will do, so only a plain number is checked."""
    return converted(seed, Whole, "seed") if isinstance(seed, int | float | str) else seed
