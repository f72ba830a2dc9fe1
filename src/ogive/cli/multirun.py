"""`ogive train -m`: runs a sweep or a search, and prints how it went."""

from ogive.cli import compare
from ogive.config.overrides import resume_key
from ogive.config.request import Request
from ogive.run import command
from ogive.run.folder import is_finished
from ogive.run.sweep import Sweep, planned, run_sweep
from ogive.system import console


def multirun(request: Request) -> int:
    """A trial that fails is part of searching, so a search's status is 0 if any trial finished."""
    with planned(request) as sweep:
        if is_search := sweep.config.get("search"):
            from ogive.run.search import search  # needs Optuna
        ending = search(sweep, request) if is_search else run_sweep(sweep, request)
    status = _summary(sweep, ending.jobs, ending.lost)
    if ending.best:
        print(f"\nBest: {ending.best}")
        return 0
    return status or 2 * bool(is_search)


def _summary(sweep: Sweep, expected: int, lost: Exception | None) -> int:
    """Print the ranking and the failures. The status is 2 if the input is at fault for all of those, else 1."""
    folders = command.members(sweep.out)
    finished = [folder for folder in folders if is_finished(folder)]
    if finished:
        print()
        compare.show(finished, sweep.task.swept)
    status = 0
    for folder in folders:
        if folder not in finished and (folder / command.ERROR).exists():
            label, _, cause = (folder / command.ERROR).read_text(encoding="utf-8").rstrip().partition("\n")
            is_crash = "Traceback (most recent call last):" in cause
            cause = f"{cause.splitlines()[-1]}\nThe traceback is in {folder / command.ERROR}." if is_crash else cause
            console.say("failed", f"{folder} ({label})\n{cause}")
            status = 1 if is_crash else status or 2
    if lost:
        console.say("error", f"the launcher gave up: {type(lost).__name__}: {str(lost).strip()[:1000]}")
        console.say("hint", f"to run the jobs that are left: ogive train {resume_key(sweep.out)}")
    if status or lost:
        console.note(f"{len(finished)} of {max(expected, len(folders))} jobs finished.")
    return 1 if lost else status
