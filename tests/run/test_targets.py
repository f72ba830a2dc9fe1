import functools
import pickle
import signal

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support.commands import callback, metrics, train
from support.small_models import quick

import ogive
from ogive.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
BOTH = [
    "model=linear",
    "data.path=pairs.csv",
    "data.target=[u,v]",
    "model.members=2",
    "guard=off",
    "trainer.max_steps=8",
]


def pairs(rows=6000):
    """Errors that correlate by -0.7. A fifth of each target is blank."""
    random = np.random.default_rng(0)
    x, errors = random.normal(size=rows), random.multivariate_normal([0, 0], [[1, -0.7], [-0.7, 1]], rows)
    values = np.where(random.random((rows, 2)) < 0.2, np.nan, errors + np.c_[2 * x, 10 - x])
    return pl.DataFrame({"x": x, "u": values[:, 0], "v": values[:, 1]}).fill_nan(None)


@functools.cache
def model():
    return quick(pairs(), "linear", "optim.lr=0.05", steps=150, members=4, target=["u", "v"], lower={"v": 0})


def test_a_known_correlation_between_targets_is_recovered():
    paths = model().distribution(pl.DataFrame({"x": [0.0, 1.0]})).paths(20_000, seed=0)
    assert paths.shape == (2, 20_000, 2)
    assert np.corrcoef(paths[0].T)[0, 1] == pytest.approx(-0.7, abs=0.06)
    assert abs(np.corrcoef(paths[..., 0])[0, 1]) < 0.03
    np.testing.assert_allclose(paths.mean(1), [[0, 10], [2, 9]], atol=0.1)


def test_each_target_has_its_own_columns_bounds_and_scores(tmp_path):
    rows = pl.DataFrame({"x": [0.0, 30.0]})
    found = model().predict(rows, [0.5])
    assert found.columns == ["u_mean", "u_q0.5", "v_mean", "v_q0.5"]
    assert found["v_q0.5"][1] == 0
    assert model()["v"].predict(rows)["mean"].to_list() == found["v_mean"].to_list()
    np.testing.assert_array_equal(model().distribution(rows)["u"].mean(), found["u_mean"])
    assert model().metrics["test/u/rmse"] == model()["u"].metrics["test/rmse"] == pytest.approx(1, abs=0.1)
    assert model().evaluate(pairs())["v/rmse"] == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(model().explain(rows).select("v_base", "v_x").sum_horizontal(), found["v_mean"])
    model().save(tmp_path / "saved")
    for twin in (ogive.load(tmp_path / "saved"), pickle.loads(pickle.dumps(model()))):
        np.testing.assert_array_equal(*(each.distribution(rows).paths(5, 0) for each in (twin, model())))
    with pytest.raises(ogive.OgiveError, match=r'model\["u"\]'):
        model().encode(rows)
    model().export(tmp_path / "model.onnx")
    served = ogive.runtime.load(tmp_path / "model.onnx")
    assert served.predict(rows, [0.5]).columns == found.columns
    np.testing.assert_allclose(served["v"].predict(rows)["mean"], found["v_mean"], atol=1e-4)


def test_series_of_two_targets_are_drawn_together():
    random = np.random.default_rng(0)
    errors = random.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 4 * 300)
    counts = stats.poisson.ppf(stats.norm.cdf(errors[:, 1]), 20).astype(int)
    rows = pl.DataFrame(
        {"id": np.arange(4).repeat(300), "t": np.tile(np.arange(300), 4), "u": errors[:, 0], "v": counts}
    )
    rows = rows.with_columns(pl.when(pl.col("t") < 298).then("v"))
    both = quick(rows, "prior", steps=0, members=1, target=["u", "v"], time="t", series="id", horizon=3)
    assert both.predict(rows)["t"].to_list() == [300, 301, 302] * 4
    dashed = pl.concat([rows.cast({"u": str, "v": str}), pl.DataFrame({"id": [0], "t": [300], "u": ["-"], "v": ["?"]})])
    assert both.predict(dashed)["t"].to_list() == [300, 301, 302] * 4
    paths = both.distribution(rows).paths(10_000, seed=0)
    assert np.corrcoef(paths[0].T)[0, 1] == pytest.approx(0.6, abs=0.1)
    assert (paths[..., 1] % 1 == 0).all()
    assert both.predict(rows, total=True, by=[])["v_mean"][0] == pytest.approx(both.predict(rows)["v_mean"].sum())


def test_the_commands_train_resume_and_use_several_targets():
    pairs(300).write_csv("pairs.csv")
    stop = callback("Signal", number=signal.SIGINT.value, step=3)
    assert train(*BOTH, "data.lower=[null,0]", *stop, "out=run") == 130
    assert train(*BOTH, "out=run") == 2
    assert train("resume=run", "~callbacks.Signal") == 0
    assert {"test/u/crps", "baseline/v/crps", "val/crps"} <= metrics("run").keys()
    assert main(["predict", "run=run", "input=pairs.csv", "output=out.csv", "paths=2", "plot=plot.html"]) == 0
    assert {"x", "u_mean", "v_path2"} <= set(pl.read_csv("out.csv").columns)
    assert main(["predict", "run=run", "input=pairs.csv", "output=out.csv", "target=v"]) == 0
    assert "mean" in pl.read_csv("out.csv").columns
    assert main(["backtest", *BOTH, "folds=2", "out=folds"]) == 0
    assert (
        pl.read_csv("folds/predictions.csv")["target"].value_counts()["count"].sum()
        == pairs(300)[:, 1:].count().sum_horizontal()[0]
    )


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"target": ["u", "u"]}, "each column to predict once"),
        ({"target": ["u", "w"]}, 'no column "w"'),
        ({"lower": [0, 1, 2]}, "3 values for 2 targets"),
        ({"upper": {"w": 1}}, "not a target"),
    ],
)
def test_faults(keys, complaint):
    with pytest.raises(ogive.OgiveError, match=complaint):
        ogive.fit(pairs(100), **{"target": ["u", "v"]} | keys)
