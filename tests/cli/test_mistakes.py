"""A mistake in a command gets one short message before any data is read, and unusual but valid keys get none."""

import shutil
from pathlib import Path

import pytest
from support.commands import PLUGINS, start

from ogive.cli import main
from ogive.config.job import Job
from ogive.config.loading import load_config

SAVED_MODEL = Path(__file__).parents[1] / "model" / "saved" / "format2" / "bernstein"


def assert_refused(command, advice, capsys):
    assert main(command.split()) == 2
    error = capsys.readouterr().err.partition("error: ")[2]
    assert advice in error
    assert len(error.splitlines()) <= 3
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("trian", '"train"'),
        ("train model=embedmlp", '"embed_mlp"'),
        ("train model.name=absent", '"absent" is not installed'),
        ("train modle=linear", '"model"'),
        ("train head=quantil", '"quantile"'),
        ("train optim=adamm", '"adam"'),
        ("train lr=0.1", '"optim.lr"'),
        ("train data.tagret=y", '"data.target"'),
        ("train trainer.max_epoch=3", '"trainer.max_epochs"'),
        ("train trainer.min_steps=3", "Use optim.patience=0"),
        ("train model=tiny model.widht=3", '"model.width"'),
        ("train model=tiny +model.widht=3", '"model.width"'),
        ("train model=tiny model.width=wide", "model.width must be a whole number"),
        ("train model=dense data=table", "is a series model"),
        ("train engine=fast", "auto, fused, plain"),
        ("train data.horizon=3", "is for series"),
        ("train optim.lr=0.1,0.2", "Add -m"),
        ("train hydra/launcher=joblib", "Add -m"),
        ("train optim.lr 0.1", "KEY=VALUE"),
        ("train seed=(", "cannot read seed=("),
        ("train --multi", '"--multirun"'),
        ("train --config-dir absent", "not a folder"),
        ("train +seed=1", "Leave out the +"),
        ("train optim.lr=-1 model.members=0", "must be 1 or more, not 0.\n       optim.lr must be above 0"),
        ("train resume=absent", "no run to resume"),
        ("train init=absent", "no model in absent"),
        ("train folds=3", "is for `ogive backtest`"),
        ("backtest folds=1", "2 or more"),
        ("backtest model=dense start=5 data.gap=soon", "data.gap must be a whole number"),
        ("speed optim.lrr=1", '"optim.lr"'),
        ("check", "model= must name"),
    ],
)
def test_a_mistake_in_the_config_is_told_before_data_is_read(command, advice, capsys, monkeypatch):
    monkeypatch.setattr(Job, "source", lambda job: pytest.fail("the data was asked for"))
    assert_refused(command, advice, capsys)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("train data.path=tabel.csv data.target=y", "tabel.csv"),
        ("train +callbacks.stop._target_=absent.Stop data.path=table.csv data.target=y", "cannot import absent.Stop"),
        ("predict run=saved input=table.csv", "output= must be given"),
        ("predict run=saved input=table.csv outpt=o.csv", '"output"'),
        ("predict run=saved input=table.csv output=o.csv quantiles=[5]", "between 0 and 1"),
        ("predict run=saved input=tabel.csv output=o.csv", "tabel.csv"),
        ("predict run=absent input=table.csv output=o.csv", "no model in absent"),
        ("evaluate run=absent input=table.csv", "no model in absent"),
        ("export run=absent output=m.onnx", "no model in absent"),
    ],
)
def test_a_mistake_about_a_file_or_a_class_gets_a_short_error(command, advice, capsys):
    shutil.copytree(SAVED_MODEL, "saved")
    assert_refused(command, advice, capsys)


def test_a_plugins_resolver_a_time_in_seconds_and_off_are_valid_values():
    resolver = 'from omegaconf import OmegaConf\nOmegaConf.register_new_resolver("rate", lambda: 0.02, replace=True)\n'
    Path("plugins/tiny.py").write_text(PLUGINS + resolver)
    job = Job(load_config(["model=tiny", "optim.lr=${rate:}", "trainer.max_time=5", "guard=off"]))
    settings = job.checked_settings()
    assert job.blueprint().plugin == "tiny"
    assert (settings.recipe.lr, settings.trainer["max_time"], settings.guard) == (0.02, {"seconds": 5}, "off")


def test_help_does_not_import_torch():
    calls = "main(['--help']), main(['train', '--help'])"
    process = start("-c", f"import sys; from ogive.cli import main; print({calls}, 'torch' in sys.modules)")
    assert process.communicate()[0].endswith("0 0 False\n")
