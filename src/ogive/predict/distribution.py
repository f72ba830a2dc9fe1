"""The predictive distributions of some rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive.core import OgiveError, Spec, suggestion
from ogive.core.arguments import Count, Whole, converted
from ogive.encoding import named_classes
from ogive.predict.copula import Copula
from ogive.predict.dependence import Dependence
from ogive.predict.forms import Classes, Form, Knots, YesNo


class Distribution:
    """One distribution for each row. Results are NumPy arrays whose first dimension is the rows.

    All methods read one quantile function, clamped to the target's bounds, so they agree with each other.
    What lies beyond a bound is a point mass on it. With several targets, results gain a last dimension for them,
    and `distribution["u"]` is that of one.
    """

    def __init__(self, knots: Tensor | Form, lower: float | None = None, upper: float | None = None) -> None:
        self._forms = {"": knots if isinstance(knots, Form) else Knots(knots, lower, upper)}
        self._copula = Copula([Dependence()], [Spec()], np.ones((1, 1)), {})

    @classmethod
    def joint(cls, forms: dict[str, Form], copula: Copula) -> "Distribution":
        whole = cls(next(iter(forms.values())))
        vars(whole).update(_forms=forms, _copula=copula)
        return whole

    def __len__(self) -> int:
        return len(next(iter(self._forms.values())).values)

    __iter__ = None  # which `__getitem__` would imply

    def __getitem__(self, target: str) -> "Distribution":
        if not isinstance(target, str) or target not in self._forms:
            raise OgiveError(
                f"a distribution is indexed by a target's name, not {target!r}. {suggestion(str(target), self._forms)}"
            )
        return self.joint({target: self._forms[target]}, self._copula.of_target(list(self._forms).index(target)))

    def _of_classes(self) -> Classes | None:
        """The form, if it is of classes. Those cannot share an array with other targets."""
        target, form = next(
            ((name, form) for name, form in self._forms.items() if isinstance(form, Classes)), ("", None)
        )
        if form and len(self._forms) > 1:
            raise OgiveError(f'"{target}" is of classes, so ask for one target at a time, as distribution["{target}"].')
        return form

    def _named(self, draws: np.ndarray) -> np.ndarray:
        classes = self._of_classes()
        return named_classes(draws.ravel(), classes.names).to_numpy().reshape(draws.shape) if classes else draws

    @property
    def classes(self) -> list[Any]:
        """The names of the classes, in the order of `probabilities`. It is empty for other outcomes."""
        classes = self._of_classes()
        return self._named(np.arange(len(classes.names))).tolist() if classes else []

    def probabilities(self) -> np.ndarray:
        """[rows, classes] the chance of each of `classes`; or for yes or no, those of no and of yes."""
        form, *others = self._forms.values()
        if others or not isinstance(form, Classes | YesNo):
            raise OgiveError("probabilities is for one target that is classes, or yes or no. For a number, use cdf.")
        return (
            torch.cat([1 - form.values, form.values], 1) if isinstance(form, YesNo) else form.values.clone()
        ).numpy()

    def _each(self, work: Callable[[Form], Tensor], needs_order: bool = True) -> np.ndarray:
        if self._of_classes() and needs_order:
            raise OgiveError(
                "classes have no order, so they have no mean, quantile or cdf. Use probabilities or sample."
            )
        return torch.stack([work(form) for form in self._forms.values()], -1).squeeze(-1).numpy()

    def mean(self) -> np.ndarray:
        """[rows]; for yes or no, the chance of yes."""
        return self._each(lambda form: form.mean())

    def quantile(self, levels: Any) -> np.ndarray:
        """[rows, k] for k levels, or [rows] for a single number."""
        wanted = _valid_levels(levels)
        return self._each(lambda form: form.quantiles(wanted.flatten()).reshape(len(self), *wanted.shape))

    def cdf(self, values: Any) -> np.ndarray:
        """P(y <= value): [rows] for one number or one for each row; [rows, k] for shape [1, k] or [rows, k]."""
        given = torch.tensor(np.asarray(values, dtype=np.float64))
        is_single = given.dim() == 0 or given.shape == (len(self),)
        points = given.reshape(-1, 1) if is_single else torch.atleast_2d(given)
        if points.dim() > 2 or len(points) not in (1, len(self)):
            raise OgiveError(f"cdf takes one value, one for each of the {len(self):,} rows, or [rows, k] of them.")
        points = points.expand(len(self), -1)
        columns = 0 if is_single else slice(None)
        return self._each(lambda form: form.cdf(points).where(~points.isnan(), math.nan)[:, columns])

    def sample(self, n: int = 1, seed: int | None = None) -> np.ndarray:
        """[rows, n] independent draws. To add up steps, series or targets, use `paths`."""
        random = np.random.default_rng(seed)

        def draws(form: Form) -> Tensor:
            return form.quantiles(torch.from_numpy(random.random((len(self), n))).clamp(min=1e-17))

        return self._named(self._each(draws, needs_order=False))

    def paths(self, n: int = 1, seed: int | None = None) -> np.ndarray:
        """[rows, n] joint draws: each of the n is one future for all the rows, in which errors go together."""
        n, seed, copula = converted(n, Count, "n"), converted(seed, Whole | None, "seed"), self._copula
        copula.check()
        copula.require_room(len(self), n)
        seed = int(np.random.default_rng().integers(2**62)) if seed is None else seed
        drawn, count = np.empty((len(self), n, len(self._forms))), len(self) // copula.steps
        for start in range(0, count, size := copula.at_once(n)):
            scores = copula.scores(np.arange(start, min(start + size, count)), n, seed)
            rows = slice(start * copula.steps, (start + size) * copula.steps)
            for place, form in enumerate(self._forms.values()):
                drawn[rows, :, place] = form.of_rows(rows).drawn(scores[place]).numpy()
        return self._named(drawn if len(self._forms) > 1 else drawn[..., 0])


def _valid_levels(levels: Any) -> Tensor:
    try:
        wanted = torch.tensor(np.asarray(levels, dtype=np.float64))
    except (TypeError, ValueError):
        wanted = torch.tensor(math.nan)
    if not ((wanted > 0) & (wanted < 1)).all():
        raise OgiveError(f"quantiles must be numbers between 0 and 1, such as [0.05,0.5,0.95], not {levels}.")
    return wanted
