import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from support.small_models import table

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
CANNOT_APPLY = {"check_sample_weight_equivalence_on_dense_data": "the batches and the held-out rows differ"}
OVERRIDES = ["optim.lr=0.1", "trainer=cpu", "engine=plain"]  # the many shapes here would each be compiled


def regressor(steps=100, **more):
    return ogive.OgiveRegressor("linear", members=1, steps=steps, overrides=OVERRIDES, **more)


def classifier(steps):
    return ogive.OgiveClassifier(**regressor(steps).get_params())


def test_the_classifier_gives_the_true_chance_of_each_class():
    x = np.random.default_rng(0).normal(size=(20_000, 1))
    chance = 1 / (1 + np.exp(1 - 2 * x[:, 0]))
    fitted = classifier(300).fit(x, np.where(np.random.default_rng(1).random(len(x)) < chance, "left", "stayed"))
    assert fitted.classes_.tolist() == ["left", "stayed"]
    fresh = np.linspace(-3, 3, 50)
    chances = fitted.predict_proba(fresh[:, None])[:, 0]
    np.testing.assert_allclose(chances, 1 / (1 + np.exp(1 - 2 * fresh)), atol=0.05)
    assert fitted.predict([[-2.0], [2.0]]).tolist() == ["stayed", "left"]


@pytest.mark.slow
@parametrize_with_checks([regressor(steps=12), classifier(30)], expected_failed_checks=lambda _: CANNOT_APPLY)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("OgiveRegressor", regressor(steps=2))


def test_cross_validation_of_a_pipeline_on_arrays():
    frame = table()
    scores = cross_val_score(
        make_pipeline(StandardScaler(), regressor()), frame[["x", "gappy"]].to_numpy(), frame["y"], cv=2
    )
    assert scores.min() > 0.8


@pytest.mark.parametrize("kind", ["pandas", "polars", "objects"])
def test_text_columns_quantiles_and_pickling(kind):
    frame = table(4000)
    inputs, y = frame.select("group", y="x"), frame["y"].to_numpy()  # a column may be called y
    indexed = inputs.to_pandas().set_index(pd.Index(y, name="answer"))  # the index is not an input
    X = {"pandas": indexed, "polars": inputs, "objects": inputs.to_numpy()}[kind]
    fitted = clone(regressor()).fit(X.iloc[:3000] if kind == "pandas" else X[:3000], y[:3000])
    X, y = X.iloc[3000:] if kind == "pandas" else X[3000:], y[3000:]
    assert fitted.score(X, y) > 0.97  # x alone gives 0.89
    assert len(fitted.model_._codec.encoder.columns) == 2
    low, high = fitted.predict(X, quantiles=[0.1, 0.9]).T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.8, abs=0.12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X, 0.1), low)


def test_weights_and_declared_categories():
    codes = np.tile([1, 2, 3], 200)
    y, weights = 4.0 * (codes == 2) + np.repeat([0, 1], 300), np.repeat([1, 9], 300)
    y += np.random.default_rng(0).normal(0, 0.3, 600)  # or there would be only six different rows
    fitted = regressor(steps=200, categorical=[0]).fit(codes[:, None], y, sample_weight=weights)
    np.testing.assert_allclose(fitted.predict([[1], [2], [3]]), [0.9, 4.9, 0.9], atol=0.2)
    with pytest.raises(ogive.OgiveError, match="positions from 0 to 0, not 3"):
        regressor(categorical=[3]).fit(codes[:, None], y)


def test_without_scikit_learn_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "ogive.api.estimators")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"ogive\[sklearn\]"):
        ogive.OgiveRegressor()
