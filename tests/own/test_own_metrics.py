"""A user's metrics, against scikit-learn's on the model's own predictions."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torchmetrics
from sklearn import metrics as reference
from support.commands import LINEAR, metrics, table, train

import ogive

SHORT = ["trainer.max_steps=8", "guard=off"]


def test_by_config_and_of_the_baseline(capsys):
    named = ["+metrics.mse._target_=torchmetrics.MeanSquaredError", "+metrics.r2._target_=torchmetrics.R2Score"]
    table(seed=1).write_csv("test.csv")
    assert train(*LINEAR, *named, "data.test_path=test.csv", "out=run") == 0
    found, predicted = metrics("run"), ogive.load("run").predict("test.csv")["mean"]
    assert found["test/r2"] == pytest.approx(reference.r2_score(table(seed=1)["y"], predicted))
    assert found["baseline/mse"] == pytest.approx(found["baseline/rmse"] ** 2)
    assert "r2" in capsys.readouterr().out


def test_weights_levels_and_a_failure():
    frame, test = (table(seed=seed).with_columns(w=pl.col("x").abs()) for seed in (0, 1))
    own = {"tail": ogive.metrics.Pinball([0.9]), "r2": torchmetrics.R2Score(), "bad": torchmetrics.F1Score("binary")}
    with pytest.warns(ogive.OgiveWarning) as said:
        model = ogive.fit(frame, "tiny", target="y", weight="w", test_path=test, metrics=own, overrides=SHORT)
    high = model.predict(test, [0.9])["q0.9"]
    expected = reference.mean_pinball_loss(test["y"], high, alpha=0.9, sample_weight=test["w"])
    assert model.metrics["test/tail"] == pytest.approx(expected)
    text = " ".join(str(warning.message) for warning in said)
    assert "r2 ignores" in text and "bad failed" in text and "tail ignores" not in text
    assert "test/bad" not in model.metrics and own["r2"].update_count == 0


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
def test_a_binary_outcome_gives_chances():
    frame, test = (table(seed=seed).with_columns(y=pl.col("y") > 1) for seed in (0, 1))
    own = {"ap": torchmetrics.AveragePrecision("binary"), "right": torchmetrics.Accuracy("binary")}
    model = ogive.fit(frame, "tiny", target="y", test_path=test, metrics=own, overrides=SHORT)
    chance = model.predict(test)["mean"].to_numpy()
    assert model.metrics["test/ap"] == pytest.approx(reference.average_precision_score(test["y"], chance))
    assert model.metrics["test/right"] == pytest.approx(np.mean((chance > 0.5) == test["y"].to_numpy()))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("+metrics.r2._target_=torchmetrics.Nothing", "cannot build metrics.r2"),
        ("+metrics.r2=R2Score", "must be a torchmetrics.Metric"),
        ("+metrics.mae._target_=torchmetrics.MeanAbsoluteError", "another name"),
    ],
)
def test_a_bad_metric_fails_before_training(key, message, capsys):
    assert train(*LINEAR, key, "out=run") != 0
    assert message in capsys.readouterr().err and not Path("run").exists()
