"""The command `ogive train -m`, which runs a sweep or a search, and prints how it went."""

from pathlib import Path

from ogive.cli import compare
from ogive.config.overrides import resume_key
from ogive.config.request import Request
from ogive.run import command
from ogive.run.folder import is_finished
from ogive.run.sweep import Sweep, SweepEnding, planned, run_sweep
from ogive.system import console

_CRASHED, _BAD_INPUT = 1, 2  # exit statuses
_LONGEST_CAUSE = 1000  # characters; a launcher's error may quote a job's whole log


def multirun(request: Request) -> int:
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
    finished = [run for run in runs if is_finished(run)]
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
