import logging
import sys
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from support.commands import LINEAR, TABLE, assert_same_weights, metrics, table, train

import ogive
from ogive.cli import main

QUICK = ["trainer.max_steps=4", "model.members=1", "guard=off"]


@pytest.mark.parametrize(
    ("path", "target", "other"),
    [
        ("year=2019/größe (m²).csv", "Sale Price", "2024"),
        ("~it's #1 & [b], ${c}.csv", "1e3", "nan"),
        ("back\\slash.csv", "a,b=${c}", "true"),
    ],
)
def test_paths_and_columns_work_as_typed_and_the_run_repeats(path, target, other, monkeypatch):
    Path(path).parent.mkdir(exist_ok=True)
    table().rename({"y": target, "kind": other}).write_csv(path)
    out = path.removesuffix(".csv")
    keys = [f"data.path={path}", f"data.target={target}", f"data.categorical=[{other}]", f"out={out}"]
    assert train(*LINEAR, *keys) == 0
    assert main(["predict", f"run={out}", f"input={path}", f"output={out}/new.csv"]) == 0
    assert train(f"init={out}", f"data.path={path}", "trainer.max_steps=1", "guard=off", "out=further") == 0
    run = Path(out).absolute()
    monkeypatch.chdir("plugins")
    assert train("--config-dir", str(run), "--config-name", "config", "out=2024") == 0
    assert_same_weights(run, "2024")


def test_a_run_can_be_the_base_of_a_sweep(capsys):
    assert train(*LINEAR, "out=run") == 0
    base = ["--config-dir", "run", "--config-name", "config"]
    assert train(*base) == 2
    assert "finished run" in capsys.readouterr().err
    assert train("-m", *base, "seed=1,0", "out=sweep") == 0
    assert_same_weights("run", "sweep/1")


def test_a_users_experiment_sets_defaults_that_the_command_line_overrules():
    Path("mine/experiment").mkdir(parents=True)
    experiment = {
        "defaults": [{"override /model": "tiny"}, {"override /head": "point"}, {"override /optim": "sgd"}],
        "model": {"width": 3},
        "data": {"path": "table.csv", "target": "y"},
        "optim": {"lr": 0.5},
        "out": "runs/width${model.width}",
    }
    Path("mine/experiment/small.yaml").write_text("# @package _global_\n" + yaml.safe_dump(experiment))
    assert train("--config-dir", "mine", "experiment=small", "optim.lr=0.25", *QUICK) == 0
    config = yaml.safe_load(Path("runs/width3/config.yaml").read_text())
    assert (config["head"]["name"], config["optim"]["name"], config["optim"]["lr"]) == ("point", "sgd", 0.25)


def test_a_run_says_nothing_of_lightning_and_leaves_only_its_folder(folder, capfd, caplog, recwarn):
    before = set(folder.iterdir())
    with caplog.at_level(logging.INFO):
        assert train("model=linear", *TABLE, "trainer.max_steps=4") == 0
    assert set(folder.iterdir()) - before == {folder / "runs"}
    (run,) = Path("runs").iterdir()
    assert {"config.yaml", "model", "metrics.json", "report.html", "checkpoints"} <= {p.name for p in run.iterdir()}
    assert metrics(run)["train/steps"] == 4
    assert not caplog.records
    assert not recwarn.list
    assert "ightning" not in "".join(capfd.readouterr())


def test_fit_is_silent_writes_nothing_and_repeats(folder, capfd):
    before = set(folder.rglob("*"))
    first, second = (ogive.fit(table(), "tiny", target="y", overrides=QUICK).predict(table()) for _ in range(2))
    assert first.equals(second)
    assert set(folder.rglob("*")) == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"tagret": "y"}, "data.target"),
        ({"seed": 1}, "overrides="),
        ({"model": "linear", "horizon": 2}, "series"),
        ({"dropout": 0.1}, "model.dropout=0.1"),
    ],
)
def test_fit_names_a_wrong_keyword(keys, advice):
    with pytest.raises(ogive.OgiveError, match=advice):
        ogive.fit(table(), **keys)


def test_fit_records_a_run_whose_test_rows_are_a_frame():
    ogive.fit(table(), "linear", target="y", test_path=table(seed=1), overrides=QUICK, out="run")
    assert "test/crps" in metrics("run")
    assert train("--config-dir", "run", "--config-name", "config", "out=again") == 2


def test_fit_works_inside_a_users_hydra_app(monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("train", {"defaults": [{"model": "linear"}]})
    store.store("linear", {"theirs": 1}, group="model")

    def app(config):
        model = ogive.fit(table(), "linear", target="y", overrides=QUICK)
        results.extend([model.metrics["train/steps"], hydra.compose("train").model, GlobalHydra().is_initialized()])

    results = []
    monkeypatch.setattr(sys, "argv", ["app", "hydra/job_logging=none", "hydra/hydra_logging=none"])
    app.__module__ = "__main__"  # as in a script
    hydra.main(config_name="train", version_base=None)(app)()
    assert results == [4, {"theirs": 1}, True]
