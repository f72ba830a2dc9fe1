"""Forecasts that lack something: a `future` covariate, or the whole history."""

import json

import numpy as np
import polars as pl
import pytest
from support.small_models import quick

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
KEYS = {"target": "y", "time": "t", "series": "id", "horizon": 4, "test": 0}
T = pl.col("t")


def loads(count, seed):
    """y = 50 + 5 heat + 20 [on offer] + noise. The heat has a cycle of 6, and a level of its own in each series."""
    random, (series, t) = np.random.default_rng(seed), np.indices((count, 154)).reshape(2, -1)
    heat = 2 * (series % 3) + 3 * np.sin(t * np.pi / 3) + random.normal(size=len(t))
    offer = random.random(len(t)) < 0.3
    y = 50 + 5 * heat + 20 * offer + 0.5 * random.normal(size=len(t))
    return pl.DataFrame({"id": series, "t": t, "heat": heat, "offer": np.where(offer, "half", "none"), "y": y})


@pytest.fixture(scope="module")
def load_model():
    keys = KEYS | {"future": ["heat", "offer"], "seasons": [6], "lookback": 30}
    return quick(loads(12, 0), "dense", "optim.lr=0.03", steps=150, **keys)


def blanked(frame, **where):
    return frame.with_columns(pl.when(~rows).then(name).alias(name) for name, rows in where.items())


def coverage(forecast, truth):
    return ((forecast["q0.05"] <= truth) & (truth <= forecast["q0.95"])).mean()


def width(forecast):
    return (forecast["q0.95"] - forecast["q0.05"]).mean()


@pytest.mark.parametrize(("column", "most"), [("heat", 24), ("offer", 32)])  # the truth's own widths are 16.5 and 21
def test_a_blank_ahead_widens_the_forecast_about_the_right_middle(load_model, column, most):
    frame = loads(90, 1)
    truth = frame.filter(T >= 150)["y"]
    with pytest.warns(ogive.OgiveWarning, match=f'"{column}" was never blank'):
        forecast = load_model.predict(blanked(frame, y=T >= 150, **{column: T >= 150}))
    assert 0.85 < coverage(forecast, truth) < 0.99
    assert 15 < width(forecast) < most
    assert abs((forecast["mean"] - truth).mean()) < 1.5


def test_a_step_with_no_row_is_a_row_of_blanks(load_model):
    frame = blanked(loads(3, 1), y=T >= 150)
    expected = load_model.predict(blanked(frame, heat=T == 152, offer=T == 152))
    assert load_model.predict(frame.filter(T != 152)).equals(expected)


def test_blanks_in_the_history_leave_the_forecast_near_the_truth_and_other_series_alone(load_model):
    frame = loads(30, 1)
    known, truth = blanked(frame, y=T >= 150), frame.filter(T >= 150)["y"]
    forecast = load_model.predict(blanked(known, heat=T.is_between(138, 149) & (pl.col("id") > 0)))
    assert (forecast["q0.5"] - truth).abs().mean() < 2.5
    assert coverage(forecast, truth) > 0.85
    np.testing.assert_allclose(forecast.head(4), load_model.predict(known).head(4), rtol=1e-5)


def shops(outcome, count, seed):
    """The level follows `kind` and `size`, and luck; `colour` is irrelevant. Even steps are busier."""
    random, (series, t) = np.random.default_rng(seed), np.indices((count, 44)).reshape(2, -1)
    kind, size, colour = random.integers(0, 3, count), random.normal(size=count), random.integers(0, 5, count)
    signal = (kind - 1 + 0.5 * size)[series] + 0.3 * (-1) ** t
    level = signal + random.normal(0, 0.4, count)[series]
    y = {
        "real": 10 * level + random.normal(0, 2, len(t)),
        "positive": 100 * np.exp(level + random.normal(0, 0.2, len(t))),
        "count": random.poisson(2 * np.exp(level)),
        "binary": 1 * (random.logistic(size=len(t)) < level),
    }[outcome]
    static = {"kind": np.array(list("abc"))[kind], "size": size, "colour": np.array(list("vwxyz"))[colour]}
    columns = {"id": 1000 * seed + series, "t": t, "y": y, "signal": signal}
    return pl.DataFrame(columns | {name: values[series] for name, values in static.items()})


def shop_model(outcome, count=150):
    keys = KEYS | {"static": ["kind", "size", "colour"], "drop": ["signal"], "seasons": [2], "outcome": outcome}
    return quick(shops(outcome, count, 0).filter(T < 40), "dense", steps=1, members=1, val=0, **keys)


@pytest.mark.parametrize("outcome", ["real", "positive", "count", "binary"])
def test_a_series_with_no_history_follows_its_static_columns(outcome, tmp_path):
    shop_model(outcome).save(tmp_path)
    assert (tmp_path / "model.json").stat().st_size < 25_000
    new = shops(outcome, 400, 1).filter(T >= 40)
    with pytest.warns(ogive.OgiveWarning, match='no value of "y" for series "1000".*wide'):
        forecast = ogive.load(tmp_path).predict(new.drop("y"))
    assert forecast["id", "t"].equals(new["id", "t"])
    signal = new["signal"].to_numpy()
    means = {"real": 10 * signal, "positive": 110.5 * np.exp(signal), "count": 2.17 * np.exp(signal)}
    mean = means.get(outcome, 1 / (1 + np.exp(-0.97 * signal)))
    assert np.abs(forecast["mean"].to_numpy() - mean).mean() < 0.2 * mean.std()
    if outcome != "binary":
        assert 0.85 < coverage(forecast, new["y"]) < (0.99 if outcome == "count" else 0.96)  # whole numbers tie


@pytest.fixture(scope="module")
def real_model():
    return shop_model("real")


@pytest.mark.parametrize("kind", ["unheard of", None])
def test_an_unknown_static_value_makes_it_wider(real_model, kind):
    new = shops("real", 400, 1).filter(T >= 40)
    forecast = real_model.predict(new.drop("y").with_columns(kind=pl.lit(kind, pl.String)))
    assert 0.85 < coverage(forecast, new["y"]) < 0.97


@pytest.mark.parametrize(
    ("rows", "beside", "alone"),
    [((30, 34), 30, 30), ((0, 44), 36, 40), ((0, 1), 36, 0), ((38, 44), 38, 40), ((41, 42), 41, 41)],
)
def test_it_is_forecast_for_its_own_rows_or_with_the_others(real_model, rows, beside, alone):
    others = shops("real", 3, 1).filter(T < 36, pl.col("id") != 1001)
    new = blanked(shops("real", 3, 1).filter(T.is_between(*rows, closed="left"), id=1001), y=T >= 0)
    together = real_model.predict(pl.concat([others, new]))
    assert together["id"].is_sorted()
    assert together.filter(pl.col("id") != 1001).equals(real_model.predict(others))
    assert together.filter(id=1001)["t"].to_list() == list(range(beside, beside + 4))
    assert real_model.predict(new)["t"].to_list() == list(range(alone, alone + 4))


def test_its_forecast_grows_with_its_exposure():
    frame = shops("count", 40, 0).select("id", "t", "y", e=1.0)
    model = quick(frame, "dense", steps=1, members=1, val=0, **KEYS, exposure="e", seasons=[1])
    means = model.predict(pl.DataFrame({"id": 99, "t": [44, 45, 46, 47], "e": [1.0, 2, 3, 4]}))["mean"]
    np.testing.assert_allclose(means, frame["y"].mean() * np.arange(1, 5), rtol=0.3)


def test_without_peers_or_with_a_forgotten_target_there_is_no_forecast(real_model, tmp_path):
    frame = shops("real", 2, 1)
    with pytest.raises(ogive.OgiveError, match='"y"'):
        real_model.predict(frame.drop("y"))
    with pytest.raises(ogive.OgiveError, match="Include the history"):
        shop_model("real", count=5).predict(blanked(frame, y=T >= 0))
    real_model.save(tmp_path)
    saved = json.loads((tmp_path / "model.json").read_bytes())
    saved["encoding"]["peers"]["effects"].pop()
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(ogive.OgiveError, match="damaged"):
        ogive.load(tmp_path)
    del saved["encoding"]["peers"]
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.warns(ogive.OgiveWarning, match='no forecast for series "1001"'):
        assert len(ogive.load(tmp_path).predict(blanked(frame, y=pl.col("id") == 1001))) == 4
