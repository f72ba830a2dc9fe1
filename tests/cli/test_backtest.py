import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support.commands import LINEAR, SERIES, callback, metrics, series, table, train

import ogive
from ogive.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
PLAIN = [*LINEAR, "engine=plain"]


def test_every_row_of_a_table_is_predicted_once_out_of_sample(capsys):
    assert main(["backtest", *PLAIN, "folds=3", "out=test"]) == 0
    predicted, scores = pl.read_csv("test/predictions.csv").sort("row"), metrics("test")
    assert predicted["row"].to_list() == list(range(1, 201))
    np.testing.assert_allclose(predicted["y"], table()["y"])
    errors = [((part["y"] - part["mean"]) ** 2).mean() ** 0.5 for part in predicted.sort("fold").partition_by("fold")]
    assert errors == pytest.approx([scores[f"fold{fold}/test/rmse"] for fold in (1, 2, 3)])
    assert scores["test/rmse"] == pytest.approx(np.mean(errors))
    assert "Error by fold" in Path("test/report.html").read_text("utf-8")

    in_python = ogive.backtest(table().to_pandas(), folds=3, overrides=PLAIN)
    np.testing.assert_allclose(in_python.predictions, pl.read_csv("test/predictions.csv").to_numpy(), atol=1e-6)
    assert in_python.metrics.keys() == scores.keys()
    assert in_python.by_step is in_python.by_series is None

    assert main(["backtest", *PLAIN, "folds=3", "out=test"]) == 2
    capsys.readouterr()
    assert main(["compare", "."]) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["run", "test"]


def test_the_folds_of_series_follow_one_another_in_time():
    assert main(["backtest", *SERIES, "engine=plain", "trainer.max_steps=4", "folds=2", "out=test"]) == 0
    predicted = pl.read_csv("test/predictions.csv")
    first, second = predicted.partition_by("fold")
    assert first["t"].max() + 1 == second["t"].min()
    assert second["t"].max() == 79
    assert set(predicted["step"]) == {1, 2, 3}
    joined = predicted.join(series(), on=["id", "t"], validate="1:1")
    np.testing.assert_allclose(joined["y"], joined["y_right"])

    errors = predicted.with_columns(error=(pl.col("q0.5") - pl.col("y")).abs())
    for key, name in (("step", "by_step"), ("id", "by_series")):
        expected = errors.group_by(key).agg(pl.mean("error")).sort(key)
        scores = pl.read_csv(f"test/{name}.csv")
        assert scores[key].equals(expected[key])
        np.testing.assert_allclose(scores["mae"], expected["error"], rtol=1e-5)
    assert "The last forecasts" in Path("test/report.html").read_text("utf-8")


@pytest.mark.slow
def test_an_interrupted_backtest_resumes(capsys):
    stop = callback("Signal", number=signal.SIGINT.value, step=3)
    assert main(["backtest", *PLAIN, *stop, "folds=2", "out=test"]) == 130
    assert "resume=test\n" in capsys.readouterr().err
    assert train("resume=test/fold1") == 2
    assert [train("resume=test"), main(["backtest", "resume=test"])] == [130, 0]
    assert main(["backtest", *PLAIN, "folds=2", "out=whole"]) == 0
    assert pl.read_csv("test/predictions.csv").equals(pl.read_csv("whole/predictions.csv"))
