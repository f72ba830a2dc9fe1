"""The series models from end to end: what they learn, and the faults that forecasters meet."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.slow_cases import slow, slow_except
from support.small_jobs import SERIES_MODELS
from support.small_models import SERIES_KEYS, quick, series, series_model

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
KEYS = {"target": "y", "time": "t", "series": "id", "horizon": 7}
BRIEF = ["model.members=2", "optim.steps=500", "trainer=cpu"]


def panel(values):
    """From {id: targets}, by day, all ending together."""
    days = [date(2024, 12, 31) - timedelta(back) for back in range(max(map(len, values.values())))][::-1]
    return pl.concat(pl.DataFrame({"id": name, "t": days[-len(y) :], "y": y}) for name, y in values.items())


@pytest.mark.parametrize("model", slow_except(SERIES_MODELS, "dense"))
def test_a_weekly_pattern_in_noise_is_forecast_nearly_as_well_as_the_truth_would(model):
    random = np.random.default_rng(0)
    values = {f"s{i}": 50 + np.tile(random.normal(0, 5, 7), 40) + random.normal(size=280) for i in range(48)}
    metrics = ogive.fit(panel(values), model, **KEYS, overrides=BRIEF).metrics
    assert metrics["engine"] == "fused"
    assert metrics["test/crps"] < 1.2 / np.sqrt(np.pi) < metrics["baseline/crps"]  # a unit normal's own is 1/sqrt(pi)
    assert metrics["test/coverage90"] == pytest.approx(0.9, abs=0.06)


@pytest.mark.slow
def test_a_target_equal_to_a_future_covariate_is_learned_with_no_shift():
    random = np.random.default_rng(0)
    frame = panel({name: random.uniform(-2, 2, 1000) for name in "abc"}).with_columns(x="y")  # no rare values
    is_past = pl.col("t") <= date(2024, 12, 24)
    model = ogive.fit(frame.filter(is_past), "dense", **KEYS, future=["x"], test=0, overrides=BRIEF)
    known = frame.with_columns(y=pl.when(is_past).then("y"))
    forecast = model.predict(known.sample(fraction=1, shuffle=True, seed=0))
    np.testing.assert_allclose(forecast["q0.5"], frame.filter(~is_past)["y"], atol=0.2)
    with pytest.warns(ogive.OgiveWarning, match='"c" at 2024-12-31'):
        assert model.predict(known.head(-1)).head(14).equals(forecast.head(14))
    with pytest.raises(ogive.OgiveError, match="needs the future covariates"):
        model.predict(frame.filter(is_past))


@pytest.mark.slow
def test_spikes_constants_short_series_and_any_size_get_sensible_forecasts():
    wave = 10 + np.tile([0, 1, 2, 3, 2, 1, 0], 12) + np.random.default_rng(0).normal(0, 0.1, 84)
    spike = np.where(np.arange(84) == 40, 1e5, 0.0)
    values = {"spike": spike, "flat": np.full(84, 3.0), "small": wave, "large": 1e6 * wave, "short": wave[-5:]}
    forecast = ogive.fit(panel(values), "dense", **KEYS, test=0, overrides=BRIEF).predict(panel(values))
    medians = {name: forecast.filter(id=name)["q0.5"].to_numpy() for name in values}
    assert np.isfinite(forecast.drop("id", "t").to_numpy()).all()
    np.testing.assert_allclose(medians["flat"], 3, rtol=0.02)
    np.testing.assert_allclose([medians["small"], medians["large"] / 1e6], [wave[:7]] * 2, atol=0.6)
    np.testing.assert_allclose(medians["short"], 11.5, atol=4)
    assert np.abs(medians["spike"]).max() < 2e3


def test_shuffled_rows_give_the_same_model_and_a_new_series_changes_no_other():
    frame, later = series(), series(ahead=3)
    first, second = (
        quick(rows, "gru", **SERIES_KEYS) for rows in (frame, frame.sample(fraction=1, shuffle=True, seed=0))
    )
    forecast = first.predict(later)
    assert second.predict(later).equals(forecast)
    more = first.predict(pl.concat([later, later.filter(shop="s1").with_columns(shop=pl.lit("new"))]))
    np.testing.assert_allclose(more.filter(pl.col("shop") != "new")["mean"], forecast["mean"], rtol=1e-5)
    np.testing.assert_allclose(more.filter(shop="new")["mean"], forecast.filter(shop="s1")["mean"], rtol=1e-5)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(origin=st.integers(20, 78), noise=st.floats(-1e6, 1e6))
def test_nothing_after_the_origin_changes_a_forecast_but_future_covariates(origin, noise):
    model, frame = series_model(), series()
    is_later = pl.col("when") > date(2021, 1, 1) + timedelta(origin)
    known = frame.with_columns(y=pl.when(~is_later).then("y"))
    changed = known.with_columns(
        visits=pl.when(is_later).then(noise).otherwise("visits"), sky=pl.when(is_later).then(None).otherwise("sky")
    )
    assert model.predict(changed).equals(model.predict(known))
    assert not model.predict(known.with_columns(pl.col("price") + is_later)).equals(model.predict(known))


@pytest.mark.parametrize("model", ["dense", slow("gru"), slow("tcn")])  # lstm differs from gru in its cell alone
def test_a_label_at_every_step_is_learned_from_the_steps_up_to_it(model):
    inputs = np.random.default_rng(0).normal(size=(12, 300))
    labels = inputs + np.vstack([np.zeros(300), inputs[:-1]])
    fitted = ogive.fit(inputs, model, layout="wide", horizon=0, labels=labels, overrides=[*BRIEF, "engine=fused"])
    assert fitted.metrics["test/rmse"] < 0.2 < 0.8 < fitted.metrics["baseline/rmse"]
    whole, cut = (fitted.predict(inputs[:steps, :3])["mean"] for steps in (12, 6))
    np.testing.assert_allclose(whole[:18], cut, atol=1e-5)


def test_dates_take_their_hour_from_another_column(tmp_path):
    hours = np.arange(24 * 14)
    days = [f"{day + 5:02}/03/2024" for day in hours // 24]
    pl.DataFrame({"Date": days, "Hour": hours % 24, "y": np.sin(hours)}).write_csv(path := tmp_path / "hourly.csv")
    with pytest.raises(ogive.OgiveError, match=r"data\.hour"):
        quick(path, "dense", time="Date")
    quick(path, "dense", time="Date", hour="Hour", horizon=2, steps=2).save(tmp_path / "model")
    stamps = ogive.load(tmp_path / "model").predict(path)["Date"]
    assert stamps.dt.strftime("%F %H").to_list() == ["2024-03-19 00", "2024-03-19 01"]
