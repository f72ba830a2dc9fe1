"""`ogive train`."""

from omegaconf import OmegaConf

from ogive.cli import printing
from ogive.cli.backtest import is_backtest, run_backtest
from ogive.cli.multirun import multirun
from ogive.config.interpolation import placed
from ogive.config.job import Job
from ogive.config.overrides import escaped
from ogive.config.request import Request, parse
from ogive.core import OgiveError
from ogive.run import command, folder
from ogive.run.launch import launch
from ogive.system import places, ranks


def train(arguments: list[str]) -> int:
    request = command.recalled(parse(arguments))
    if request.show:
        config = request.config()
        config = placed(config, config["out"]) if config["out"] else config
        print(OmegaConf.to_yaml(OmegaConf.create(escaped(config))), end="")
        return 0
    if key := is_backtest(request):
        if (
            request.value("resume")
            and (places.named(request.value("resume")) / places.COMMAND).exists()
            and not request.multirun
        ):
            return run_backtest(request)
        if key == "folds" or key not in _own_keys(request):
            raise OgiveError(f"{key}= is for `ogive backtest`, which takes all of train's keys too.")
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


def _own_keys(request: Request) -> set[str]:
    """A user's config may have a key of the same name as a backtest's."""
    return set(request.composer.compose([own for own in request.overrides if own.startswith("experiment=")]))
