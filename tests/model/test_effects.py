"""Each input's effect, and scores by bins of a number."""

import json

import numpy as np
import polars as pl
import pytest
from support.small_models import quick, series, series_model, table, table_model

import ogive
from ogive.cli import main

ROWS = table(200, seed=3)


@pytest.mark.parametrize("column", ["x", "group", "when", "gappy"])
def test_an_effect_is_the_average_prediction_with_that_value(column):
    effects = table_model().effects(ROWS, column)
    assert effects.columns == [column, "mean"] and effects[column].is_sorted() and 4 <= effects.height <= 25
    for value, mean in effects.gather_every(3).rows():
        expected = table_model().predict(ROWS.with_columns(pl.lit(value).alias(column)))["mean"].mean()
        assert mean == pytest.approx(expected, abs=1e-5)


def test_effects_names_what_it_cannot_do():
    with pytest.raises(ogive.OgiveError, match='Did you mean "group"'):
        table_model().effects(ROWS, "groups")
    with pytest.raises(ogive.OgiveError, match="for tables"):
        series_model().effects(series(), "price")


def test_a_number_with_many_values_is_binned():
    scores = table_model().evaluate(ROWS, by="x")
    in_order = ROWS.hstack(table_model().predict(ROWS)).sort("x")
    assert scores["rows"].to_list() == [20] * 10
    assert scores["x"][0] == f"{in_order['x'][0]:.5g} to {in_order['x'][19]:.5g}"
    np.testing.assert_allclose(scores["observed"], in_order["y"].to_numpy().reshape(10, 20).mean(1))
    np.testing.assert_allclose(scores["predicted"], in_order["mean"].to_numpy().reshape(10, 20).mean(1))
    assert table_model().evaluate(ROWS, by="gappy")["gappy"][-1] is None


def test_codes_are_not_binned():
    frame = ROWS.with_columns(shop=pl.int_range(200) % 50)
    assert quick(frame, "linear", categorical=["shop"]).evaluate(frame, by="shop")["shop"].to_list() == list(range(50))


def test_the_report_draws_effects_and_has_the_validation_score_of_the_metrics(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table(3000).write_csv("rows.csv")
    keys = ["data.path=rows.csv", "data.target=y", "data.test=0", "engine=plain", "optim.steps=30", "model.members=3"]
    assert main(["train", "model=bernstein", "model.hidden=[8]", *keys, "out=run"]) == 0
    page, metrics = (tmp_path / "run/report.html").read_text(), json.loads((tmp_path / "run/metrics.json").read_text())
    assert 'aria-label="Effect of x"' in page and 'aria-label="Effect of group"' in page
    assert f"error (CRPS) is {ogive.drawing.number(metrics['val/crps'])}," in page
    assert main(["effects", "run=run", "input=rows.csv", "column=group", "output=effects.csv"]) == 0
    assert pl.read_csv("effects.csv")["group"].to_list() == list("abcd")
