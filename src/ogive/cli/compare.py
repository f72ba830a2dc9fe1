"""`ogive compare`: runs in one table, ranked by validation CRPS. Choosing by the test score would spoil that score."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ogive.cli import printing
from ogive.config import flat
from ogive.core import OgiveError, listing
from ogive.run.folder import COMMAND, is_finished, is_run
from ogive.system import console, places

_MOST_KEYS = 6
_SCORES = ("val/crps", "test/crps", "test/rmse", "test/coverage90", "train/seconds")
_TASK = (
    "path",
    "example",
    "target",
    "weight",
    "exposure",
    "censored",
    "group",
    "time",
    "series",
    "horizon",
    "gap",
    "test",
    "test_path",
    "val",
    "until",
)


class Entry(NamedTuple):
    folder: Path
    metrics: dict[str, Any]
    settings: dict[str, Any]

    @property
    def score(self) -> float:
        score = self.metrics.get("val/crps")
        return score if isinstance(score, int | float) and math.isfinite(score) else math.inf


def compare(arguments: list[str]) -> None:
    if not arguments:
        raise OgiveError("name the folders to compare, as in: ogive compare runs/sweep runs/houses")
    folders = [folder for name in arguments for folder in _finished(places.named(name))]
    if not folders:
        raise OgiveError(f"there is no finished run in {listing(arguments)}.")
    show(list({folder.resolve(): folder for folder in folders}.values()))


def _finished(folder: Path) -> list[Path]:
    """Every run at or below `folder`. A backtest counts as one."""
    if not folder.exists():
        raise OgiveError(f"{folder} does not exist. Name the folder of a run, a sweep or a backtest.")
    is_backtest = ((folder / COMMAND).exists() and (folder / "fold1").is_dir()) or is_run(folder / "fit1")
    if is_finished(folder) and (is_backtest or (folder / "config.yaml").is_file()):
        return [folder]
    if is_backtest or is_run(folder) or (folder / "error.txt").exists():
        console.warn(f"{folder} has not finished, and is left out.")
        return []
    children = [child for child in folder.glob("[!.]*") if child.is_dir() and not child.is_symlink()]
    return [run for child in sorted(children, key=lambda path: (len(path.name), path)) for run in _finished(child)]


def _read(folder: Path) -> Entry:
    try:
        metrics = dict(json.loads((folder / "metrics.json").read_bytes()))
        config = folder / ("fold1" if "folds" in metrics else "fit1" if "origins" in metrics else "") / "config.yaml"
        settings = flat(dict(yaml.safe_load(config.read_bytes())))
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise OgiveError(f"the run in {folder} cannot be read: {str(error).splitlines()[0]}") from error
    settings.pop("data.example" if settings.get("data.path") else "data.path", None)
    settings = {key.removesuffix(".name"): value for key, value in settings.items() if key not in ("out", "resume")}
    return Entry(folder, metrics, settings | {key: metrics.get(key) for key in ("folds", "origins", "fits")})


def show(folders: Sequence[Path], swept: Sequence[str] = ()) -> None:
    """`swept` are the keys that were varied on purpose. Other keys differ only because those do."""
    entries = sorted(map(_read, folders), key=lambda entry: entry.score)
    keys = dict.fromkeys(key for entry in entries for key in entry.settings)
    differing = [key for key in keys if len({repr(e.settings[key]) for e in entries if key in e.settings}) > 1]
    differing.sort(key=lambda key: (key != "model", _follows_model(entries, key)))
    if swept and all(key in keys for key in swept):
        differing = list(swept)
    shown, scores = differing[:_MOST_KEYS], [key for key in _SCORES if any(key in e.metrics for e in entries)]
    rows = [
        [
            rank if math.isfinite(entry.score) else None,
            str(entry.folder),
            *(entry.metrics.get(key) for key in scores),
            *(_text(entry.settings, key) for key in shown),
        ]
        for rank, entry in enumerate(entries, 1)
    ]
    printing.table(["rank", "run", *scores, *shown], rows)
    if rest := differing[_MOST_KEYS:]:
        print(f"These differ too: {listing(rest, 20)}")
    _warn_if_unlike(entries)


def _follows_model(entries: list[Entry], key: str) -> bool:
    """Whether the key may just be each model's own default."""
    pairs = {(entry.settings.get("model"), repr(entry.settings.get(key))) for entry in entries}
    return len(pairs) == len({model for model, _ in pairs})


def _text(settings: dict[str, Any], key: str) -> str:
    value = settings.get(key)
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return "[" + ",".join(map(str, value)) + "]"
    return "-" if value is None else str(value)


def _warn_if_unlike(entries: list[Entry]) -> None:
    keys = [*(f"data.{name}" for name in _TASK), "folds", "origins"]
    if unlike := [key for key in keys if len({repr(entry.settings.get(key) or None) for entry in entries}) > 1]:
        console.warn(f"these runs differ in {listing(unlike)}, so their scores do not measure the same thing.")
    if unranked := [entry.folder for entry in entries if not math.isfinite(entry.score)]:
        console.warn(f"with nothing held out there is no val/crps, so these are not ranked: {listing(unranked)}.")
