"""The prior, alone and beside `dense`, on series with a known truth. None comes from the prior's own generator."""

import json
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from scipy import stats
from support.small_models import SERIES_KEYS, quick, series, series_model

import ogive
from ogive.nn.prior import WEIGHTS, tuning

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
KEYS = {"target": "y", "time": "t", "series": "id", "test": 0}
TENTHS = np.arange(1, 10) / 10


def panel(values, step="1mo", **columns):
    """From [series, steps]."""
    count, steps = values.shape
    stamps = pl.datetime_range(datetime(1900, 1, 1), datetime(2200, 1, 1), step, eager=True)[:steps]
    own = {name: column.ravel() for name, column in {"y": values, **columns}.items()}
    return pl.DataFrame({"id": np.arange(count).repeat(steps), "t": pl.concat([stamps] * count), **own}).fill_nan(None)


def pinball(truth, quantiles):
    error = truth.reshape(-1, 1) - quantiles
    return np.maximum(TENTHS * error, (TENTHS - 1) * error).mean()


def covered(forecast, truth):
    return ((forecast["q0.05"].to_numpy() <= truth.ravel()) & (truth.ravel() <= forecast["q0.95"].to_numpy())).mean()


@pytest.mark.parametrize(("persistence", "swing"), [(0.0, 0), (0.6, 4), (1.0, 0), (1.0, 6)])
def test_untrained_it_is_near_the_best_forecast_of_a_seasonal_autoregression(persistence, swing):
    random, values = np.random.default_rng(0), np.zeros((300, 126))
    for step in range(1, 126):
        values[:, step] = persistence * values[:, step - 1] + random.normal(size=300)
    fixed = 200 + swing * np.tile(random.normal(size=(300, 12)), 11)[:, :126]
    history = panel((values + fixed)[:, :120])
    model = ogive.fit(history, "prior", horizon=6, **KEYS)
    assert model.metrics["train/steps"] == 0

    means = fixed[:, 120:] + values[:, 119:120] * persistence ** np.arange(1, 7)
    deviations = np.broadcast_to(np.cumsum(persistence ** (2 * np.arange(6.0))) ** 0.5, means.shape)
    best = stats.norm(means.reshape(-1, 1), deviations.reshape(-1, 1)).ppf(TENTHS)
    truth = (values + fixed)[:, 120:]
    assert pinball(truth, model.distribution(history).quantile(TENTHS)) < 1.2 * pinball(truth, best)
    assert 0.85 < covered(model.predict(history), truth) < 0.96


@pytest.mark.parametrize("name", ["prior", "dense"])
def test_a_part_that_sold_once_stays_near_zero_however_long_ago(name):
    random = np.random.default_rng(0)
    values = random.poisson(random.gamma(1, 1, (71, 1)), (71, 101)).astype(float)
    model = quick(panel(values), name, steps=200 * (name == "dense"), horizon=3, **KEYS)
    dead = np.where(np.arange(101) < np.arange(71)[:, None], np.nan, 10.0 * np.eye(71, 101))  # 30 to 100 zeros follow
    assert model.predict(panel(dead))["mean"].max() < 0.5


@pytest.mark.parametrize("name", ["prior", "dense"])
def test_a_level_that_has_just_moved_is_followed_or_covered(name):
    values = 100 + np.random.default_rng(0).normal(size=(40, 156)) + 20 * (np.arange(156) >= 145)
    model = quick(panel(values[:, :140], "1d"), name, steps=200 * (name == "dense"), horizon=6, **KEYS)
    assert covered(model.predict(panel(values[:, :150], "1d")), values[:, 150:]) > 0.85


def test_ten_years_are_enough_for_a_forecast_that_covers():
    random = np.random.default_rng(0)
    values = 100 + (random.normal(1, 2, (400, 1)) + random.normal(0, 3, (400, 16))).cumsum(1)
    with pytest.warns(ogive.OgiveWarning, match="too little history to train model=dense"):
        model = ogive.fit(panel(values[:1, :10], "1y"), "dense", target="y", time="t", series="id", horizon=6)
    assert 0.8 < covered(model.predict(panel(values[:, :10], "1y")), values[:, 10:]) < 0.95


@pytest.mark.parametrize("points", [1, 2, 3, 5])
def test_any_history_gets_a_forecast_about_its_level(points):
    history = pl.DataFrame({"y": [50.5, 47.0, 52.0, 49.0, 51.0][:points]})
    forecast = ogive.fit(history, "prior", target="y", horizon=40).predict(history)
    assert forecast.height == 40
    assert forecast["q0.05"][0] < 49 < 51.5 < forecast["q0.95"][0] < 500


def test_promotions_that_multiply_sales_are_forecast_without_bias():
    random, shape = np.random.default_rng(0), (60, 124)
    price, offer = np.exp(random.normal(0, 0.15, shape)), random.random(shape) < 0.2
    mean = np.exp(random.normal(4, 1, (60, 1))) * price**-2 * (1 + offer)
    sales = mean * np.exp(random.normal(-0.005, 0.1, shape))
    frame = panel(np.where(np.arange(124) < 120, sales, np.nan), "1w", price=price, offer=offer.astype(float))
    overrides = ["optim.steps=400", "model.members=4", "trainer=cpu"]
    model = ogive.fit(frame.drop_nulls(), "dense", horizon=4, future=["price", "offer"], overrides=overrides, **KEYS)
    ratios = model.predict(frame)["mean"].to_numpy().reshape(60, 4) / mean[:, 120:]
    assert ratios[offer[:, 120:]].mean() == pytest.approx(1, abs=0.04)
    assert np.abs(np.log(ratios)).mean() < 0.04  # beside noise of 0.1


def test_a_cycle_too_long_to_use_unasked_is_named_with_a_key_that_works():
    minutes = np.arange(0, 8 * 10_080 + 5 * 1440, 5)  # from a Monday, to the end of a Friday
    level = 50 - 10 * (minutes // 1440 % 7 >= 5) + np.random.default_rng(0).normal(size=len(minutes))
    frame = pl.DataFrame({"t": np.datetime64("2024-01-01", "us") + minutes.astype("timedelta64[m]"), "y": level})
    keys = {"target": "y", "time": "t", "horizon": 96, "test": 0}
    with pytest.warns(ogive.OgiveWarning, match=r"data\.seasons=\[288,2016\]"):
        ogive.fit(frame, "prior", **keys)
    forecast = quick(frame, "dense", steps=160, seasons=[288, 2016], **keys).predict(frame)
    assert forecast["q0.5"].mean() == pytest.approx(40, abs=1.5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ogive.fit(frame.with_columns(y=np.random.default_rng(0).normal(size=len(minutes))), "prior", **keys)
    assert not any("seasons" in str(each.message) for each in caught)


def test_fine_tuning_learns_what_no_prior_could_know():
    days = [date(2020, 1, 1) + timedelta(day) for day in range(400)]
    random = np.random.default_rng(0)
    signal = random.normal(size=401)  # tomorrow's value is known today, in a past covariate
    frame = pl.DataFrame({"t": days, "hint": signal[1:], "y": 10 + signal[:-1] + 0.2 * random.normal(size=400)})
    untrained, tuned = (
        quick(frame, "prior", "optim.lr=0.002", steps=steps, members=1, time="t", lookback=32, test=0.25).metrics
        for steps in (0, 200)
    )
    assert tuned["test/crps"] < 0.7 * untrained["test/crps"]


@pytest.mark.parametrize("name", ["prior", "dense"])
def test_a_saved_model_keeps_its_own_copy_of_the_weights(name, tmp_path, monkeypatch):
    model = quick(series(), name, steps=20 * (name == "dense"), **SERIES_KEYS)
    model.save(tmp_path / "model")
    later = {key: torch.randn_like(value) for key, value in safetensors.torch.load_file(WEIGHTS).items()}
    safetensors.torch.save_file(later, tmp_path / "later")
    monkeypatch.setattr(tuning, "WEIGHTS", tmp_path / "later")
    assert ogive.load(tmp_path / "model").predict(series(ahead=3)).equals(model.predict(series(ahead=3)))


def test_the_prior_is_mixed_in_by_default_for_dense_and_carried_on_by_init(tmp_path):
    def share(model):
        model.save(tmp_path / "last")
        components = json.loads((tmp_path / "last" / "model.json").read_text())["components"]
        return sum(component["weight"] for component in components if component["kind"] == "prior")

    assert 0 < share(series_model()) < 1
    assert share(quick(series(), "dense", init=tmp_path / "last", **SERIES_KEYS)) > 0
    assert share(quick(series(), "gru", "prior=true", **SERIES_KEYS)) > 0
    assert share(quick(series(), "dense", "head=point", **SERIES_KEYS)) == 0
    assert share(quick(series(), "dense", "prior=false", **SERIES_KEYS)) == 0
    assert share(quick(series(), "dense", init=tmp_path / "last", **SERIES_KEYS)) == 0


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("dense", "optim.steps=0", "model=dense is not pretrained"),
        ("mlp", "prior=true", "prior=true is for forecasts"),
        ("prior", "data.horizon=0", "needs a data.horizon above 0"),
    ],
)
def test_what_cannot_be_is_refused(name, override, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit(series().select("price", "y"), name, target="y", overrides=[override])


def test_the_weights_are_small():
    assert WEIGHTS.stat().st_size < 4_000_000


@pytest.mark.parametrize("last", [0, 50, 1000])
def test_a_leap_in_the_latest_value_is_named_and_does_not_blow_up_the_calibration(last):
    frame = panel(np.r_[100 + np.random.default_rng(0).normal(size=59), last][None])
    model = ogive.fit(frame, "prior", horizon=6, **KEYS)
    with warnings.catch_warnings(action="error"):
        calm = model.predict(frame.head(59))
    assert (calm["q0.95"] - calm["q0.05"]).max() < 8  # the truth's is 3.3
    with pytest.warns(ogive.OgiveWarning, match="leaps far beyond any earlier change"):
        model.predict(frame)


def test_one_absurd_covariate_and_an_absurd_horizon_are_named():
    frame = series(ahead=3)
    with pytest.warns(ogive.OgiveWarning, match='"price": 1 of 24 rows lie outside'):
        series_model().predict(frame.with_columns(frame["price"].clone().scatter(359, 1e4)))
    with pytest.warns(ogive.OgiveWarning, match="60 steps says little of 600 ahead"):
        ogive.fit(panel(np.arange(60.0)[None]), "prior", horizon=600, **KEYS)


@pytest.mark.parametrize(("center", "share"), [(0.0, 1.0), (-4.3, 0.2)])
def test_an_effect_of_one_size_shrinks_with_a_series_that_has_fallen_far(center, share):
    spec = ogive.Spec(future=ogive.Spec(numeric=1), lookback=4, horizon=2, zero=-5.0, revision=2)
    columns = ogive.nn.Prior(spec).columns
    torch.nn.init.ones_(columns.effects.bias[:1])
    nothing = ogive.Rows(torch.zeros(1, 4, 0), torch.zeros(1, 4, 0, dtype=torch.int64))
    future = ogive.Rows(torch.zeros(1, 6, 1), torch.zeros(1, 6, 0, dtype=torch.int64))
    static = ogive.Rows(*(part[:, 0] for part in nothing))

    def effect(level):
        window = ogive.Windows(None, None, nothing, future, static, None, None, torch.tensor([level]), torch.ones(1))
        return float(columns(window).effects.added.detach().mean())

    assert effect(center) == pytest.approx(share * effect(1.0))
