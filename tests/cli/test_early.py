"""Mistakes are told before torch is imported, in the same words as after it, and valid commands are never refused."""

import json
import shutil
from pathlib import Path

import pytest
from support.commands import LINEAR, PLUGINS, start, train

from ogive.cli import main
from ogive.config import outline, outlining

ANYWHERE = [
    "train data.targt=y",
    "train model=dense optim.lrr=1",
    "train modle=linear",
    "train model=linear model.bais=false",
    "train head=quantile head.levls=[0.5]",
    "train data.horizon=3",
    "train seed",
    "train seed=(",
    "train --multi",
    "train +seed=1",
    "train optim.lr=0.1,0.2",
    "train optim.lr=fast",
    "train model=bernstein model.dropout=much",
    "train model=dense data.horizon=-1 engine=quick",
    "train model=dense data=table",
    "train model.members=0",
    "train trainer.max_epoch=3",
    "train trainer.max_steps=many",
    "train trainer.min_steps=3",
    "train --cfg job sed=1",
    "train --config-dir absent",
    "train resume=absent",
    "train init=absent",
    "train folds=3",
    "train -m optim.lrr=0.1,0.2",
    "backtest folds=1",
    "backtest optim.lrr=1",
    "backtest model=dense start=5 data.gap=soon",
    "speed optim.lrr=1",
    "check",
    "predict run=saved input=table.csv",
    "predict run=saved input=table.csv outpt=o.csv",
    "predict run=saved input=table.csv output=o.csv quantiles=[5]",
    "predict run=absent input=table.csv output=o.csv",
    "predict run=saved input=tabel.csv output=o.csv",
    "evaluate run=absent input=table.csv",
    "export run=absent output=m.onnx",
]
WITH_NO_PLUGINS = [
    "train model=bernstien",
    "train head=normall",
    "train optim=adamx",
    "train experiment=absent",
    "train model.name=absent",
    "train data.path=tabel.csv data.target=y",
    "train -m model=linear,mpl",
]
CHILD = """
import contextlib, io, json, sys
from importlib.machinery import ModuleSpec
from ogive.cli import main

class Late(BaseException):
    pass

class Guard:
    def find_spec(self, name, *_):  # Polars looks for torch, and does not import it
        return ModuleSpec(name, self) if name == "torch" else None

    def create_module(self, spec):
        raise Late

    exec_module = create_module

sys.meta_path.insert(0, Guard())
for command in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            status = main(command.split())
        except Late:
            status = "passed"
    print(json.dumps([status, said.getvalue()]))
assert "torch" not in sys.modules
"""


def without_torch(commands):
    """Each command's status and message. One that gets as far as importing torch has passed."""
    process = start("-c", CHILD, *commands)
    printed, complaint = process.communicate()
    assert process.returncode == 0, complaint
    return dict(zip(commands, map(json.loads, printed.splitlines()), strict=True))


@pytest.mark.parametrize("has_plugins", [False, True])
def test_mistakes_are_told_as_they_are_with_torch(has_plugins, capsys):
    shutil.copytree(Path(__file__).parents[1] / "model" / "saved" / "format2" / "bernstein", "saved")
    if not has_plugins:
        shutil.rmtree("plugins")
    for command, (status, said) in without_torch(ANYWHERE[:4] if has_plugins else ANYWHERE + WITH_NO_PLUGINS).items():
        assert main(command.split()) == status == 2, command
        # Other tests leave plugins in this process, which a list of choices would show.
        assert said.partition("Choose from")[0] == capsys.readouterr().err.partition("Choose from")[0]


OWN = """
from omegaconf import OmegaConf

OmegaConf.register_new_resolver("rate", lambda: 0.01, replace=True)

@ogive.register("".join(["nor", "mal"]))
class Normal(ogive.heads.Point):
    def __init__(self, floor: float = 0.1):
        super().__init__()
"""


def test_valid_commands_pass():
    assert train(*LINEAR, "out=run") == 0
    Path("plugins/tiny.py").write_text(PLUGINS + OWN)
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text("# @package _global_\nwidth: 3\noptim:\n  lr: 0.1\n")
    commands = [
        "train model=tiny model.width=3",
        "train model=linear model.name=tiny ~model.embedding ~model.bias ~model.start",
        "train head=normal head.floor=2",
        "train optim.lr=${rate:}",
        "train +width=3 model=mlp model.hidden=[${width}] optim.steps=null",
        "train --config-dir mine experiment=own width=4",
        "train --config-dir run --config-name config out=again",
        "train experiment=lstm_small trainer.max_time=5 guard=off",
        "train optim._target_=torch.optim.RMSprop +optim.alpha=0.9",
        "train --cfg job optim.lr=fast data.path=absent.csv",
        "train resume=run data.path=moved.csv",
        "train init=run model.bias=true",
        "train -m model=linear,mlp optim.lr=-1,0.1",
        "train -m model=tiny model.width=2,3",
        "train -m search=optuna optim.lr=interval(0.01,0.1)",
        "backtest folds=2 model=linear",
        "backtest model=dense start=5 every=2",
        "speed seconds=1",
    ]
    assert without_torch(commands) == {command: ["passed", ""] for command in commands}
    shutil.rmtree("plugins")
    plain = commands[4:13] + commands[14:]
    assert without_torch(plain) == {command: ["passed", ""] for command in plain}


def test_the_outline_is_up_to_date():
    assert outline.FILE.read_text("utf-8") == outlining.text(), "run: python -m ogive.config.outlining"


def test_a_changed_signature_changes_the_digest_and_a_changed_body_does_not():
    def digest(source):
        Path("probe.py").write_text(source)
        return outline.digest(Path("probe.py"))

    assert digest(PLUGINS) == digest(PLUGINS.replace("nn.Tanh()", "nn.ReLU()"))
    assert digest(PLUGINS) != digest(PLUGINS.replace("width: int", "width: float"))
    assert digest(PLUGINS) != digest(PLUGINS.replace('"quantile"', '"point"'))
