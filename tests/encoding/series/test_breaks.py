"""A lasting change of level is found and undone. Chance, cycles, trends and passing changes are left alone."""

import datetime
import json

import numpy as np
import polars as pl
import pytest
from support.small_models import quick

from ogive.encoding import Breaks

WINDOWS, STEPS = 200, np.arange(128)
WEEK = 1 + 0.3 * np.sin(STEPS * 2 * np.pi / 7)


def restated(values, seasons=(7,), known=None, settled=14):
    known = np.empty((*values.shape, 0)) if known is None else known
    return Breaks(settled).restated(values.astype(float), np.ones(values.shape, bool), known, seasons, False)


def counts(mean):
    return np.random.default_rng(0).poisson(mean * WEEK, (WINDOWS, len(STEPS)))


@pytest.mark.parametrize(("old", "new"), [(3, 60), (60, 3), (20, 0), (0, 5), (0.02, 5)])
def test_the_history_before_a_break_is_brought_to_the_level_since(old, new):
    values = counts(np.where(STEPS < 100, old, new))
    places, calm = restated(values)
    assert len(places) > 0.95 * WINDOWS
    np.testing.assert_array_equal(calm[:, 107:], values[places, 107:])
    np.testing.assert_allclose(calm[:, :98].mean(1), new, rtol=0.5)


def test_a_signed_series_is_shifted_and_keeps_its_noise():
    values = np.random.default_rng(0).normal(size=(WINDOWS, 128)) - 8 * (STEPS >= 100)
    places, calm = restated(values)
    assert len(places) == WINDOWS
    assert calm[:, :100].mean() == pytest.approx(-8, abs=0.1) and calm[:, :100].std() == pytest.approx(1, abs=0.1)


NO_BREAKS = {
    "steady": lambda: counts(3),
    "sparse": lambda: counts(0.1),
    "a trend": lambda: counts(10 + STEPS),
    "growth": lambda: counts(10 * 1.06 ** (STEPS - 90).clip(0)),
    "a week old": lambda: counts(np.where(STEPS < 121, 20, 100)),
    "over": lambda: counts(np.where((STEPS < 90) | (STEPS > 119), 20, 100)),
}


@pytest.mark.parametrize("name", NO_BREAKS)
def test_what_is_no_lasting_break_is_left_alone(name):
    assert len(restated(NO_BREAKS[name]())[0]) <= 0.02 * WINDOWS


def test_a_random_walk_seldom_seems_to_break():
    assert len(restated(np.random.default_rng(0).normal(size=(WINDOWS, 128)).cumsum(1))[0]) < 0.1 * WINDOWS


def test_a_season_that_comes_every_year_is_no_break():
    values = np.random.default_rng(0).poisson(np.where(np.arange(156) % 52 >= 44, 100, 20), (WINDOWS, 156))
    assert len(restated(values, (52,), settled=4)[0]) <= 0.02 * WINDOWS
    values[:, :104] = np.random.default_rng(1).poisson(20, (WINDOWS, 104))
    assert len(restated(values, (52,), settled=4)[0]) == WINDOWS


def test_a_break_that_came_with_a_known_covariate_is_left_to_it():
    values, unrelated = counts(np.where(STEPS < 100, 20, 60)), np.random.default_rng(1).normal(size=(WINDOWS, 128, 1))
    offer = np.broadcast_to(1.0 * (STEPS[:, None] >= 100), unrelated.shape)
    assert not len(restated(values, known=offer)[0])
    assert len(restated(values, known=unrelated)[0]) == WINDOWS


@pytest.mark.parametrize(("step", "settled"), [("1h", 336), ("1d", 14), ("1w", 4), ("1mo", 4)])
def test_a_change_settles_in_two_weeks_or_four_steps(step, settled, tmp_path):
    times = pl.datetime_range(datetime.datetime(2020, 1, 1), datetime.datetime(2024, 1, 1), step, eager=True)[:40]
    frame = pl.DataFrame({"time": times, "y": np.random.default_rng(0).normal(size=40)})
    quick(frame, "gru", steps=1, members=1, time="time", test=0, val=0).save(tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["encoding"]["breaks"] == {"settled": settled}


def test_a_fall_is_found_in_a_series_that_swings_smoothly():
    noise = np.exp(0.05 * np.random.default_rng(0).normal(size=(WINDOWS, len(STEPS))))
    usual = np.exp(0.4 * np.sin(STEPS * 2 * np.pi / 52)) * noise
    assert len(restated(usual * np.where(STEPS < 118, 1, 0.07), seasons=(), settled=4)[0]) == WINDOWS
    assert not len(restated(usual, seasons=(), settled=4)[0])
