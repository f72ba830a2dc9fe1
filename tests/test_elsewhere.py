"""TensorBoard, and a plugin that is installed as a package."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.small_models import quick, table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ogive


@pytest.mark.parametrize("engine", ["plain", "fused"])
def test_tensorboard_gets_the_losses_by_optimiser_step(engine, tmp_path):
    settings = ["logger=tensorboard", f"engine={engine}", "trainer.max_epochs=3", "trainer.check_val_every_n_epoch=1"]
    frame = table(250).select("x", "y")
    model = ogive.fit(frame, "linear", target="y", test=0, val=0.2, batch_size=20, overrides=settings, out=tmp_path)
    (folder,) = (tmp_path / "logs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    for name in ("train/loss", "val/loss"):
        assert [event.step for event in events.Scalars(name)] == [10, 20, 30]
    assert events.Scalars("train/loss")[-1].value == pytest.approx(model.metrics["train/loss"])
    assert events.Scalars("val/crps")[0].value == pytest.approx(model.metrics["val/crps"])


def test_without_tensorboard_the_error_names_the_extra(tmp_path, monkeypatch):
    for name in ("_TENSORBOARD_AVAILABLE", "_TENSORBOARDX_AVAILABLE"):
        monkeypatch.setattr(f"lightning.fabric.loggers.tensorboard.{name}", False)
    with pytest.raises(ogive.OgiveError, match=r"ogive\[tensorboard\]"):
        quick(table(), "linear", "logger=tensorboard", out=tmp_path)


@pytest.mark.slow
def test_the_example_package_installs_and_trains(tmp_path):
    package, site = Path(__file__).parents[1] / "examples" / "plugin_package", tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, package], check=True)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "ogive", "train", "model=residual", "model.blocks=1", "optim.steps=3", "out=run"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)
    assert '"blocks": 1' in (tmp_path / "run" / "model" / "model.json").read_text(encoding="utf-8")
    with pytest.raises(ogive.OgiveError, match='the model plugin "residual" is not installed'):
        ogive.load(tmp_path / "run")
