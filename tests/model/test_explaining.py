import datetime
import xml.etree.ElementTree as ET

import numpy as np
import polars as pl
import pytest
from support.small_models import quick, series, series_model, table, table_model

import ogive


def test_the_terms_of_an_additive_truth_are_recovered():
    rows, training = table(100, seed=1), table()
    parts, bonus = table_model().explain(rows), 2.0 * rows["group"].is_in(["a", "b"]).to_numpy()
    usual_bonus = 2.0 * training["group"].is_in(["a", "b"]).mean()
    assert parts.columns[0] == "base" and set(parts.columns[1:]) == set(rows.columns) - {"y"}
    np.testing.assert_allclose(parts.sum_horizontal(), table_model().predict(rows)["mean"], atol=1e-9)
    np.testing.assert_allclose(parts["x"], 3 * (rows["x"] - training["x"].mean()), atol=0.35)
    np.testing.assert_allclose(parts["group"], bonus - usual_bonus, atol=0.25)
    assert parts["colour"].abs().max() < 0.1
    np.testing.assert_allclose(table_model().explain(rows[7:8]).row(0), parts.row(7), atol=1e-4)


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
def test_parts_add_up_for_a_blank_that_training_never_saw():
    rows = table(20).with_columns(x=pl.lit(None, pl.Float64))
    parts = table_model().explain(rows)
    np.testing.assert_allclose(parts.sum_horizontal(), table_model().predict(rows)["mean"], atol=1e-9)
    assert parts["x"].abs().max() < 0.2


def test_a_forecast_is_parted_into_level_cycle_and_covariate():
    random, days = np.random.default_rng(0), np.arange(307)
    week, price = 6 * np.sin(2 * np.pi * days / 7), random.normal(size=(3, 307))
    y = np.array([[20], [40], [60]]) + week + 4 * price + 0.3 * random.normal(size=price.shape)
    dates = [datetime.date(2021, 1, 1) + datetime.timedelta(int(day)) for day in days]
    rows = pl.DataFrame({"id": np.arange(3).repeat(307), "t": dates * 3, "price": price.ravel(), "y": y.ravel()})
    keys = {"time": "t", "series": "id", "horizon": 7, "future": "price", "until": str(dates[299])}
    model = quick(rows, "prior", steps=0, members=1, **keys)
    parts = model.explain(rows, origin=dates[299])
    assert parts.columns == ["id", "t", "history", "calendar", "price"]
    np.testing.assert_allclose(parts[:, 2:].sum_horizontal(), model.predict(rows, origin=dates[299])["mean"])
    truths = {
        "history": np.repeat([20, 40, 60], 7),
        "calendar": np.tile(week[300:], 3),
        "price": 4 * price[:, 300:].ravel(),
    }
    for name, truth in truths.items():
        assert np.abs(parts[name] - truth).mean() < 0.8, name


def test_every_kind_of_covariate_has_a_part():
    parts = series_model().explain(series(ahead=3))
    assert set(parts.columns) == {*series().columns, "history", "calendar"} - {"y"}


def texts(plot):
    return [node.text for node in ET.fromstring(plot._repr_svg_()).iter("{http://www.w3.org/2000/svg}text")]


def test_a_plot_of_many_series_says_that_it_draws_a_few(tmp_path):
    rows = pl.concat([series(ahead=3).with_columns(pl.col("shop") + f"<b>{copy}") for copy in range(3)])
    plot = series_model().plot(rows)
    assert any("6 of 12 series" in text for text in texts(plot))
    assert "s1<b>2" in texts(series_model().plot(rows, series="s1<b>2"))
    assert {"a", "b"} <= set(texts(series_model().plot(rows, by="town", origin="2021-03-01")))
    plot.save(tmp_path / "plot.svg")
    assert (tmp_path / "plot.svg").read_text("utf-8") == plot._repr_svg_()
    with pytest.raises(ogive.OgiveError, match=r"\.svg or \.html"):
        plot.save(tmp_path / "plot.png")
    with pytest.raises(ogive.OgiveError, match="no forecast for a series"):
        series_model().plot(rows, series=["nobody"])


def test_a_table_is_drawn_with_or_without_its_outcomes():
    assert "observed" in texts(table_model().plot(table()))
    assert any("no outcomes" in text for text in texts(table_model().plot(table().drop("y"))))


def test_one_nameless_series_and_the_sum_of_all_are_drawn():
    one = series().filter(shop="s1").select("when", "y")
    assert "y" in texts(quick(one, "prior", steps=0, members=1, time="when", horizon=3).plot(one))
    assert "all series" in texts(series_model().plot(series(ahead=3), by=[]))
