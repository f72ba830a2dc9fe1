import signal

import numpy as np
import polars as pl
import pytest
from support.commands import LINEAR, SERIES, callback, metrics, series, table, train

from ogive.cli import main


def test_every_row_of_a_table_is_predicted_once_out_of_sample(capsys):
    assert main(["backtest", *LINEAR, "folds=3", "out=test"]) == 0
    predicted, scores = pl.read_csv("test/predictions.csv").sort("row"), metrics("test")
    assert predicted["row"].to_list() == list(range(1, 201))
    np.testing.assert_allclose(predicted["y"], table()["y"])
    errors = [((part["y"] - part["mean"]) ** 2).mean() ** 0.5 for part in predicted.sort("fold").partition_by("fold")]
    assert errors == pytest.approx([scores[f"fold{fold}/test/rmse"] for fold in (1, 2, 3)])
    assert scores["test/rmse"] == pytest.approx(np.mean(errors))

    assert main(["backtest", *LINEAR, "folds=3", "out=test"]) == 2
    capsys.readouterr()
    assert main(["compare", "."]) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["run", "test"]


def test_the_folds_of_series_follow_one_another_in_time():
    assert main(["backtest", *SERIES, "trainer.max_steps=4", "folds=2", "out=test"]) == 0
    predicted = pl.read_csv("test/predictions.csv")
    first, second = predicted.partition_by("fold")
    assert first["t"].max() + 1 == second["t"].min()
    assert second["t"].max() == 79
    assert set(predicted["step"]) == {1, 2, 3}
    joined = predicted.join(series(), on=["id", "t"], validate="1:1")
    np.testing.assert_allclose(joined["y"], joined["y_right"])


def test_an_interrupted_backtest_resumes(capsys):
    stop = callback("Signal", number=signal.SIGINT.value, step=3)
    assert main(["backtest", *LINEAR, *stop, "folds=2", "out=test"]) == 130
    assert "resume=test\n" in capsys.readouterr().err
    assert train("resume=test/fold1") == 2
    assert [train("resume=test"), main(["backtest", "resume=test"])] == [130, 0]
    assert main(["backtest", *LINEAR, "folds=2", "out=whole"]) == 0
    assert pl.read_csv("test/predictions.csv").equals(pl.read_csv("whole/predictions.csv"))
