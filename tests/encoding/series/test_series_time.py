"""Frequencies, with pandas' calendar as the reference, and the faults of a time column."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.examples import gathered

from ogive import SeriesDataModule
from ogive.core.errors import OgiveError

pytestmark = pytest.mark.filterwarnings("ignore::ogive.core.errors.OgiveWarning")


def module(times, **keys):
    frame = pl.DataFrame({"t": times, "y": np.random.default_rng(0).normal(size=len(times))})
    return SeriesDataModule(frame, **{"target": "y", "time": "t", "test": 0, "val": 0} | keys), frame


def next_times(times, horizon):
    data, frame = module(times, horizon=horizon)
    return data, data.prepared.codec.to_predict(data.prepared.codec.read(frame)).keys["t"]


@pytest.mark.parametrize(
    ("frequency", "zone", "seasons"),
    [
        ("15min", None, (96,)),
        ("h", "Europe/Berlin", (24, 168)),
        ("D", "America/New_York", (7,)),
        ("B", None, (5,)),
        ("W-WED", None, (52,)),
        ("2W", None, (26,)),
        ("MS", None, (12,)),
        ("ME", "Australia/Melbourne", (12,)),
        ("BME", None, (12,)),
        ("BMS", None, (12,)),
        ("QS", None, (4,)),
        ("QE", None, ()),
        ("YE", None, ()),
    ],
)
def test_future_stamps_follow_the_calendar(frequency, zone, seasons):
    count = 400 if seasons else 7
    stamps = pl.Series(pd.date_range("2021-03-12", periods=count + 5, freq=frequency, tz=zone))
    data, ahead = next_times(stamps[:count].filter(np.arange(count) != 3), 5)
    assert ahead.dtype == stamps.dtype
    assert ahead.to_list() == stamps[count:].to_list()
    assert data.spec.seasons == seasons
    assert data.prepared.history.observed.tolist()[1:6] == [True, True, True, False, True]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([date(2023, month, 30 - 2 * (month == 2)) for month in range(1, 13)], [date(2024, 1, 30), date(2024, 2, 29)]),
        ([2001, 2003, 2005, 2009], [2011, 2013]),
    ],
)
def test_dates_and_numbers_go_on(times, expected):
    assert next_times(times, 2)[1].to_list() == expected


def test_hourly_data_is_regular_over_both_clock_changes_only_with_its_zone():
    stamps = pl.Series(pd.date_range("2021-03-01", "2021-11-30", freq="h", tz="Europe/Berlin"))
    assert module(stamps)[0].prepared.history.observed[1:].all()
    with pytest.raises(OgiveError, match=r"2021-10-31 02:00:00 twice.*daylight saving"):
        module(stamps.dt.replace_time_zone(None))


def test_steps_on_the_wall_clock_stay_there():
    stamps = pl.Series(pd.date_range("2021-03-20", periods=60, freq="6h")).dt.replace_time_zone("Europe/Berlin")
    assert next_times(stamps[:56], 4)[1].to_list() == stamps[56:].to_list()


def test_a_gap_is_masked_and_reported():
    with pytest.warns(UserWarning, match="4 of 10 steps have no value.*at 4"):
        data, frame = module([1, 2, 3, 8, 9, 10], lookback=10)
    examples = data.prepared.codec.to_predict(data.prepared.codec.read(frame))
    assert gathered(data, examples).inputs.observed.tolist() == [[1, 1, 1, 0, 0, 0, 0, 1, 1, 1]]


HOURS = [datetime(2024, 1, day, hour) for day in (1, 2, 3) for hour in range(24)]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 3, 3, 4], r"at 3 twice: row 3 and row 4.*data\.series"),
        ([*HOURS, datetime(9024, 1, 1)], "longest gap.*9024"),
        ([1, None, 3], "row 2 has no value"),
    ],
)
def test_times_that_fit_no_grid_are_refused(times, message):
    with pytest.raises(OgiveError, match=message):
        module(times)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([*HOURS, datetime(2024, 1, 2, 5, 30)], "hourly, so .* left out: row 73 has 2024-01-02 05:30"),
        ([date(2000 + n // 12, 1 + n % 12, 1 + 2 * (n == 9)) for n in range(40)], "nearest step.* row 10"),
    ],
)
def test_a_row_that_is_off_the_grid_is_named(times, message):
    with pytest.warns(UserWarning, match=message):
        assert module(times)[0].prepared.history.observed[1:].all()


@pytest.mark.parametrize("seasons", [(), (7,), (12,), (24, 168), (50,)])
def test_cycles_of_undated_series_are_found(seasons):
    rng, steps = np.random.default_rng(0), np.arange(3000)
    values = 0.03 * rng.normal(size=3000).cumsum() + 0.2 * rng.normal(size=3000)
    for season in seasons:
        values += np.sin(2 * np.pi * steps / season) if season < 100 else rng.normal(size=season)[steps % season] / 4
    assert SeriesDataModule(pl.DataFrame({"y": values}), target="y").spec.seasons == seasons
