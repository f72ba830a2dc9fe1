"""Ordinary series that tempt a forecast to be absurdly wrong, mostly by what befalls them after training."""

import datetime

import numpy as np
import polars as pl
import pytest
from support.small_models import quick

import ogive
from ogive import runtime

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
KEYS = {"time": "day", "series": "id", "horizon": 7, "test": 0}


def panel(targets, **covariates):
    """Daily series that all end on one day. A covariate has a row for each series."""
    frames = []
    for number, y in enumerate(targets):
        days = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(-len(y), 0)]
        columns = {name: values[number] for name, values in covariates.items()}
        frames.append(pl.DataFrame({"id": number, "day": days, "y": np.asarray(y, float)} | columns))
    return pl.concat(frames).fill_nan(None)


def means(model, history):
    return model.predict(history)["mean"].to_numpy().reshape(-1, 7).mean(1)


def assert_exported_alike(model, history, tmp_path):
    model.export(tmp_path / "model.onnx")
    ours, theirs = (each.predict(history).drop("id", "day") for each in (model, runtime.load(tmp_path / "model.onnx")))
    np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-3)


@pytest.fixture(scope="module")
def count_model():
    return quick(panel(np.random.default_rng(0).poisson(3, (10, 150))), "dense", **KEYS)


@pytest.mark.parametrize("age", [21, 60, 140])
def test_a_rise_a_fall_and_an_end_are_followed_once_they_are_weeks_old(count_model, age):
    random, changes = np.random.default_rng(1), [(3, 60), (60, 3), (30, 0)]
    history = panel([np.r_[random.poisson(old, 200), random.poisson(new, age)] for old, new in changes])
    rise, fall, end = means(count_model, history)
    assert 50 < rise < 72 and 2 < fall < 4.5 and end < 0.1


def test_an_item_that_stopped_selling_stays_near_zero_on_both_sides_of_the_lookback(count_model):
    sold = np.random.default_rng(1).poisson(0.5, 200)
    stopped = [np.r_[sold, 1, np.zeros(days)] for days in (120, 127, 128, 135, 170, 250)]
    assert 7 * means(count_model, panel([*stopped, np.r_[np.zeros(230), 1, np.zeros(134)]])).max() < 0.5


def test_large_series_do_not_lift_the_rate_of_a_small_one():
    rates = np.array([0.1, 0.1, 0.1, 900, 900])[:, None]
    history = panel(np.random.default_rng(0).poisson(rates, (5, 150)))
    model = quick(history, "gru", "head=negbin", steps=2, outcome="count", **KEYS)
    assert means(model, history)[:3].max() < 0.4


def test_an_amount_that_has_ended_is_forecast_near_zero():
    amounts = 1000 * np.random.default_rng(0).lognormal(0, 0.4, (3, 150))
    model = quick(panel(amounts), "prior", steps=0, members=1, **KEYS)
    assert means(model, panel([np.r_[amounts[0], np.zeros(days)] for days in (30, 126, 140)])).max() < 10


def test_the_score_with_a_future_column_is_the_same_at_any_level():
    random = np.random.default_rng(0)
    heat = random.normal(size=(4, 200))
    y, scores = 2 * heat + random.normal(size=heat.shape), []
    for level in (0, 1e7):
        keys = KEYS | {"future": ["heat"], "test": 0.2}
        scores.append(quick(panel(level + y, heat=heat), "prior", steps=15, members=1, **keys).metrics["test/crps"])
    assert scores[1] == pytest.approx(scores[0], rel=0.05) and scores[1] < 0.7  # the truth's own is 0.56


@pytest.fixture(scope="module")
def price_model():
    """Sales near 100, at a price that varies by a cent and has no effect that could be learned."""
    random = np.random.default_rng(0)
    history = panel(random.normal(100, 5, (2, 150)), price=random.choice([9.99, 10.0], (2, 150)))
    return quick(history, "dense", future=["price"], **KEYS)


def priced(targets, price_ahead=10.0):
    prices = np.random.default_rng(2).choice([9.99, 10.0], (len(targets), len(targets[0]) + 7))
    prices[:, -7:] = price_ahead
    return panel([np.r_[y, np.full(7, np.nan)] for y in targets], price=prices)


def test_a_price_far_beyond_its_range_has_little_effect_and_widens_the_interval(price_model):
    sales = np.random.default_rng(1).normal(100, 5, (20, 150))
    usual, cut = (price_model.predict(priced(sales, price)) for price in (10.0, 9.0))
    assert (cut["q0.5"] - usual["q0.5"]).abs().max() < 5
    assert ((cut["q0.95"] - cut["q0.05"]) > 2 * (usual["q0.95"] - usual["q0.05"])).all()


def falling(to):
    return np.linspace(100, to, 150) + np.random.default_rng(1).normal(0, 0.2, 150)


def test_a_series_that_was_never_negative_is_not_forecast_so_but_one_that_was_is(price_model):
    lowest, middle = price_model.distribution(priced([falling(1), falling(-20)])).quantile([0.001, 0.5]).T
    assert lowest[:7].min() == 0 and middle[7:].max() < -15


@pytest.mark.slow
def test_a_saved_and_an_exported_model_keep_these_safeguards(price_model, tmp_path):
    history = priced([falling(1), falling(-20), falling(90) * np.where(np.arange(150) < 120, 1, 0.1)], 9.0)
    price_model.save(tmp_path / "model")
    assert ogive.load(tmp_path / "model").predict(history).equals(price_model.predict(history))
    assert_exported_alike(price_model, history, tmp_path)
