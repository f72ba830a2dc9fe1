"""A typing error is masked and named, and real extremes are not."""

import warnings

import numpy as np
import polars as pl
import pytest
from support.small_models import quick

import ogive
from ogive.encoding.series import wild

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
KEYS = {"target": "y", "time": "t", "series": "id", "horizon": 4}
WAVE = 50 + 10 * np.sin(np.arange(120) * np.pi / 3) + np.random.default_rng(0).normal(size=120)


def wild_places(values):
    return sorted(wild.find(np.ravel(values) * 1.0, np.indices(np.atleast_2d(values).shape)[0].ravel())[0])


def frame_of(values):
    return pl.DataFrame({"id": "a", "t": np.arange(len(values)), "y": values})


def changed(at, factor):
    values = WAVE.copy()
    values[at] *= factor
    return values


@pytest.mark.parametrize("factor", [100, 1000, -1000])
@pytest.mark.parametrize("at", [[0], [5], [23], [24], [80], [119], [30, 70]])
def test_a_typing_error_is_found_anywhere_and_in_its_own_series_alone(at, factor):
    assert wild_places([1e6 * WAVE, changed(at, factor), WAVE / 1e6]) == [120 + place for place in at]


def test_real_extremes_are_kept():
    random, shape = np.random.default_rng(0), (50, 300)
    real = {
        "one sale": np.r_[np.zeros(60), 10, np.zeros(9)],
        "a large order": np.r_[np.tile([1, 0, 1], 30), 40, 1],
        "heavy tails": random.lognormal(0, 1.5, shape),
        "growth": 1.5 ** np.arange(60),
        "price spikes": random.normal(40, 5, shape) * np.where(random.random(shape) < 0.01, 15, 1),
        "sunshine": np.sin(np.arange(300) * np.pi / 12 - 2).clip(0) * random.random(shape),
    }
    assert [name for name, values in real.items() if wild_places(values)] == []


def test_what_comes_later_does_not_decide_what_is_masked():
    values = changed([40, 70, 71, 100], 1000)
    assert all(wild_places(values[:stop]) == [at for at in (40, 70) if at < stop] for stop in range(24, 120))


@pytest.fixture(scope="module")
def model():
    return quick(frame_of(WAVE), "dense", **KEYS, test=0, seasons=[6], members=1)


@pytest.mark.parametrize("at", [80, 119])
def test_a_forecast_is_about_the_clean_one_and_the_value_is_named(model, at, tmp_path):
    model.save(tmp_path)
    values, clean = changed(at, 1000), model.predict(frame_of(WAVE))
    with pytest.warns(
        ogive.OgiveWarning, match=rf'{int(values[at])}\.\d+ in series "a" at {at} \(row {at + 1}.*wild=keep'
    ):
        forecast = ogive.load(tmp_path).predict(frame_of(values))
    np.testing.assert_allclose(forecast.drop("id"), clean.drop("id"), atol=2)
    assert forecast["t"].to_list() == [120, 121, 122, 123]


def test_a_lasting_jump_is_seen_whole_with_no_warning(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ogive.OgiveWarning)
        assert model.encode(frame_of(changed([118, 119], 1000)))["observed"][:, -120:].all()


def test_training_is_as_if_the_value_were_blank_but_it_is_scored():
    with pytest.warns(ogive.OgiveWarning, match='series "a" at 30.*series "a" at 70'):
        typed = ogive.SeriesDataModule(frame_of(changed([30, 70], 1000)[:75]), **KEYS, outcome="auto", wild="mask")
    blank = ogive.SeriesDataModule(frame_of(changed([30, 70], np.nan)[:75]), **KEYS, outcome="auto", wild="mask")
    assert typed.prepared.fingerprint() == blank.prepared.fingerprint()
    assert typed.spec.outcome == "real"
    assert typed.prepared.test.truth.max() == 1000 * WAVE[70]


@pytest.mark.slow
def test_the_key_keeps_the_value():
    frame = frame_of(changed(118, 1000))
    assert (
        quick(frame, "dense", **KEYS, steps=1, members=1, wild="keep").encode(frame)["target"].max() == 1000 * WAVE[118]
    )
    with pytest.raises(ogive.OgiveError, match="is for series"):
        ogive.TableDataModule(frame, target="y", wild="mask")


def test_one_event_in_a_tiny_exposure_is_no_error():
    frame = frame_of(WAVE.round()).with_columns(e=pl.when(pl.col("t") == 80).then(1e-4).otherwise(1.0))
    assert not ogive.SeriesDataModule(frame, **KEYS, exposure="e", wild="mask").prepared.history.masked
