"""The command `ogive compare`, which ranks runs by validation CRPS. Choosing by the test score would spoil it."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ogive.cli import printing, summary
from ogive.core import OgiveError, listing
from ogive.run.comparing import ComparedRun, grouped, same_data_set, same_validation_rows
from ogive.run.folder import is_finished
from ogive.system import console, places
from ogive.system.places import COMMAND, MODULE_HEADER, is_run

_MOST_KEY_COLUMNS = 6  # beside the scores, more would not fit a terminal
_MOST_LISTED_KEYS = 20  # of those that differ too
_SCORES = ("val/crps", "test/crps", "test/rmse", "test/coverage90", "train/seconds")
_CRPS = re.compile(r"(val|test)/(.+/)?crps")  # of the run, or of one of its targets
_NOT_A_SCORE = re.compile(r"(.+/)?(train|outcome)/.*|epoch|step")


def compare(arguments: list[str]) -> None:
    """Print one table of all the finished runs in the named folders."""
    if not arguments:
        raise OgiveError("name the folders to compare, as in: ogive compare runs/sweep runs/houses")
    folders = [folder for name in arguments for folder in _finished_runs(places.named(name))]
    if not folders:
        raise OgiveError(f"there is no finished run in {listing(arguments)}.")
    each_once = {folder.resolve(): folder for folder in folders}
    show(list(each_once.values()))


def show(folders: Sequence[Path], swept_keys: Sequence[str] = ()) -> None:
    """Print the runs, and then a summary if they repeat over seeds or cannot all be ranked together."""
    runs = [ComparedRun.read(folder) for folder in folders]
    data_sets = grouped(runs, same_data_set)
    rankings = grouped([run for run in runs if not math.isnan(run.score("val/crps"))], same_validation_rows)
    differing, logged = _differing_keys(runs, swept_keys), _logged_scores(runs)
    _print_runs(runs, rankings, [*_SCORES, *logged], differing)

    keys = list(dict.fromkeys([*differing, *(key for run in runs for key in run.settings)]))
    variants = summary.variants_of(data_sets, keys)
    counts = [len(repeats) for of_data_set in variants for repeats in of_data_set.values()]
    if max(counts) > 1 or len(rankings) > 1 or len(data_sets) > 1:
        scores = [*dict.fromkeys(key for run in runs for key in run.metrics if _CRPS.fullmatch(key)), *logged]
        for of_data_set, (first, *_) in zip(variants, data_sets, strict=True):
            title = f" on the data set of {first.folder}," if len(data_sets) > 1 else ""
            summary.print_means(title, of_data_set, scores)
        if len(data_sets) > 1:
            summary.print_ratios(variants, scores)

    _warn_if_not_comparable(data_sets, rankings)
    if len(runs) > 1 and min(counts) == 1:
        are_plain_modules = all(is_run(run.folder, MODULE_HEADER) for run in runs)
        repeating = ": -m seed=0,1,2" if are_plain_modules else " on the same rows: -m seed=0,1,2 data.seed=0"
        console.note(f"A single seed gives no error bar. To repeat runs{repeating}")


def _print_runs(
    runs: list[ComparedRun], rankings: list[list[ComparedRun]], scores: list[str], differing: list[str]
) -> None:
    """Print each set of runs that share validation rows from best to worst, and then the runs that have none."""
    has_sets = len(rankings) > 1
    places_of: dict[ComparedRun, tuple[int | None, int | None]] = {}  # each run's rank, and the number of its set
    for number, ranking in enumerate(rankings, 1):
        has_rank = len(ranking) > 1 or not has_sets
        for rank, run in enumerate(sorted(ranking, key=lambda run: run.score("val/crps")), 1):
            places_of[run] = rank if has_rank else None, number
    places_of |= {run: (None, None) for run in runs if run not in places_of}

    scores = [key for key in scores if any(key in run.metrics for run in runs)]
    shown, left_out = differing[:_MOST_KEY_COLUMNS], differing[_MOST_KEY_COLUMNS:]
    header = ["rank", "run", *scores, *shown, *(["val/rows"] if has_sets else [])]
    rows: list[list[Any]] = []
    for run, (place, val_rows) in places_of.items():
        run_settings = [printing.setting(run.settings.get(key)) for key in shown]
        rows.append(
            [place, str(run.folder), *map(run.metrics.get, scores), *run_settings, *([val_rows] if has_sets else [])]
        )
    printing.table(header, rows)
    if left_out:
        print(f"These differ too: {listing(left_out, _MOST_LISTED_KEYS)}")


def _logged_scores(runs: list[ComparedRun]) -> list[str]:
    """List the numbers of runs that have no CRPS, such as those that a plain LightningModule logged."""
    plain_runs = [run for run in runs if not any(map(_CRPS.fullmatch, run.metrics))]
    names = dict.fromkeys(name for run in plain_runs for name in run.metrics if not math.isnan(run.score(name)))
    return [name for name in names if name not in _SCORES and not _NOT_A_SCORE.fullmatch(name)]


def _finished_runs(folder: Path) -> list[Path]:
    """List every finished run at or below `folder`, with 2 before 10. A backtest counts as one."""
    if not folder.exists():
        raise OgiveError(f"{folder} does not exist. Name the folder of a run, a sweep or a backtest.")
    has_folds = (folder / COMMAND).exists() and (folder / "fold1").is_dir()
    is_backtest = has_folds or is_run(folder / "fit1")
    if is_finished(folder) and (is_backtest or (folder / "config.yaml").is_file()):
        return [folder]
    if is_backtest or is_run(folder) or (folder / "error.txt").exists():
        console.warn(f"{folder} has not finished, and is left out.")
        return []
    children = [child for child in folder.glob("[!.]*") if child.is_dir() and not child.is_symlink()]
    children.sort(key=lambda child: (len(child.name), child))
    return [run for child in children for run in _finished_runs(child)]


def _differing_keys(runs: list[ComparedRun], swept_keys: Sequence[str]) -> list[str]:
    """List the keys in which the runs differ: the model first, and last those that may just be its defaults."""
    all_keys = dict.fromkeys(key for run in runs for key in run.settings)
    if swept_keys and all(key in all_keys for key in swept_keys):
        return list(swept_keys)  # any other key differs only because these do
    differing = []
    for key in all_keys:
        values = {repr(run.settings[key]) for run in runs if key in run.settings}
        if len(values) > 1:
            differing.append(key)
    return sorted(differing, key=lambda key: (key != "model", _follows_model(runs, key)))


def _follows_model(runs: list[ComparedRun], key: str) -> bool:
    """Tell whether the key has just one value for each model."""
    models = {run.settings.get("model") for run in runs}
    pairs = {(run.settings.get("model"), repr(run.settings.get(key))) for run in runs}
    return len(pairs) == len(models)


def _warn_if_not_comparable(data_sets: list[list[ComparedRun]], rankings: list[list[ComparedRun]]) -> None:
    if len(data_sets) > 1:
        firsts = [runs[0] for runs in data_sets]
        keys = ["data.path", "data.example", *(key for run in firsts for key in run.problem)]
        unlike = listing(summary.telling_keys([firsts], keys)) or "their data"
        console.warn(f"these runs differ in {unlike}, so their scores do not measure the same thing.")
    if len(rankings) > len(data_sets):
        console.note(
            "Runs are ranked only among those with the same val/rows, which follow data.seed (or else seed), "
            "data.val and the number of folds that the members hold out."
        )
    if unranked := [run.folder for runs in data_sets for run in runs if math.isnan(run.score("val/crps"))]:
        console.warn(f"there is no val/crps, so these are not ranked: {listing(unranked)}.")
