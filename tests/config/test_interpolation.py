"""`${out}`, `${hydra:...}` and keys of the user's own."""

from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.hydra_config import HydraConfig
from support.commands import LINEAR, callback, table, train
from support.small_models import quick

import ogive
from ogive.cli import main
from ogive.config.loading import load_config


def saving(folder):
    return callback("ModelCheckpoint", dirpath=f"{folder}/x")


def written(subfolder="x"):
    return sorted({str(path.parent.parent) for path in Path().rglob(f"{subfolder}/*.ckpt")})


@pytest.fixture(autouse=True)
def no_app(monkeypatch):
    monkeypatch.setattr(HydraConfig.instance(), "cfg", None)


def test_each_job_has_its_own_folder():
    by_hydra = {"_target_": "lightning.pytorch.callbacks.ModelCheckpoint", "dirpath": "${hydra:runtime.output_dir}/y"}
    by_hydra["every_n_train_steps"] = 8  # Lightning refuses two checkpoints with the same settings
    keys = [*LINEAR, *saving("${out}"), *(f"+callbacks.second.{key}={value}" for key, value in by_hydra.items())]
    assert train(*keys) == train("-m", *keys, "seed=0,1", "+job=${hydra:job.num}", "out=sweep") == 0
    assert main(["backtest", *keys, "folds=2", "out=b"]) == train("resume=b") == 0
    assert train("--config-dir", "sweep/1", "--config-name", "config", "out=again") == 0
    assert written() == ["again", "b/fold1", "b/fold2", str(*Path("runs").iterdir()), "sweep/0", "sweep/1"]
    assert written("y") == written()
    assert yaml.safe_load(Path("sweep/1/config.yaml").read_text())["job"] == 1
    assert not HydraConfig.initialized()


def test_fit_needs_a_folder_for_it():
    with pytest.raises(ogive.OgiveError, match=r"\$\{out\}/x .* Give out="):
        quick(table(), "linear", *saving("${out}"))
    quick(table(), "linear", *saving("${out}"), out="my run")
    assert written() == ["my run"]


def test_hydras_values_are_those_of_a_users_own_app():
    keys = ["+cwd=${hydra:runtime.cwd}", "+name=${hydra:job.name}", r"+text='\${hydra:job.name}'"]
    assert load_config(keys).items() >= {"cwd": str(Path.cwd()), "text": "${hydra:job.name}"}.items()
    with hydra.initialize(version_base=None):
        HydraConfig.instance().set_config(hydra.compose(overrides=["hydra.job.name=theirs"], return_hydra_config=True))
        assert load_config(keys)["name"] == HydraConfig.get().job.name == "theirs"


def test_own_keys_are_saved_and_typos_are_named(capsys):
    Path("presets/experiment").mkdir(parents=True)
    preset = "# @package _global_\nrate: 0.02\nsed: 1\noptim:\n  lr: ${rate}\nout: ${hydra:runtime.cwd}/run\n"
    Path("presets/experiment/mine.yaml").write_text(preset)
    assert train("--config-dir", "presets", "experiment=mine", *LINEAR, "+tags=[a,b]") == train("resume=run") == 0
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (saved["tags"], saved["rate"], saved["optim"]["lr"]) == (["a", "b"], 0.02, 0.02)
    assert 'Did you mean "seed"?' in " ".join(capsys.readouterr().err.split())
    assert train(*LINEAR, "engin=plain") != 0
    assert 'Did you mean "engine"?' in capsys.readouterr().err
