"""What a user of the Python API sees: summaries, progress, and where a warning points."""

import inspect
import sys
import types

import polars as pl
import pytest
from support.shops import KEYS, days_from, shops
from support.small_models import quick, table, table_model

import ogive
from ogive.drawing import number
from ogive.system import console


def test_a_model_shows_its_target_inputs_and_scores_as_text():
    model = quick(table().rename({"x": "<b>x"}), "linear", steps=2)
    summary = model._repr_html_()
    assert "&lt;b&gt;x" in summary and "<b>x" not in summary and "Predicts: y" in summary
    assert number(model.metrics["test/crps"]) in summary and number(model.metrics["baseline/crps"]) in summary


def test_a_backtest_shows_its_alerts():
    with pytest.warns(ogive.OgiveWarning):
        result = table_model().backtest(table(600, seed=1).with_columns(y=pl.col("y") + (pl.col("group") == "c")))
    assert "group c (predicted too low)" in result._repr_html_()


@pytest.mark.parametrize(
    "call",
    [
        lambda: ogive.fit(table().with_columns(same=1), "linear", target="y", overrides=["optim.steps=2"]),
        lambda: table_model().predict(table(5).with_columns(group=pl.lit("new"))),
    ],
)
def test_a_warning_points_at_the_users_line(call):
    table_model()
    with pytest.warns(ogive.OgiveWarning) as caught:
        call()
    ours = {(each.filename, each.lineno) for each in caught if each.category is ogive.OgiveWarning}
    assert ours == {(__file__, call.__code__.co_firstlineno)}


def test_long_work_shows_a_bar_and_then_clears_it(monkeypatch):
    shown = []

    class DisplayHandle:
        def display(self, bundle, raw):
            shown.append(bundle["text/html"])

        update = display

    monkeypatch.setitem(sys.modules, "ipykernel.zmqshell", types.ModuleType("zmqshell"))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(DisplayHandle=DisplayHandle))
    monkeypatch.setattr(console, "_REDRAW_SECONDS", -1)
    with console.progress("Reading <a>.csv", 4) as show:
        show(1)
    assert shown == ['Reading &lt;a&gt;.csv <progress value="1" max="4"></progress> 25%', ""]


def test_fit_names_its_common_keys_and_forecasts_when_given_a_horizon():
    assert {"target", "time", "series", "horizon", "future"} <= inspect.signature(ogive.fit).parameters.keys()
    sales = shops(days_from("2024-01-01", 60), count=2).drop("truth")
    model = ogive.fit(sales, **KEYS, horizon=3, test=0, overrides=["optim.steps=2", "prior=false"])
    assert "dense" in repr(model) and model.predict(sales).height == 6
