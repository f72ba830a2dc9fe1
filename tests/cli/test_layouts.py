"""Series in each layout and as people save them, with absent rows and holidays, through the commands."""

import datetime as dt
import functools
from pathlib import Path

import holidays
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.commands import metrics, train

import ogive
from ogive import files
from ogive.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
DAYS = pd.bdate_range("2024-01-15", periods=60)
VALUES = (np.random.default_rng(0).normal(size=(2, 60)) + 20 + np.arange(60) % 5).round(2)
IDS = ["Köln", "Ulm"]
KEYS = {
    "long": ["data.target=value", "data.time=time", "data.series=series"],
    "parts": ["data.target=value", "data.time=[year,month,day]", "data.series=series"],
    "wide": ["data.layout=wide", "data.time=time"],
    "rows": ["data.layout=rows", "data.series=series"],
}


def laid_out(layout, form):
    times = DAYS.strftime(form)
    if layout == "wide":
        return pd.DataFrame({"time": times} | dict(zip(IDS, VALUES, strict=True)))
    if layout == "rows":
        return pd.DataFrame({"series": IDS} | dict(zip(times, VALUES.T, strict=True)))
    when = {"time": times} if layout == "long" else {part: getattr(DAYS, part) for part in ("year", "month", "day")}
    return pd.concat(
        [pd.DataFrame({"series": name} | when | {"value": row}) for name, row in zip(IDS, VALUES, strict=True)]
    )


def results(layout, name):
    keys = ["model=prior", f"data.path={name}.csv", "data.horizon=3", *KEYS[layout]]
    assert train(*keys, f"out={name}") == 0
    assert main(["predict", f"run={name}", f"input={name}.csv", f"output={name}/next.csv", f"plot={name}/a.svg"]) == 0
    assert main(["backtest", *keys, "start=2024-03-22", f"out={name}_back"]) == 0
    assert metrics(name)["calendar"] == "business days, Monday to Friday"
    forecasts = [pl.read_csv(path)["mean"].to_list() for path in (f"{name}/next.csv", f"{name}_back/predictions.csv")]
    return metrics(name)["test/crps"], forecasts


@functools.cache
def clean():
    laid_out("long", "%Y-%m-%d").to_csv("clean.csv", index=False)
    return results("long", "clean")


GERMAN = ("%d.%m.%Y", "Umsätze\nStand: April\n\n", {"sep": ";", "decimal": ",", "encoding": "cp1252"})
AMERICAN = ("%m/%d/%y", "", {"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n"})


@pytest.mark.parametrize(
    ("layout", "form", "title", "saving"),
    [
        ("rows", *GERMAN),  # only this layout has dates in its header, so it is read in both forms
        pytest.param("rows", *AMERICAN, marks=pytest.mark.slow),
        ("wide", *AMERICAN),
        pytest.param("long", *GERMAN, marks=pytest.mark.slow),
        pytest.param("parts", *AMERICAN, marks=pytest.mark.slow),
    ],
)
def test_any_layout_as_people_save_it_gives_the_clean_result(layout, form, title, saving):
    text = laid_out(layout, form).to_csv(index=False, **{key: x for key, x in saving.items() if key != "encoding"})
    Path("saved.csv").write_bytes((title + text).encode(saving["encoding"]))
    assert results(layout, "saved") == clean()


def items():
    return pl.DataFrame({"item": ["a", "b"], "dept": ["x", "y"]} | {f"d_{n + 1}": VALUES[:, n] for n in range(60)})


def test_a_row_for_each_item():
    forecast = ogive.fit(items(), "prior", layout="rows", series="item", horizon=2).predict(items())
    assert forecast[:, :2].rows() == [("a", 61), ("a", 62), ("b", 61), ("b", 62)]
    assert forecast.columns[:2] == ["item", "time"]


@pytest.mark.parametrize("keys", [{}, {"target": "sales"}, {"target": "sales", "time": "day"}, {"layout": "wide"}])
def test_other_layouts_point_to_rows(keys):
    with pytest.raises(ogive.OgiveError, match=r"data\.layout=rows"):
        ogive.fit(items(), "prior", **keys)


@pytest.mark.parametrize("keys", [{"target": "d_60"}, {"layout": "wide", "drop": ["item", "dept"]}])
def test_other_layouts_that_run_still_point_to_rows(keys):
    with pytest.warns(ogive.OgiveWarning, match=r"data\.layout=rows"):
        ogive.fit(pl.concat([items()] * 10), "prior", **keys)


def test_absent_rows_may_be_zeros_and_fill_gives_the_full_tables_result():
    sold = np.random.default_rng(0).poisson(0.7, (3, 120))
    sold[:, 0], sold[0, -1], sold[1, -9:] = 1, 1, 0
    days = [dt.date(2024, 1, 1) + dt.timedelta(n) for n in range(120)]
    full = pl.DataFrame({"id": np.arange(3).repeat(120), "t": days * 3, "y": sold.ravel()})
    keys, sales = {"target": "y", "time": "t", "series": "id", "horizon": 3}, full.filter(pl.col("y") > 0)
    with pytest.warns(ogive.OgiveWarning, match=r"data\.fill=0"):
        ogive.fit(sales, "prior", **keys)
    model, expected = ogive.fit(sales, "prior", fill=0, **keys), ogive.fit(full, "prior", **keys)
    assert model.predict(sales).equals(expected.predict(full))
    assert model.predict(sales, origin=days[100]).equals(expected.predict(full, origin=days[100]))
    assert model.evaluate(sales, by="id").equals(expected.evaluate(full, by="id"))
    ours, theirs = ogive.backtest(sales, "prior", fill=0, **keys), ogive.backtest(full, "prior", **keys)
    assert ours.predictions.equals(theirs.predictions)


def test_holidays_are_known_ahead_with_no_rows(tmp_path):
    days = pd.date_range("2019-01-01", "2023-06-30")
    is_off = np.array([day in holidays.US(years=day.year) for day in days.date])
    rows = pl.DataFrame({"t": days, "y": 100 - 40 * is_off + np.random.default_rng(0).normal(size=len(days))})
    both = pl.concat([rows.with_columns(id=name) for name in (1, 2)])
    rows = rows.with_columns(id=1)
    ogive.fit(both, "prior", target="y", time="t", series="id", horizon=7, holidays="US", test=0).save(
        tmp_path / "model"
    )
    model = ogive.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(rows)["mean"], [100, 100, 100, 60, 100, 100, 100], atol=8)
    assert model.explain(rows)["holidays"].arg_min() == 3


@pytest.mark.parametrize(
    ("place", "advice"), [("Germny", r"DE \(Germany\)"), ("US-CX", "no region"), ("USX", r"US \(")]
)
def test_an_unknown_place_gets_the_nearest(place, advice):
    with pytest.raises(ogive.OgiveError, match=advice):
        ogive.fit("series.csv", "prior", target="y", time="t", holidays=place)


def test_three_header_rows():
    rows = "".join(f"{day.date()},{a},{b}\n" for day, a, b in zip(DAYS, *VALUES, strict=True))
    Path("prices.csv").write_text("Price,Close,High\nTicker,XYZ,XYZ\nDate,,\n" + rows)
    table = files.read("prices.csv")
    assert (table.columns, table.height) == (["Date", "Close", "High"], 60)


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_statistics_offices_sheet(is_turned):
    months, lands = [f"2023-{month:02}" for month in range(1, 13)], ["Belgium", "Czechia", "Denmark"]
    across, down = (months, lands) if is_turned else (lands, months)
    corner, label = ("TIME", "GEO (Labels)") if is_turned else ("GEO (Labels)", "TIME")
    lines = [
        ["Data extracted on 02/01/2024 from [ESTAT]"],
        ["Dataset:", "Unemployment"],
        ["Last updated:", "01/12/2023"],
        [],
    ]
    lines += [["Time frequency", "", "Monthly"], [], [corner, *across], [label]]
    lines += [[name, ":", *(f"{5 + at / 10}" for at in range(1, len(across)))] for name in down]
    lines += [[], ["Special value"], [":", "not available"], ["Observation flags:"], ["p", "provisional"]]
    Path("sheet.csv").write_text(
        "".join(",".join(line + [""] * (len(across) + 1 - len(line))) + "\n" for line in lines)
    )
    table = files.read("sheet.csv")
    assert (table.columns, table.height) == ([label, *across], len(down))
    assert table.column(across[1]).to_list() == [5.1] * len(down)


@pytest.mark.parametrize("code", ["9999-12-31", "31.12.9999", "12/31/9999"])
def test_a_code_for_no_date_is_pointed_out_and_can_be_listed(code):
    dates = [dt.date(2024, 1, 1 + n) for n in range(19)] + [dt.date(9999, 12, 31)]
    for frame in (pl.DataFrame({"due": dates}), pl.DataFrame({"due": [f"{day:%d %b %Y}" for day in dates]})):
        with pytest.warns(ogive.OgiveWarning, match=r"na_values=\[9999-12-31\]"):
            files.read(frame).column("due")
        assert files.read(frame, files.ReadOptions(na_values=[code])).column("due").null_count() == 1


def test_of_several_runs_of_columns_the_target_is_forecast_and_a_total_is_left_out():
    rows = items().with_columns(**{f"price_{n + 1}": 1000 + n for n in range(60)}, Total=7.5)
    with pytest.raises(ogive.OgiveError, match="several runs of columns"):
        ogive.fit(rows, "prior", layout="rows", series="item")
    with pytest.warns(ogive.OgiveWarning, match="price_1.* are left out"):
        model = ogive.fit(rows.rename({"d_60": "d_60 (p)"}), "prior", layout="rows", series="item", target="d")
    assert model.predict(rows).select("time", pl.col("mean") < 30).rows() == [(61, True)] * 2
