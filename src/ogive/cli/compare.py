"""The command `ogive compare`, which ranks runs by validation CRPS. Choosing by the test score would spoil it."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ogive.cli import printing
from ogive.config import flat, without_keys
from ogive.core import OgiveError, listing
from ogive.run.folder import is_finished
from ogive.system import console, places
from ogive.system.places import COMMAND, is_run

_MOST_KEY_COLUMNS = 6  # beside the scores, more would not fit a terminal
_MOST_LISTED_KEYS = 20  # of those that differ too
_SCORES = ("val/crps", "test/crps", "test/rmse", "test/coverage90", "train/seconds")
# The settings that decide what a score measures: which rows, which target and which split.
_PROBLEM_KEYS = (
    *("data.path", "data.example"),
    *("data.target", "data.weight", "data.exposure", "data.censored", "data.group"),
    *("data.time", "data.series", "data.horizon", "data.gap"),
    *("data.test", "data.test_path", "data.val", "data.until", "folds", "origins"),
)


class ComparedRun(NamedTuple):
    """A finished run or backtest, which is one row of the table."""

    folder: Path
    metrics: dict[str, Any]
    settings: dict[str, Any]  # by dotted key, with `model` for `model.name`

    @property
    def score(self) -> float:
        """The validation CRPS, or infinity if there is none."""
        score = self.metrics.get("val/crps")
        return score if isinstance(score, int | float) and math.isfinite(score) else math.inf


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
    """Print the runs from best to worst, with the settings in which they differ."""
    runs = sorted(map(_read_run, folders), key=lambda run: run.score)
    scores = [key for key in _SCORES if any(key in run.metrics for run in runs)]
    differing = _differing_keys(runs, swept_keys)
    shown, left_out = differing[:_MOST_KEY_COLUMNS], differing[_MOST_KEY_COLUMNS:]
    rows = []
    for rank, run in enumerate(runs, 1):
        run_scores = [run.metrics.get(key) for key in scores]
        run_settings = [_setting_text(run.settings.get(key)) for key in shown]
        rows.append([rank if math.isfinite(run.score) else None, str(run.folder), *run_scores, *run_settings])
    printing.table(["rank", "run", *scores, *shown], rows)
    if left_out:
        print(f"These differ too: {listing(left_out, _MOST_LISTED_KEYS)}")
    _warn_if_not_comparable(runs)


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


def _read_run(folder: Path) -> ComparedRun:
    try:
        metrics = dict(json.loads((folder / "metrics.json").read_bytes()))
        first_fit = "fold1" if "folds" in metrics else "fit1" if "origins" in metrics else "."  # of a backtest
        config = flat(dict(yaml.safe_load((folder / first_fit / "config.yaml").read_bytes())))
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise OgiveError(f"the run in {folder} cannot be read: {str(error).splitlines()[0]}") from error
    unused_source = "data.example" if config.get("data.path") else "data.path"
    config = without_keys(config, unused_source, "out", "resume")
    settings = {key.removesuffix(".name"): value for key, value in config.items()}
    backtest_settings = {key: metrics.get(key) for key in ("folds", "origins", "fits")}
    return ComparedRun(folder, metrics, settings | backtest_settings)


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


def _setting_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return "[" + ",".join(map(str, value)) + "]"
    return "-" if value is None else str(value)


def _warn_if_not_comparable(runs: list[ComparedRun]) -> None:
    unlike = []
    for key in _PROBLEM_KEYS:
        values = {repr(run.settings.get(key) or None) for run in runs}  # absent, null, 0 and [] count as the same
        if len(values) > 1:
            unlike.append(key)
    if unlike:
        console.warn(f"these runs differ in {listing(unlike)}, so their scores do not measure the same thing.")
    if unranked := [run.folder for run in runs if math.isinf(run.score)]:
        console.warn(f"with nothing held out there is no val/crps, so these are not ranked: {listing(unranked)}.")
