"""`ogive train`."""

from omegaconf import OmegaConf

from ogive import _folder, _ranks
from ogive._cli import printing, runs
from ogive._cli.backtest import run_folds
from ogive._cli.request import parse
from ogive._config.job import Job
from ogive._config.overrides import escaped
from ogive._errors import OgiveError
from ogive._launch import launch


def train(arguments: list[str]) -> int:
    request = runs.recalled(parse(arguments))
    if request.show:
        print(OmegaConf.to_yaml(OmegaConf.create(escaped(request.config()))), end="")
        return 0
    if request.value("folds"):
        if not request.value("resume"):
            raise OgiveError("folds= is for `ogive backtest`, which takes all of train's keys too.")
        return run_folds(request)
    if request.multirun:
        from ogive._cli.sweep import multirun

        return multirun(request)
    for key in ("search", "hydra/launcher", "hydra/sweeper", "hydra.sweep.dir", "hydra.mode"):
        if request.value(key) and not request.value("resume"):
            raise OgiveError(f"{key}= is for sweeps. Add -m.")

    config = request.config()
    if config.get("search"):
        raise OgiveError("this config has a search, which is a sweep. Add -m.")
    job = Job(config)
    job.refuse_idle_ranks()
    out = config.get("out") or request.value("hydra.run.dir") or _folder.fresh_name(config["model"]["name"])
    config["out"] = _ranks.agreed(str(out))
    printing.run_summary(launch(job).metrics, config["out"])
    return 0
