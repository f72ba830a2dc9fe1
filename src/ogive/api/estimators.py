"""Ogive's table models as scikit-learn estimators."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from ogive.api.fitting import fit
from ogive.core import OgiveError
from ogive.files import from_array, is_pandas
from ogive.predict import Distribution

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import type_of_target
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError('the estimators need scikit-learn 1.6 or later: pip install "ogive[sklearn]".') from error


class _Estimator(BaseEstimator):
    """What the regressor and the classifier share."""

    def __init__(
        self,
        model: str = "bernstein",
        *,
        members: int | None = None,
        steps: int | None = None,
        categorical: Sequence[str | int] | None = None,
        lower: float | None = None,
        upper: float | None = None,
        data: Mapping[str, Any] | None = None,
        overrides: Sequence[str] = (),
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.members = members
        self.steps = steps
        self.categorical = categorical
        self.lower = lower
        self.upper = upper
        self.data = data
        self.overrides = overrides
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _target(self, y: Any, dtype: Any) -> np.ndarray:
        if y is None:
            raise OgiveError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _fit(self, X: Any, target: np.ndarray, sample_weight: Any, **keys: Any) -> Self:
        """Train on every row. Each member still holds out its own share, to stop and to calibrate."""
        frame = self._frame(X, reset=True)
        check_consistent_length(frame, target)
        if len(target) < 2:
            raise OgiveError("training needs 2 rows or more, but there is only 1 sample.")
        names = list(frame.columns)
        keys |= {"test": 0, "target": _unused("y", names), "lower": self.lower, "upper": self.upper}
        added = {keys["target"]: target}
        if sample_weight is not None:
            keys["weight"] = _unused("sample_weight", names)
            added[keys["weight"]] = _check_sample_weight(sample_weight, target, dtype=np.float64)
        if self.categorical is not None:
            keys["categorical"] = _named(self.categorical, names)
        keys = {key: value for key, value in keys.items() if value is not None} | dict(self.data or {})
        self.model_ = fit(_with_columns(frame, added), self.model, overrides=self._all_overrides(), **keys)
        return self

    def _all_overrides(self) -> list[str]:
        """Write the estimator's parameters as config keys. The user's come last, and so win."""
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(np.iinfo(np.int32).max)
        settings = {"seed": seed, "model.members": self.members, "optim.steps": self.steps}
        overrides = [f"{key}={value}" for key, value in settings.items() if value is not None]
        return overrides + ([self.overrides] if isinstance(self.overrides, str) else list(self.overrides))

    def _frame(self, X: Any, reset: bool = False) -> Any:
        """Make a frame with the names that `fit` saw. As everywhere in scikit-learn, columns go by position."""
        is_frame = is_pandas(X) or isinstance(X, pl.DataFrame)
        if not is_frame:
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self, input_name="X")
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = list(getattr(self, "feature_names_in_", [f"x{place}" for place in range(X.shape[1])]))
        if is_pandas(X):
            return X.reset_index(drop=True).set_axis(names, axis=1)
        columns = X.get_columns() if is_frame else map(_column, X.T)
        return pl.DataFrame(dict(zip(names, columns, strict=True)))


class OgiveRegressor(RegressorMixin, _Estimator):
    """A table model as a scikit-learn regressor. It takes arrays or frames, with text, dates and blanks as they are.

    Args:
        model: the name of a table plugin.
        members: how many networks are trained and averaged. By default, the plugin's own number.
        steps: the planned optimiser steps. By default, they follow the size of the data.
        categorical: columns to treat as categories, by name or position.
        lower: a value below which the target cannot lie.
        upper: a value above which it cannot lie.
        data: any further `data.` keys, such as `{"val": 0.1}`.
        overrides: any other config keys, written as on the command line.
        random_state: the seed.

    Attributes:
        model_: after `fit`, the `ogive.Model`.

    Example:
        >>> houses = pl.read_csv("houses.csv")
        >>> regressor = ogive.OgiveRegressor("linear").fit(houses.drop("price"), houses["price"])
        >>> regressor.predict(houses.drop("price"), quantiles=[0.1, 0.9]).shape
        (2000, 2)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on all the rows.

        Args:
            X: the inputs, as an array or a frame.
            y: the number to predict, for each row.
            sample_weight: a weight for each row.

        Returns:
            This estimator.
        """
        return self._fit(X, self._target(y, np.float64), sample_weight)

    def predict(self, X: Any, quantiles: float | Sequence[float] | None = None) -> np.ndarray:
        """Predict the mean of each row, or some of its quantiles.

        Args:
            X: the inputs, with the columns that `fit` had.
            quantiles: a level between 0 and 1, or a list of them.

        Returns:
            An array [rows] for the mean or one level, and [rows, k] for k levels.
        """
        check_is_fitted(self, "model_")
        if quantiles is None:
            return np.array(self.model_.predict(self._frame(X), [])["mean"])
        return self.predict_distribution(X).quantile(quantiles)

    def predict_distribution(self, X: Any) -> Distribution:
        """Predict each row's whole distribution.

        Args:
            X: the inputs, with the columns that `fit` had.

        Returns:
            The distributions, which give any quantile, chance or draw.
        """
        check_is_fitted(self, "model_")
        return self.model_.distribution(self._frame(X))


class OgiveClassifier(ClassifierMixin, _Estimator):
    """A table model as a scikit-learn classifier, with calibrated chances. It takes the arguments of `OgiveRegressor`.

    Attributes:
        classes_: after `fit`, the classes in sorted order.
        model_: after `fit`, the `ogive.Model`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on all the rows.

        Args:
            X: the inputs, as an array or a frame.
            y: the class of each row.
            sample_weight: a weight for each row.

        Returns:
            This estimator.
        """
        y = self._target(y, None)
        if (kind := type_of_target(y, input_name="y", raise_unknown=True)) not in ("binary", "multiclass"):
            raise OgiveError(f"Unknown label type: {kind}. y must hold classes; for a number, use OgiveRegressor.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise OgiveError("y must have two or more classes, but has only one class.")
        return self._fit(X, codes, sample_weight, outcome="binary" if len(self.classes_) == 2 else "classes")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the chance of each class.

        Args:
            X: the inputs, with the columns that `fit` had.

        Returns:
            An array [rows, classes], in the order of `classes_`.
        """
        check_is_fitted(self, "model_")
        return self.model_.distribution(self._frame(X)).probabilities()

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's likeliest class.

        Args:
            X: the inputs, with the columns that `fit` had.

        Returns:
            An array [rows] of values from `classes_`.
        """
        likelier = self.predict_proba(X).argmax(1)
        return self.classes_[likelier]


def _with_columns(frame: Any, columns: dict[str, np.ndarray]) -> Any:
    if is_pandas(frame):
        return frame.assign(**columns)
    return frame.with_columns(pl.Series(name, values) for name, values in columns.items())


def _column(values: np.ndarray) -> pl.Series:
    if values.dtype == object:  # NaN, and pandas' markers, stand for a missing value among text too
        values = values.copy()
        values[[type(x).__name__ == "NAType" or x != x for x in values]] = None
    return from_array(values).fetch(0)


def _named(columns: Any, names: list[str]) -> list[str]:
    """Turn columns that are given by name or by position into names."""
    listed = [columns] if isinstance(columns, str | int) else list(columns)
    return [column if isinstance(column, str) else _name_at(column, names) for column in listed]


def _name_at(position: Any, names: list[str]) -> str:
    is_whole = type(np.array(position).item()) is int  # NumPy's integers count, but True does not
    if not (is_whole and 0 <= position < len(names)):
        raise OgiveError(f"categorical lists names, or positions from 0 to {len(names) - 1}, not {position!r}.")
    return names[int(position)]


def _unused(name: str, taken: list[str]) -> str:
    """Lengthen a name until no column has it, whatever their case and padding."""
    while name in (other.strip().lower() for other in taken):
        name += "_"
    return name
