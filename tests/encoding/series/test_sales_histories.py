"""Histories as shops keep them: slow items, days out of stock, items that end, and rows only for days with a sale."""

import datetime as dt
import warnings

import numpy as np
import polars as pl
import pytest
from support.small_models import quick

import ogive
from ogive import runtime

pytestmark = pytest.mark.filterwarnings("error::ogive.OgiveWarning")
KEYS = {"target": "y", "time": "t", "series": "id", "horizon": 7}
when, item_id, sold = pl.col("t"), pl.col("id"), pl.col("y")


def day(number):
    return dt.date(2023, 1, 2) + dt.timedelta(number)


def daily(y, **columns):
    """A long table from arrays [series, days]."""
    count, days = y.shape
    cells = {name: values.ravel() for name, values in ({"y": y} | columns).items()}
    return pl.DataFrame({"id": np.arange(count).repeat(days), "t": [day(n) for n in range(days)] * count} | cells)


def poisson(rate, count=4, days=200, seed=0):
    return np.random.default_rng(seed).poisson(rate, (count, days))


def pretrained(frame, **keys):
    with warnings.catch_warnings(action="ignore"):
        return ogive.fit(frame, "prior", **KEYS | keys)


def ones(share, count=1, days=365):
    return 1 * (np.random.default_rng(0).random((count, days)) < share)


@pytest.mark.parametrize(
    ("y", "keys", "outcome"),
    [
        (ones(0.05), {}, "count"),
        (ones(0.03, count=10), {}, "count"),
        (ones(0.5), {}, "binary"),
        (ones(0.2, count=10), {}, "binary"),  # some 80 twos are missing
        (1 * (np.arange(365)[None] % 7 == 0), {}, "binary"),
        (1 * (np.arange(365)[None] % 100 < 10), {}, "binary"),
        (ones(0.05) == 1, {}, "binary"),
        (np.where(ones(0.05), "yes", "no"), {}, "binary"),
        (ones(0.05), {"outcome": "binary"}, "binary"),
    ],
)
def test_zeros_and_ones_are_counts_if_they_could_be(y, keys, outcome):
    assert pretrained(daily(y), **keys).metrics["outcome"] == outcome


def test_a_later_two_gets_a_forecast():
    def with_two(frame):
        return frame.with_columns(y=pl.when(when == day(360)).then(2).otherwise(sold))

    slow, frequent = daily(ones(0.08)), daily(ones(0.5))
    assert 0.03 < pretrained(slow).predict(with_two(slow))["mean"].mean() < 0.25
    model = pretrained(frequent)
    with pytest.warns(ogive.OgiveWarning, match=r"holds 2, which is taken as 1.*data\.outcome=count"):
        forecast = model.predict(with_two(frequent))
    assert forecast.equals(model.predict(with_two(frequent).with_columns(sold.clip(0, 1))))


def out_of_stock(left, seed=0):
    """The demand is Poisson(40). On one day in twenty, and on the last five, only `left` can be sold."""
    demand = poisson(40, seed=seed)
    is_out = np.random.default_rng(seed).random(demand.shape) < 0.05
    is_out[:, -5:] = True
    return daily(np.where(is_out, left, demand), out=is_out)


@pytest.mark.parametrize("left", [0, 6])
def test_days_out_of_stock_do_not_lower_the_forecast(left):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = ogive.fit(out_of_stock(left), "prior", censored="out", **KEYS)
    assert not [each for each in caught if "no value" in str(each.message)]
    assert model.metrics["outcome"] == "count"
    fresh = out_of_stock(left, seed=1)
    forecast = model.predict(fresh)
    assert forecast["t"].min() == day(200)
    np.testing.assert_allclose(forecast["mean"].to_numpy().reshape(4, 7).sum(1), 280, rtol=0.08)
    assert model.predict(fresh, origin=day(199)).equals(forecast)
    with pytest.warns(ogive.OgiveWarning, match='no column "out"'):
        model.predict(fresh.filter(when < day(190)).drop("out"))


def test_a_shelf_that_sells_out_on_good_days_is_still_read():
    demand = poisson(40)
    frame = daily(demand.clip(max=42), out=demand >= 42)
    model = pretrained(frame, censored="out")
    assert model.encode(frame)["observed"].mean() > 0.99


@pytest.mark.slow
def test_training_learns_the_demand_behind_a_varying_stock():
    demand, stock = poisson(40, 8, 300), np.random.default_rng(1).integers(10, 60, (8, 300))
    frame = daily(np.minimum(demand, stock), out=demand >= stock)  # sales average 31
    model = quick(frame, "dense", "prior=false", "optim.lr=0.01", steps=150, censored="out", lookback=42, **KEYS)
    assert model.predict(frame)["mean"].mean() == pytest.approx(40, rel=0.04)


def test_a_series_that_ended_is_named_or_left_out():
    frame = daily(poisson(50, days=300)).filter((item_id != 2) | (when < day(200)))
    with pytest.warns(ogive.OgiveWarning, match=r'last 100 steps up to the origin for series "2",.*data\.ended=8'):
        pretrained(frame).predict(frame, origin=day(299))
    model = pretrained(frame, ended=8)
    expected = model.predict(frame.filter(item_id != 2))
    assert model.predict(frame, origin=day(299)).equals(expected)
    assert model.predict(frame).equals(expected)
    assert model.predict(frame, origin=day(206))["id"].n_unique() == 4
    with warnings.catch_warnings(action="ignore"):  # of how little was held out
        assert model.predict(frame, total=True, by=[])["mean"][0] == pytest.approx(3 * 7 * 50, rel=0.05)
    with pytest.raises(ogive.OgiveError, match=r"data\.ended=8"):
        model.predict(frame, origin=day(320))


@pytest.mark.parametrize("silent_days", [21, 49, 250])  # within the test stretch, before it, and beyond the lookback
def test_an_item_asked_for_alone_needs_an_origin_to_be_filled(silent_days):
    sales = daily(poisson(2.5, days=400)).filter(sold > 0, (item_id != 1) | (when < day(400 - silent_days)))
    model, item = pretrained(sales, fill=0), sales.filter(id=1)
    with pytest.warns(ogive.OgiveWarning, match=rf"made at {item['t'].max()}.*ran to {day(399)}\. Give origin="):
        model.predict(item)
    alone, in_panel = model.predict(item, origin=day(399)), model.predict(sales).filter(id=1)
    np.testing.assert_allclose(alone["mean"], in_panel["mean"], rtol=1e-3)


def test_a_past_column_that_is_filled_in_ahead_is_named():
    offer = ones(0.2, 4, 200)
    known = daily(poisson(50) + 50 * offer, offer=offer).with_columns(size=item_id * 1.5)
    model = pretrained(known.filter(when < day(193)))
    planned = known.with_columns(pl.when(when < day(193)).then(sold))
    for origin in (None, day(192)):
        with pytest.warns(ogive.OgiveWarning, match=r"values of \W?offer\W?, which.*data\.future"):
            model.predict(planned, origin=origin)
    model.predict(known, origin=day(192))  # a history that goes on is no plan
    model.predict(planned.with_columns(pl.when(when < day(193)).then("offer")))


def test_a_time_with_an_offset_is_refused_beside_times_with_none():
    hours = pl.datetime_range(dt.datetime(2024, 3, 10), dt.datetime(2024, 3, 22), "1h", eager=True)
    frame = pl.DataFrame({"id": 0, "t": hours, "y": poisson(9, 1, len(hours))[0]})
    model = pretrained(frame)
    for origin in ("2024-03-20 10:00+09:00", dt.datetime(2024, 3, 20, 10, tzinfo=dt.UTC)):
        with pytest.raises(ogive.OgiveError, match='offset, but the times of "t" have none'):
            model.predict(frame, origin=origin)
    with pytest.raises(ogive.OgiveError, match=r"data\.until.*have none"):
        pretrained(frame, until="2024-03-20 10:00+09:00")
    zoned = frame.with_columns(when.dt.replace_time_zone("UTC"))
    assert pretrained(zoned).predict(zoned, origin="2024-03-20 10:00+09:00")["t"][0].hour == 2


@pytest.mark.parametrize("keeps_some_noes", [False, True])
@pytest.mark.parametrize(("no", "yes"), [("no", "yes"), ("not sold", "sold"), (False, True)])
def test_fill_speaks_a_yes_no_targets_words(no, yes, keeps_some_noes):
    is_yes = ones(0.1, 3, 120) == 1
    is_yes[:, [0, -1]] = True
    full = daily(np.where(is_yes, yes, no))
    rows = full.filter((sold == yes) | ((when == day(50)) & keeps_some_noes))
    model = pretrained(rows, fill=0)
    assert model.metrics["outcome"] == "binary"
    assert model.predict(rows).equals(pretrained(full).predict(full))
    assert model.predict(full.filter(sold == yes)).equals(model.predict(rows))
    with pytest.raises(ogive.OgiveError, match=r"data\.fill must be 0 or 1"):
        pretrained(rows, fill=2)


def test_filled_steps_are_not_censored():
    demand = poisson(1.5)
    demand[:, [0, -1]] = 1
    full = daily(demand.clip(max=3), out=demand >= 3)
    rows = full.filter(sold > 0)
    model, expected = pretrained(rows, fill=0, censored="out"), pretrained(full, censored="out")
    assert model.predict(rows).equals(expected.predict(full))
    assert model.evaluate(rows) == expected.evaluate(full)


@pytest.mark.slow
def test_an_export_reads_the_flags_and_leaves_out_what_ended(tmp_path):
    frame = out_of_stock(6).filter((item_id != 2) | (when < day(150)))
    model = quick(frame, "dense", "prior=false", steps=4, members=1, censored="out", ended=14, lookback=28, **KEYS)
    model.export(tmp_path / "sales.onnx")
    served = runtime.load(tmp_path / "sales.onnx").predict(frame)
    assert served["id"].unique().to_list() == [0, 1, 3]
    np.testing.assert_allclose(served["mean"], model.predict(frame)["mean"], rtol=1e-3)
    assert served["mean"].mean() == pytest.approx(40, rel=0.15)
