"""Calendars as people keep them. The references are pandas' offsets and plain enumeration."""

import datetime as dt
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ogive
import ogive.files
from ogive import SeriesDataModule

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


def rows_of(times, **more):
    columns = times if isinstance(times, dict) else {"t": times}
    frame = pl.DataFrame(columns | more)
    return frame.with_columns(y=np.random.default_rng(0).normal(size=frame.height))


def prepared(frame, **keys):
    return SeriesDataModule(frame, **{"target": "y", "time": "t", "test": 0, "val": 0, "horizon": 3} | keys).prepared


def ahead(frame, **keys):
    codec = prepared(frame, **keys).codec
    return codec.to_predict(codec.read(frame)).keys


def calendar(frame, **keys):
    return prepared(frame, **keys).codec.roles()["t"].removeprefix("time, ")


def open_hours(unit, days, first, last, weeks, start="2023-02-20"):
    every = pd.date_range(start, periods=weeks * 7 * pd.Timedelta("1D") // pd.Timedelta(unit), freq=unit)
    return every[every.day_of_week.isin(days) & (every.hour >= first) & (every.hour <= last)]


def four_four_five(count):
    return pd.DatetimeIndex(pd.Timestamp("2021-01-30") + pd.to_timedelta(np.resize([4, 5, 4], count).cumsum() * 7, "D"))


CALENDARS = {
    "hourly, 10:00 to 16:00, Monday to Friday": (open_hours("1h", range(5), 10, 16, 12), (7, 35)),
    "every 15 minutes, 08:00 to 19:45": (open_hours("15min", range(7), 8, 19, 3), (48, 336)),
    "hourly, Sunday to Thursday": (open_hours("1h", [6, 0, 1, 2, 3], 0, 23, 8), (24, 120)),
    "daily, Monday to Saturday": (open_hours("1D", range(6), 0, 0, 30), (6,)),
    "daily, Monday, Wednesday, Friday": (open_hours("1D", [0, 2, 4], 0, 0, 40), (3,)),
    "business days, Monday to Friday": (pd.bdate_range("2022-01-05", periods=200), (5,)),
    "in steps of 4, 4, 5 weeks, in turn": (four_four_five(60), (3, 12)),
    "monthly, on the 1st and 16th day": (pd.date_range("2019-01-01", periods=90, freq="SMS-16"), (2, 24)),
    "monthly, on the 15th and last day": (pd.date_range("2019-01-01", periods=90, freq="SME"), (2, 24)),
    "monthly, on the 15th day": (pd.date_range("2015-01-01", periods=70, freq="MS") + pd.Timedelta("14D"), (12,)),
    "monthly, on the 3rd Friday": (pd.date_range("2015-01-01", periods=70, freq="WOM-3FRI"), (12,)),
    "monthly, on the last Thursday": (pd.date_range("2015-01-01", periods=70, freq="LWOM-THU"), (12,)),
    "quarterly, on the last business day": (pd.date_range("2005-01-01", periods=60, freq="BQE"), (4,)),
    "monthly, on the 1st day, September to June": (
        pd.DatetimeIndex([t for t in pd.date_range("2012-01-01", periods=99, freq="MS") if t.month not in (7, 8)]),
        (10,),
    ),
    "every 4 weeks": (pd.date_range("2019-01-01", periods=60, freq="28D"), (13,)),
    "every 7 minutes": (pd.date_range("2019-01-01", periods=200, freq="7min"), ()),
}


@pytest.mark.parametrize("words", CALENDARS)
def test_a_calendar_is_named_and_goes_on(words):
    stamps, seasons = CALENDARS[words]
    frame = rows_of(pl.Series(stamps[:-9]))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(no value|calendar|taken as)")
        codec = prepared(frame, horizon=9).codec
        assert codec.to_predict(codec.read(frame)).keys["t"].to_list() == list(stamps[-9:])
    assert sorted(codec.roles()["t"]) == sorted(f"time, {words}")  # a pattern's steps may be listed from any of them
    assert codec.spec.seasons == seasons


@st.composite
def calendars(draw):
    if draw(st.booleans()):
        unit = draw(st.sampled_from(["10min", "30min", "1h", "2h", "1D"]))
        days = draw(st.sampled_from([range(5), range(6), range(7), range(1, 7), [6, 0, 1, 2, 3], [0, 1, 3, 4]]))
        hours = (0, 23) if unit == "1D" else draw(st.sampled_from([(10, 16), (6, 21), (4, 12)]))
        return open_hours(unit, days, *hours, 40 if unit == "1D" else 12), pd.Timedelta(unit)
    offset = draw(
        st.sampled_from(["1s", "5min", "D", "W-WED", "2W", "MS", "ME", "BME", "BMS", "SMS", "QS", "WOM-2TUE"])
    )
    stamps = pd.date_range("2003-03-01" if offset[0].isalpha() else "2023-03-01", periods=150, freq=offset)
    return stamps, min((stamps[1:] - stamps[:-1]).min(), pd.Timedelta("1D"))


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    calendars(),
    st.sampled_from([None, "Europe/Berlin", "America/New_York", "Asia/Kolkata"]),
    st.sampled_from([0, 0.003, 0.05]),
    st.sampled_from([0, 0.05, 0.2]),
    st.sampled_from([None, "%Y-%m-%d %H:%M:%S.%f", "%d.%m.%Y %H:%M:%S.%f", "%b %d, %Y %I:%M:%S.%f %p"]),
    st.integers(0, 99),
)
def test_the_forecast_has_the_stamps_that_were_cut_off(drawn, zone, jitter, missing, spelling, seed):
    (stamps, unit), random = drawn, np.random.default_rng(seed)
    stamps = stamps[: len(stamps) - seed % 20].tz_localize(zone)
    is_kept = random.random(len(stamps) - 8) >= missing
    is_kept[-1] = True
    past = stamps[:-8][is_kept]
    past = (past + unit * jitter * random.uniform(-1, 1, len(past))).as_unit("us")
    written = past.strftime(spelling + "%z" * bool(zone)).to_list() if spelling else past
    assert ahead(rows_of(pl.Series(written)), horizon=8)["t"].to_list() == list(stamps[-8:])


def test_a_stray_saturday_is_named_and_the_advice_keeps_it():
    frame = rows_of([*pd.bdate_range("2024-01-01", "2024-03-29").date, dt.date(2024, 2, 3)])
    with pytest.warns(ogive.OgiveWarning, match="business days.*row 66 has 2024-02-03.*data.frequency=1d"):
        assert ahead(frame)["t"][0] == dt.date(2024, 4, 1)
    assert ahead(frame, frequency="1d")["t"][0] == dt.date(2024, 3, 30)


def test_a_slot_that_is_often_missing_is_a_gap():
    days = pd.date_range("2023-01-02", periods=7 * 40 - 1)
    assert calendar(rows_of(pl.Series(days[(days.day_of_week != 6) | (np.arange(len(days)) // 7 % 5 == 0)]))) == "daily"


def test_two_readings_are_both_given_with_keys_that_work():
    days = pd.date_range("2024-01-01", "2024-01-20")
    frame = rows_of(pl.Series(days[days.day_of_week != 6]))
    with pytest.warns(ogive.OgiveWarning, match="could also be") as told:
        prepared(frame)
    keys = re.findall(r'"(1d[^"]*)"', " ".join(str(each.message) for each in told))
    assert {ahead(frame, frequency=key)["t"][0].day for key in keys} == {21, 22}


def test_stated_opening_hours():
    frame = rows_of(pl.Series(open_hours("1h", range(5), 10, 16, 1)))
    assert ahead(frame, frequency="1h Mon-Fri 10:00-16:00")["t"][0] == dt.datetime(2023, 2, 27, 10)


def test_month_ends_that_holidays_moved_are_monthly_and_keep_their_dates():
    ends = pd.date_range("2015-01-01", periods=63, freq="BME")
    moved = pd.DatetimeIndex([t - pd.offsets.BDay() if t.month in (5, 12) else t for t in ends[:60]])
    data = prepared(frame := rows_of(pl.Series(moved)), test=0.2)
    assert ahead(frame)["t"].to_list() == list(ends[60:])
    assert data.test.keys["t"].to_list() == list(moved[48:])


def test_each_monthly_series_keeps_its_day():
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    times = [*(months + pd.Timedelta("4D")), *(months + pd.Timedelta("19D")), *(months + pd.offsets.MonthEnd())]
    forecast = ahead(rows_of(times, id=np.arange(3).repeat(30)), series="id")["t"]
    assert forecast.dt.day().to_list() == [5, 5, 5, 20, 20, 20, 31, 31, 30]
    assert forecast.dt.month().to_list() == [7, 8, 9] * 3


def test_a_clock_that_drifts_leaves_no_gaps():
    micros = (np.random.default_rng(0).uniform(1.001e6, 1.006e6, 2000)).cumsum().astype(np.int64)
    data = prepared(rows_of(pl.Series(micros).cast(pl.Datetime("us"))))
    assert data.history.observed[1:].all() and data.codec.frequency.stride == 10**6


def texts(start, count, freq, form, zone=None):
    return pd.date_range(start, periods=count, freq=freq, tz=zone).strftime(form).to_list()


WEEKS = [int(text) for text in texts("2020-01-06", 104, "7D", "%G%V")]
SPELLINGS = {
    "fractions": (np.arange(50) * 0.1, {}, 5.0),
    "years with fractions": ((2000 + np.arange(60) / 12).round(3), {}, 2005.0),
    "durations": (pl.Series([dt.timedelta(milliseconds=500 * n) for n in range(50)]), {}, dt.timedelta(seconds=25)),
    "an offset": (texts("2024-01-04", 42, "B", "%Y-%m-%d %H:%M:%S+09:00"), {}, "2024-03-04 00:00:00+09:00"),
    "New York": (
        texts("2024-01-01", 307, "D", "%Y-%m-%d %H:%M:%S%z", "America/New_York"),
        {},
        "2024-11-03 00:00:00-04:00",
    ),
    "Berlin": (texts("2020-01-01", 39, "MS", "%Y-%m-%dT%H:%M:%S%z", "Europe/Berlin"), {}, "2023-04-01 00:00:00+02:00"),
    "two-digit years": (texts("1949-01-01", 300, "MS", "%d-%b-%y"), {}, "1974-01-01"),
    "all before 1969": (texts("1949-01-01", 144, "MS", "%d-%b-%y"), {}, "1961-01-01"),
    "weeks": (WEEKS, {}, 202201),
    "year and quarter": (
        [y * 10 + q for y in range(2015, 2024) for q in range(1, 5)],
        {"date_format": "%Y%q"},
        "2024-01-01",
    ),
    "the same, untold": ([y * 10 + q for y in range(2015, 2024) for q in range(1, 5)], {}, 20241),
    "six digits": ([int(t) for t in texts("2024-01-01", 31, "D", "%y%m%d")], {"date_format": "%y%m%d"}, "2024-02-01"),
    "year and day": ([int(t) for t in texts("2024-01-01", 31, "D", "%Y%j")], {"date_format": "%Y%j"}, "2024-02-01"),
    "quarters first": ([f"{q}-{y}" for y in range(2000, 2009) for q in range(1, 5)], {}, "2009-01-01"),
    "intervals": (
        [
            f"{a} - {b}"
            for a, b in zip(*(texts(f"2021-01-13 0{h}:00", 48, "h", "%d.%m.%Y %H:%M") for h in (0, 1)), strict=True)
        ],
        {},
        "2021-01-15 00:00:00",
    ),
}


@pytest.mark.parametrize("through_a_file", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("name", SPELLINGS)
def test_times_go_on_as_they_are_written(name, through_a_file, tmp_path):
    times, keys, expected = SPELLINGS[name]
    source = rows_of(times)
    if through_a_file:
        ogive.files.write(source, source := tmp_path / ("rows.parquet" if name == "durations" else "rows.csv"))
    forecast = ahead(source, **keys)["t"][0]
    assert (str(forecast) if isinstance(expected, str) else forecast) == expected


def test_a_date_format_that_does_not_fit_is_an_error():
    with pytest.raises(ogive.OgiveError, match="date_format=%Y-%m does not fit"):
        prepared(rows_of(np.arange(50)), date_format="%Y-%m")


@pytest.mark.parametrize(
    ("freq", "parts", "expected"),
    [
        ("MS", {"year": "%Y", "month": "%m"}, (2025, 1)),
        ("MS", {"Jahr": "%Y", "Monat": "%B"}, (2025, 1)),
        ("W-MON", {"YEAR": "%G", "WEEK": "%V"}, (2025, 2)),
        ("D", {"y4": "%Y", "mo": "%m", "dy": "%d"}, (2025, 1, 1)),
        ("h", {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}, (2024, 12, 31, 1)),
    ],
)
def test_time_in_parts_comes_back_in_parts(freq, parts, expected):
    stamps = pd.date_range(end="2024-12-31", periods=120, freq=freq)
    forecast = ahead(rows_of({name: stamps.strftime(form).to_list() for name, form in parts.items()}), time=list(parts))
    assert forecast.columns == list(parts) and forecast.row(0) == expected


def test_events_are_refused_and_the_advice_works():
    seconds = np.unique(np.random.default_rng(0).integers(0, 20 * 86_400, 900))
    frame = rows_of(pl.Series(seconds * 10**6).cast(pl.Datetime("us")), id=["a"] * len(seconds))
    with pytest.raises(ogive.OgiveError, match="irregular") as told:
        prepared(frame, series="id")
    advice = re.search(r"frame\.sort.*\)\)", str(told.value))[0]
    hourly = eval(advice, {"frame": frame, "pl": pl, "TIME": "t", "SERIES": "id", "TARGET": "y"})
    assert prepared(hourly, series="id", fill=0).history.observed[1:].all()


def test_a_word_among_the_times_and_then_the_advice():
    frame = rows_of([*texts("2024-01-01", 40, "D", "%Y-%m-%d"), "pending"])
    with pytest.raises(ogive.OgiveError, match=r'data.na_values=\["pending"\]'):
        prepared(frame)
    assert ahead(frame, na_values=["pending"])["t"][0] == dt.date(2024, 2, 10)
    assert ogive.TableDataModule(frame, target="y", time="t", na_values=["pending"]).spec.examples == 32


def test_a_weekly_history_for_a_daily_model_is_pointed_out():
    frame = rows_of(pl.Series(pd.date_range("2024-01-01", periods=200)))
    codec = prepared(frame).codec
    with pytest.warns(ogive.OgiveWarning, match="daily, but the rows .* 7 steps apart"):
        codec.to_predict(codec.read(frame.gather_every(7)))


def test_opening_hours_stay_as_written_when_the_offset_changes_after_training():
    stamps = open_hours("1h", range(5), 10, 16, 11, "2024-01-01").tz_localize("America/New_York")
    frame = rows_of(stamps.strftime("%Y-%m-%d %H:%M%z").to_list())
    codec = prepared(frame[:200]).codec
    assert codec.to_predict(codec.read(frame[:-3])).keys["t"].to_list() == list(stamps[-3:])


def test_empty_rows_in_closed_hours_open_nothing():
    hours = pd.date_range("2024-01-01", periods=24 * 7 * 6, freq="h")
    is_open = (hours.day_of_week < 5) & (hours.hour >= 10) & (hours.hour <= 16) & (hours < "2024-02-03")
    frame = rows_of(pl.Series(hours), x=np.sin(np.arange(len(hours)))).with_columns(
        pl.when(pl.Series(is_open)).then("y")
    )
    with warnings.catch_warnings(action="error"):
        assert ahead(frame, future="x")["t"][0] == dt.datetime(2024, 2, 5, 10)


@pytest.mark.parametrize("seed", range(8))
def test_scattered_days_are_daily(seed):
    random, days = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=204)
    assert calendar(
        rows_of(pl.Series(days[np.sort(random.choice(70, 8, replace=False))])), fill=0, horizon=1
    ).startswith(("daily", "business"))
    assert calendar(rows_of(pl.Series(days[(days.day_of_week < 6) | (random.random(204) < 0.2)]))).startswith("daily")


def test_a_holiday_that_many_series_share_closes_nothing():
    days = pd.date_range("2024-01-01", periods=40).drop(pd.to_datetime(["2024-01-03", "2024-01-10"]))
    frame = rows_of(pl.Series(days.append([days] * 49)), id=np.arange(50).repeat(len(days)))
    assert calendar(frame, series="id") == "daily"


def test_series_that_are_each_sparse_show_their_closed_day_together():
    days = open_hours("1D", range(6), 0, 0, 6)
    frame = rows_of(pl.Series(days.append([days] * 49)), id=np.arange(50).repeat(len(days)))
    assert calendar(frame.sample(fraction=0.2, seed=0), series="id", horizon=1) == "daily, Monday to Saturday"


def test_a_fiscal_calendar_with_a_53rd_week_is_monthly():
    weeks = np.resize([4, 4, 5], 120)
    weeks[[35, 107]] += 1
    stamps = pd.Timestamp("2010-01-02") + pd.to_timedelta(weeks.cumsum() * 7, "D")
    assert calendar(rows_of(pl.Series(stamps))).startswith("monthly")


def test_events_to_the_second_get_no_opening_hours():
    seconds = np.unique(np.random.default_rng(0).exponential(3600, 290).cumsum().astype(np.int64))
    with pytest.raises(ogive.OgiveError, match="irregular"):
        prepared(rows_of(pl.Series(seconds * 10**6).cast(pl.Datetime("us"))))


def test_thirteen_periods_are_not_taken_for_weeks():
    frame = rows_of({"year": np.arange(2019, 2023).repeat(13), "period": np.tile(np.arange(1, 14), 4)})
    with pytest.raises(ogive.OgiveError, match="a quarter, month or ISO week"):
        prepared(frame, time=["year", "period"])


def test_a_fiscal_calendar_with_a_53rd_week_gets_the_weekday_that_goes_on():
    weeks = np.resize([4, 4, 5], 80)
    weeks[35] += 1
    stamps = pl.Series(pd.Timestamp("2015-09-23") + pd.to_timedelta(weeks.cumsum() * 7, "D"))
    assert ahead(rows_of(stamps[:70]), horizon=10)["t"].to_list() == stamps[70:].to_list()
