"""A finished run as it is compared, and the rules for which runs were scored on the same rows."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from ogive.config import FROM_A_FRAME, flat, without_keys
from ogive.core import OgiveError

_BACKTEST_KEYS = ("folds", "origins", "start", "end")
# These `data.` keys leave the problem as it is. Any other, such as a data plugin's own, is taken to change it.
_SAME_PROBLEM_KEYS = {
    *("features", "drop", "categorical", "numeric", "static", "past", "future", "lookback", "seasons", "holidays"),
    *("outcome", "lower", "upper", "scale", "ranks", "unknown", "batch_size", "device_memory_mb"),
    *("text", "ensemble", "increasing", "decreasing", "events", "adapt"),
    *("path", "example", "val", "seed", "given"),
}


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """A finished run or backtest."""

    folder: Path
    metrics: dict[str, Any]
    settings: dict[str, Any]  # by dotted key, with `model` for `model.name`

    @classmethod
    def read(cls, folder: Path) -> "ComparedRun":
        try:
            metrics = dict(json.loads((folder / "metrics.json").read_bytes()))
            first_fit = "fold1" if "folds" in metrics else "fit1" if "origins" in metrics else "."  # of a backtest
            config = flat(dict(yaml.safe_load((folder / first_fit / "config.yaml").read_bytes())))
        except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
            raise OgiveError(f"the run in {folder} cannot be read: {str(error).splitlines()[0]}") from error
        unused_source = "data.example" if config.get("data.path") else "data.path"
        config = without_keys(config, unused_source, "out", "resume")
        settings = {key.removesuffix(".name"): value for key, value in config.items()}
        return cls(folder, metrics, settings | {key: metrics.get(key) for key in (*_BACKTEST_KEYS, "fits")})

    def score(self, name: str) -> float:
        """Return a score, or NaN if the run has no finite number of that name."""
        score = self.metrics.get(name)
        return score if isinstance(score, int | float) and math.isfinite(score) else math.nan

    @property
    def seeds(self) -> tuple[Any, Any]:
        """The seed of the training, and that of the split."""
        seed, split_seed = self.settings.get("seed"), self.settings.get("data.seed")
        return seed, seed if split_seed is None else split_seed

    @cached_property
    def fingerprints(self) -> dict[str, list[str]]:
        """The hashes of the `data`, and of the `test` and `val` rows, for each target. Earlier releases saved none."""
        by_part: dict[str, list[str]] = {}
        for key, value in self.metrics.items():
            if key.startswith("fingerprint/"):
                by_part.setdefault(key.rpartition("/")[2], []).append(value)
        return by_part

    @cached_property
    def problem(self) -> dict[str, Any]:
        """The settings, other than the file and the seeds, that decide what is predicted and how it is tested."""
        data_keys = [key for key in self.settings if key.startswith("data.")]
        keys = [key for key in data_keys if key.removeprefix("data.") not in _SAME_PROBLEM_KEYS]
        values = {key: self.settings.get(key) for key in ("data", *keys, *_BACKTEST_KEYS)}
        return {key: value for key, value in values.items() if value not in (None, [])}

    @property
    def source(self) -> Any:
        """The name of the data. A frame has none, so its baseline's score stands in, which other rows would change."""
        if self.settings.get("data.path") == FROM_A_FRAME:
            return self.metrics.get("baseline/crps", self.folder)
        return self.settings.get("data.path") or self.settings.get("data.example")


def same_data_set(run: ComparedRun, other: ComparedRun) -> bool:
    """Tell whether two runs have the same test rows, or else splits of the same problem."""
    if _fingerprints_agree("test", run, other, if_unknown=False):
        return True
    same_data = _fingerprints_agree("data", run, other, if_unknown=run.source == other.source)
    return same_data and run.problem == other.problem


def same_test_rows(run: ComparedRun, other: ComparedRun) -> bool:
    """Tell whether two runs were tested on the same rows."""
    same_split = run.seeds[1] == other.seeds[1] and same_data_set(run, other)
    return _fingerprints_agree("test", run, other, if_unknown=same_split)


def same_validation_rows(run: ComparedRun, other: ComparedRun) -> bool:
    """Tell whether two runs held out the same folds. How many there are follows the model and its members."""
    layout_keys = ("model", "model.members", "data.val", "data.path", "fits")
    same_layout = all(run.settings.get(key) == other.settings.get(key) for key in layout_keys)
    same_split = run.seeds[1] == other.seeds[1]
    return _fingerprints_agree("val", run, other, if_unknown=same_layout and same_split) and same_data_set(run, other)


def is_copy(run: ComparedRun, other: ComparedRun) -> bool:
    """Tell whether two runs of like settings drew the same luck. Where splits are in time, data.seed adds none."""
    return run.seeds == other.seeds or (run.seeds[0] == other.seeds[0] and same_validation_rows(run, other))


def _fingerprints_agree(part: str, run: ComparedRun, other: ComparedRun, if_unknown: bool) -> bool:
    if part in run.fingerprints and part in other.fingerprints:
        return run.fingerprints[part] == other.fingerprints[part]
    return if_unknown


def grouped(runs: Iterable[ComparedRun], alike: Callable[[ComparedRun, ComparedRun], bool]) -> list[list[ComparedRun]]:
    """Put each run in the first group to all of whose runs it is alike, or else in a new one."""
    groups: list[list[ComparedRun]] = []
    for run in runs:
        group = next((group for group in groups if all(alike(run, other) for other in group)), None)
        if group is None:
            groups.append([run])
        else:
            group.append(run)
    return groups
