"""`ogive train`."""

from omegaconf import OmegaConf

from ogive.cli import printing
from ogive.cli.backtest import run_folds
from ogive.cli.multirun import multirun
from ogive.config.interpolation import placed
from ogive.config.job import Job
from ogive.config.overrides import escaped
from ogive.config.request import parse
from ogive.core import OgiveError
from ogive.run import command, folder
from ogive.run.launch import launch
from ogive.system import ranks


def train(arguments: list[str]) -> int:
    request = command.recalled(parse(arguments))
    if request.show:
        config = request.config()
        config = placed(config, config["out"]) if config["out"] else config
        print(OmegaConf.to_yaml(OmegaConf.create(escaped(config))), end="")
        return 0
    if request.value("folds"):
        if not request.value("resume"):
            raise OgiveError("folds= is for `ogive backtest`, which takes all of train's keys too.")
        return run_folds(request)
    if request.multirun:
        return multirun(request)
    for key in ("search", "hydra/launcher", "hydra/sweeper", "hydra.sweep.dir", "hydra.mode"):
        if request.value(key) and not request.value("resume"):
            raise OgiveError(f"{key}= is for sweeps. Add -m.")

    config = request.config()
    if config.get("search"):
        raise OgiveError("this config has a search, which is a sweep. Add -m.")
    job = Job(config)
    job.refuse_idle_ranks()
    out = config.get("out") or request.value("hydra.run.dir") or folder.fresh_name(config["model"]["name"])
    config["out"] = ranks.agreed(str(out))
    printing.run_summary(launch(job).metrics, config["out"])
    return 0
