"""The public `Distribution`, and the way that it reads a `Form`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ogive import runtime
from ogive.core import Spec
from ogive.predict.forms import Classes, Form, Knots, YesNo


class FormReader:
    """Reads a prediction's values, given a function that makes their form."""

    def __init__(self, form: Callable[[Tensor], Form]) -> None:
        self._form_of = form

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._form(values).mean().numpy()

    def quantiles(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return self._form(values).quantiles(torch.from_numpy(levels)).numpy()

    def cdf(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._form(values).cdf(torch.from_numpy(points)).numpy()

    def drawn(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self._form(values).drawn(torch.from_numpy(scores)).numpy()

    def _form(self, values: np.ndarray) -> Form:
        return self._form_of(torch.from_numpy(values))


class Distribution(runtime.Distribution):
    __doc__ = runtime.Distribution.__doc__

    def __init__(self, knots: Tensor | Form, lower: float | None = None, upper: float | None = None) -> None:
        form = knots if isinstance(knots, Form) else Knots(knots, lower, upper)
        classes = form.names if isinstance(form, Classes) else ()
        rows = runtime.Predicted(form.values.numpy(), FormReader(form.with_values), classes, isinstance(form, YesNo))
        super().__init__({"": rows}, runtime.Copula([runtime.Dependence()], [Spec()], np.ones((1, 1)), {}))
