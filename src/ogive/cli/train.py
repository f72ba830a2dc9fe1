"""The command `ogive train`, which does one run or a sweep, or resumes either of those or a backtest."""

from pathlib import Path

from omegaconf import OmegaConf

from ogive.cli import compare, printing
from ogive.cli.backtest import is_backtest, run_backtest
from ogive.config.interpolation import placed
from ogive.config.module_job import ModuleJob, job_of
from ogive.config.overrides import escaped, resume_key
from ogive.config.request import Request, parse
from ogive.core import OgiveError
from ogive.run import command, folder
from ogive.run.launch import metrics_of
from ogive.run.sweep import Sweep, SweepEnding, planned, run_sweep
from ogive.system import console, places, ranks

_SWEEP_KEYS = ("search", "hydra/launcher", "hydra/sweeper", "hydra.sweep.dir", "hydra.mode")
_CRASHED, _BAD_INPUT = 1, 2  # exit statuses
_LONGEST_CAUSE = 1000  # characters; a launcher's error may quote a job's whole log


def train(arguments: list[str]) -> int:
    """Do what the arguments ask for, and return the exit status."""
    request = command.recalled(parse(arguments))
    if request.only_prints_config:
        config = request.config()
        shown = placed(config, config["out"]) if config["out"] else config
        print(OmegaConf.to_yaml(OmegaConf.create(escaped(shown))), end="")
        return 0
    if backtest_key := is_backtest(request):
        resumed = request.value("resume")
        if resumed and (places.named(resumed) / places.COMMAND).exists() and not request.multirun:
            return run_backtest(request)
        # The user's own config may have a top-level key of the same name as a backtest's.
        experiments = [override for override in request.overrides if override.startswith("experiment=")]
        if backtest_key == "folds" or backtest_key not in request.composer.compose(experiments):
            raise OgiveError(f"{backtest_key}= is for `ogive backtest`, which takes all of train's keys too.")
    if request.multirun:
        return _multirun(request)
    _train_once(request)
    return 0


def _train_once(request: Request) -> None:
    for key in _SWEEP_KEYS:
        if request.value(key) and not request.value("resume"):
            raise OgiveError(f"{key}= is for sweeps. Add -m.")
    config = request.config()
    if config.get("search"):
        raise OgiveError("this config has a search, which is a sweep. Add -m.")
    job = job_of(config)
    job.refuse_idle_ranks()
    out = config.get("out") or request.value("hydra.run.dir") or folder.fresh_name(config["model"]["name"])
    job.config["out"] = ranks.agreed(str(out))  # each rank would make up another name
    print_summary = printing.module_summary if isinstance(job, ModuleJob) else printing.run_summary
    print_summary(metrics_of(job), job.config["out"])


def _multirun(request: Request) -> int:
    """Run the jobs, and return the exit status."""
    with planned(request) as sweep:
        is_search = bool(sweep.config.get("search"))
        if is_search:
            from ogive.run.search import search  # needs Optuna

            ending = search(sweep, request)
        else:
            ending = run_sweep(sweep, request)
    status = _print_summary(sweep, ending)
    if not is_search:
        return status
    if ending.best is None:
        return status or _BAD_INPUT
    print(f"\nBest: {ending.best}")
    return 0  # a trial that fails is part of searching


def _print_summary(sweep: Sweep, ending: SweepEnding) -> int:
    """Print the ranking and the failures, and return the exit status that they call for."""
    runs = command.runs_below(sweep.out)
    finished = [run for run in runs if folder.is_finished(run)]
    if finished:
        print()
        compare.show(finished, sweep.swept_keys)
    failed = [run for run in runs if run not in finished and (run / command.ERROR).exists()]
    statuses = [_print_failure(run) for run in failed]
    if error := ending.launcher_error:
        console.say("error", f"the launcher gave up: {type(error).__name__}: {str(error).strip()[:_LONGEST_CAUSE]}")
        console.say("hint", f"to run the jobs that are left: ogive train {resume_key(sweep.out)}")
        statuses.append(_CRASHED)
    if not statuses:
        return 0
    console.note(f"{len(finished)} of {max(ending.planned_jobs, len(runs))} jobs finished.")
    return _CRASHED if _CRASHED in statuses else _BAD_INPUT


def _print_failure(run: Path) -> int:
    """Print why a job failed, and return the exit status that it would have had as a single run."""
    error_file = run / command.ERROR
    label, _, cause = error_file.read_text(encoding="utf-8").rstrip().partition("\n")
    is_crash = "Traceback (most recent call last):" in cause
    if is_crash:
        cause = f"{cause.splitlines()[-1]}\nThe traceback is in {error_file}."
    console.say("failed", f"{run} ({label})\n{cause}")
    return _CRASHED if is_crash else _BAD_INPUT
