import datetime
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.commands import SERIES, callback, metrics, series, table, train

import ogive
from ogive.cli import main
from ogive.scoring import difference

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
KEYS = {"target": "y", "time": "t", "series": "id", "horizon": 3}
BRIEF = ["engine=plain", "optim.steps=4", "model.members=1", "guard=off"]


def test_forecasts_are_those_from_each_origin_and_scores_are_theirs():
    rows = series().with_columns(plan=pl.col("t").sin() + 2)
    result = ogive.backtest(rows, "prior", start=50, every=4, compare="plan", **KEYS)
    made = result.predictions
    assert made.columns == ["id", "t", "origin", "step", "y", "plan", "mean", "q0.05", "q0.5", "q0.95", "percentile"]
    assert made["origin"].unique().to_list() == list(range(50, 77, 4))
    assert (made["t"] == made["origin"] + made["step"]).all()
    model = ogive.fit(rows.drop("plan").filter(pl.col("t") <= 50), "prior", test=0, **KEYS)
    np.testing.assert_allclose(made.filter(origin=62)["mean"], model.predict(rows, origin=62)["mean"], atol=1e-5)
    errors = made.with_columns(ours=(pl.col("q0.5") - pl.col("y")).abs(), theirs=(pl.col("plan") - pl.col("y")).abs())
    assert result.metrics["test/mae"] == pytest.approx(errors["ours"].mean())
    assert result.metrics["compare/mae"] == pytest.approx(errors["theirs"].mean())
    assert result.metrics["compare/mae_difference"] == pytest.approx((errors["ours"] - errors["theirs"]).mean())
    assert result.metrics["compare/mae_difference_low"] < result.metrics["compare/mae_difference_high"] < 0
    for key, scores in (("step", result.by_step), ("id", result.by_series)):
        np.testing.assert_allclose(scores["mae"], errors.group_by(key).agg(pl.mean("ours")).sort(key)["ours"])


def test_folds_of_a_series_data_module_get_a_series_model():
    module = ogive.SeriesDataModule(series(), **KEYS)
    result = ogive.backtest(module, folds=2, overrides=[*BRIEF, "prior=false"])
    assert set(result.predictions["step"]) == {1, 2, 3}


@pytest.mark.parametrize("refit", [False, pytest.param(2, marks=pytest.mark.slow)])
def test_nothing_after_an_origin_changes_its_forecasts(refit):
    rows = series().with_columns(x=pl.col("t").cos())
    changed = rows.with_columns(pl.col("y", "x") + 3 * (pl.col("t") > 66))
    keys = KEYS | {"start": 60, "refit": refit, "overrides": BRIEF}
    first, second = (ogive.backtest(each, "gru", **keys) for each in (rows, changed))
    assert first.metrics["fits"] == (3 if refit else 1)
    is_same = first.predictions["mean"] == second.predictions["mean"]
    assert (is_same == (first.predictions["origin"] <= 66)).all()


def test_a_span_keeps_to_the_clock_when_that_changes():
    stamps = pl.datetime_range(
        datetime.datetime(2024, 3, 10), datetime.datetime(2024, 4, 4), "1h", time_zone="Europe/Berlin", eager=True
    )
    rows = pl.DataFrame({"t": stamps, "y": np.sin(np.arange(len(stamps)))})
    result = ogive.backtest(rows, "prior", start="2024-03-28 10:00", every="1d", target="y", time="t", horizon=6, gap=2)
    assert [(origin.day, origin.hour) for origin in result.predictions["origin"].unique().sort()] == [
        (day, 10) for day in (28, 29, 30, 31, 1, 2, 3)
    ]


def test_the_interval_of_a_difference_holds_when_errors_last_and_series_share_them():
    random, held = np.random.default_rng(0), []
    for _ in range(1000):
        shared = np.convolve(random.normal(size=127), np.ones(8), "valid")
        errors = (shared[:, None] + random.normal(size=(120, 10))).ravel()
        _, low, high = difference(errors, np.ones(1200), np.arange(120).repeat(10), 8)
        held.append(low < 0 < high)
    assert 0.91 < np.mean(held) < 0.98


def test_several_targets():
    rows = series().with_columns(z=pl.when(pl.col("t") != 70).then(2 * pl.col("y")), plan=0.0)
    result = ogive.backtest(rows, "prior", start=60, compare={"z": "plan"}, **KEYS | {"target": ["y", "z"]})
    assert {"y", "z", "plan", "y_mean", "z_q0.95"} <= set(result.predictions.columns)
    assert result.predictions["z_mean"].null_count() == 2
    assert {"test/y/crps", "compare/z/mae"} <= result.metrics.keys()


def test_the_command_writes_a_report_and_resumes(capsys):
    stop = callback("Signal", number=signal.SIGINT.value, step=3)
    assert (
        main(["backtest", *SERIES, *stop, "engine=plain", "trainer.max_steps=6", "start=60", "every=2", "out=test"])
        == 130
    )
    assert train("resume=test") == 0
    assert metrics("test")["origins"] == 9
    assert pl.read_csv("test/predictions.csv").height == 9 * 2 * 3
    assert "Error by step" in Path("test/report.html").read_text("utf-8")
    capsys.readouterr()
    assert main(["compare", "."]) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["run", "test"]
    assert train(*SERIES, "start=60") == 2
    assert "is for `ogive backtest`" in capsys.readouterr().err


def test_folds_resume_in_python_only_as_they_began():
    keys = {"model": "linear", "target": "y", "overrides": BRIEF}
    first = ogive.backtest(table(), folds=2, quantiles=[0.25], out="test", **keys)
    assert first.predictions.columns == ["row", "y", "mean", "q0.25", "percentile", "fold"]
    again = ogive.backtest(table(), folds=2, quantiles=[0.25], resume="test", **keys)
    assert again.metrics == first.metrics
    assert again.predictions.equals(first.predictions)

    with pytest.raises(ogive.OgiveError, match="already holds"):
        ogive.backtest(table(), folds=2, out="test", **keys)
    with pytest.raises(ogive.OgiveError, match="folds cannot change"):
        ogive.backtest(table(), folds=3, resume="test", **keys)
    with pytest.warns(ogive.OgiveWarning, match="If the data has changed"):
        ogive.backtest(table().with_columns(pl.col("y") + 5), folds=2, resume="test", **keys)


@pytest.mark.slow
def test_a_model_that_labels_steps_has_five_folds_by_default():
    rows = series().with_columns(x=pl.col("t").sin())
    result = ogive.backtest(rows, "gru", overrides=BRIEF, **KEYS | {"horizon": 0})
    assert result.predictions["fold"].unique().to_list() == [1, 2, 3, 4, 5]
    assert result.by_step is None
    assert result.by_series["id"].to_list() == ["a", "b"]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"start": -3}, "before any data"),
        ({"start": 78}, "The last origin that does is 76"),
        ({"every": 0}, "every must be"),
        ({"every": "1d"}, "for dated series"),
        ({"compare": "plan"}, 'no column "plan"'),
        ({"refit": "often"}, "refit must be"),
        ({"compare": "y"}, "both data.target and compare"),
        ({"until": 70}, "cut the data"),
        ({"time": None}, "data.time"),
        ({"folds": 1}, "folds must be"),
        ({"folds": 2, "start": 0}, "leave out either it or start="),
        ({"folds": 2, "test_path": "series.csv"}, "makes its own test sets"),
    ],
)
def test_faults(keys, complaint):
    with pytest.raises(ogive.OgiveError, match=complaint):
        ogive.backtest(series(), "prior", **KEYS | keys)


@pytest.mark.parametrize(
    ("freq", "every", "months"), [("ME", "1q", [6, 9, 12, 3]), ("QE", "1q", [6, 9, 12, 3]), ("ME", "1y", [6] * 4)]
)
def test_a_span_of_months_keeps_to_month_ends(freq, every, months):
    rows = pd.DataFrame({"t": pd.date_range("2010-01-01", "2024-01-01", freq=freq)}).assign(y=lambda f: np.sin(f.index))
    result = ogive.backtest(rows, "prior", start="2018-06-30", every=every, target="y", time="t")
    assert result.predictions["origin"].dt.month.to_list()[:4] == months


def test_a_model_that_has_seen_the_outcomes_is_refused():
    ogive.fit(series(), "gru", overrides=BRIEF, test=0, out="whole", **KEYS)
    with pytest.raises(ogive.OgiveError, match="has seen the outcomes"):
        ogive.backtest(series(), init="whole", start=60)


def test_names_that_are_taken_and_one_forecast_for_all_targets():
    rows = series().with_columns(step=2 * pl.col("y"), plan=0.0)
    result = ogive.backtest(rows, "prior", start=60, compare="plan", **KEYS | {"target": ["y", "step"]}).predictions
    assert result.columns[:7] == ["id", "t", "origin", "step", "y", "plan", "step_input"]


def test_a_series_id_that_is_called_origin_keeps_its_name_in_the_scores():
    result = ogive.backtest(series().rename({"id": "origin"}), "prior", start=70, **KEYS | {"series": "origin"})
    assert result.predictions.columns[:4] == ["origin_input", "t", "origin", "step"]
    assert result.by_series["origin"].to_list() == ["a", "b"]
