"""The command `ogive train`, which does one run or a sweep, or resumes either of those or a backtest."""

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

_SWEEP_KEYS = ("search", "hydra/launcher", "hydra/sweeper", "hydra.sweep.dir", "hydra.mode")


def train(arguments: list[str]) -> int:
    """Do what the arguments ask for, and return the exit status."""
    request = command.recalled(parse(arguments))
    if request.only_prints_config:
        _print_config(request)
        return 0
    if backtest_key := is_backtest(request):
        if _resumes_a_backtest(request):
            return run_backtest(request)
        if backtest_key == "folds" or not _is_key_of_users_config(backtest_key, request):
            raise OgiveError(f"{backtest_key}= is for `ogive backtest`, which takes all of train's keys too.")
    if request.multirun:
        return multirun(request)
    _train_once(request)
    return 0


def _print_config(request: Request) -> None:
    config = request.config()
    if config["out"]:
        config = placed(config, config["out"])
    print(OmegaConf.to_yaml(OmegaConf.create(escaped(config))), end="")


def _resumes_a_backtest(request: Request) -> bool:
    resumed = request.value("resume")
    return resumed is not None and (places.named(resumed) / places.COMMAND).exists() and not request.multirun


def _is_key_of_users_config(key: str, request: Request) -> bool:
    """Tell whether the user's config has a top-level key of the same name as a backtest's."""
    experiments = [override for override in request.overrides if override.startswith("experiment=")]
    return key in request.composer.compose(experiments)


def _train_once(request: Request) -> None:
    for key in _SWEEP_KEYS:
        if request.value(key) and not request.value("resume"):
            raise OgiveError(f"{key}= is for sweeps. Add -m.")
    config = request.config()
    if config.get("search"):
        raise OgiveError("this config has a search, which is a sweep. Add -m.")
    job = Job(config)
    job.refuse_idle_ranks()
    out = config.get("out") or request.value("hydra.run.dir") or folder.fresh_name(config["model"]["name"])
    job.config["out"] = ranks.agreed(str(out))  # each rank would make up another name
    model = launch(job)
    printing.run_summary(model.metrics, job.config["out"])
