"""A DataModule trains as the same rows in a file do."""

import shutil
from pathlib import Path

import lightning
import pytest
from support.commands import SERIES, assert_same_weights, metrics, series, table, train

import ogive
from ogive.cli import main
from ogive.config.job import Job
from ogive.config.loading import load_config

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
SHORT = ["trainer.max_steps=8", "guard=off"]
MINE = ["model=tiny", "data=mine", *SHORT]
PLUGINS = """
import ogive
from support.commands import series, table


@ogive.register("mine")
class Mine(ogive.TableDataModule):
    def __init__(self, rows: int = 200, is_binary: bool = False, **keys):
        frame = table(rows)
        frame = frame.with_columns(frame["y"] > 1) if is_binary else frame
        super().__init__(frame, target="y", test=0.3, scale=False, unknown=1, seed=3, **keys)


@ogive.register("my_series")
class MySeries(ogive.SeriesDataModule):
    def __init__(self, horizon: int = 2, features: int = 9, batch_size: int = 4):
        super().__init__(series(features), target="y", time="t", series="id", horizon=horizon, lookback=8)
"""


@pytest.fixture(autouse=True)
def plugins(folder):
    Path("plugins/mine.py").write_text(PLUGINS)


@pytest.mark.slow
def test_a_plugin_and_an_instance_train_as_a_frame_does(capsys):
    assert main(["plugins"]) == 0 and "table data" in capsys.readouterr().out
    assert train(*MINE, "data.rows=150", "data.scale=true", "data.batch_size=16", "out=plugin") == 0
    keys = {"target": "y", "test": 0.3, "unknown": 1}
    ogive.fit(table(150), "tiny", **keys, batch_size=16, overrides=[*SHORT, "seed=3"], out="frame")
    module = ogive.TableDataModule(table(150), **keys, batch_size=4, scale=False, seed=3)
    ogive.fit(module, "tiny", scale=True, overrides=[*SHORT, "data.batch_size=16"], out="instance")
    assert_same_weights("plugin", "frame")
    assert_same_weights("instance", "frame")

    shutil.copytree("plugin", "resumed", ignore=shutil.ignore_patterns("metrics.json", "model"))
    assert train("resume=resumed", "data=mine") == 0
    assert_same_weights("resumed", "frame")
    assert train("init=plugin", "data=mine", *SHORT, "out=further") == 0
    Path("plugins/mine.py").unlink()
    assert ogive.load("further").predict(table(5)).height == 5


def test_whose_keys_count():
    def resolved(*keys):
        config = Job(load_config(["model=bernstein", "data=mine", *keys])).resolved().config
        return config["seed"], config["data"]["test"], config["data"]["unknown"]

    assert resolved() == (3, 0.3, 1)
    assert resolved("seed=0", "data.test=null", "data.unknown=10") == (0, None, 10)


@pytest.mark.slow
def test_series_sweeps_backtests_and_outcomes():
    keys = ["data.features=80", "data.batch_size=8", "model.members=2"]
    assert train("model=tiny_series", "data=my_series", "data.horizon=3", *keys, *SHORT, "out=a") == 0
    assert train(*SERIES, "data.batch_size=8", "trainer.max_steps=8", "out=b") == 0
    assert_same_weights("a", "b")
    assert train("-m", *MINE, "data.is_binary=false,true", "out=sweep") == 0
    assert [metrics(f"sweep/{job}")["outcome"] for job in (0, 1)] == ["real", "binary"]
    assert main(["backtest", *MINE, "folds=2", "out=folds"]) == 0
    assert len(Path("folds/predictions.csv").read_text().splitlines()) == 201
    again = ogive.load("folds/fold2/checkpoints/last.ckpt")
    assert again.metrics["test/crps"] == pytest.approx(metrics("folds/fold2")["test/crps"])


@pytest.mark.parametrize(
    ("key", "message"),
    [("data.rows=many", "data.rows must be"), ("data.row=3", '"data.rows"'), ("data.path=table.csv", "its own rows")],
)
def test_bad_keys(key, message, capsys):
    assert train(*MINE, key) != 0
    assert message in capsys.readouterr().err


def test_what_cannot_be_honoured_is_refused():
    class Loading(ogive.TableDataModule):
        def train_dataloader(self):
            return []

    with pytest.raises(ogive.OgiveError, match="overrides train_dataloader"):
        ogive.fit(Loading(table(), target="y"))
    with pytest.raises(ogive.OgiveError, match=r"must extend ogive\.TableDataModule"):
        ogive.fit(lightning.LightningDataModule())
    with pytest.raises(ogive.OgiveError, match="built in"):
        ogive.register("weather")(Loading)
    with pytest.raises(ogive.OgiveError, match="Choose a series model"):
        ogive.fit(ogive.SeriesDataModule(series().select("y"), target="y"))
