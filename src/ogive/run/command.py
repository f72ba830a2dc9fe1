"""The folder of a sweep, a search or a backtest: a run in each subfolder, and the command that makes them."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from ogive.config import UNSAID, Config, flat
from ogive.config import overrides as grammar
from ogive.config.composing import Composer
from ogive.config.overrides import resume_key
from ogive.config.request import Request
from ogive.core import OgiveError
from ogive.run.folder import TARGETS, config_text, has_work, held, refuse_if_used
from ogive.system import atomic, places, ranks, signals
from ogive.system.places import COMMAND, is_run

ERROR, STUDY = "error.txt", "study.log"
SCHEDULE = ("start", "every", "refit", "compare", "quantiles")  # the keys of a backtest that has no folds
_FREE = ("search.trials", "search.parallel", "hydra/launcher", "hydra.launcher")  # may change on resuming
_NOT_KEPT = ("out", "resume", "hydra.sweep.dir")


def recalled(request: Request) -> Request:
    """With `resume=` naming such a folder, the command that began it. It may be repeated too, but not changed."""
    name = request.value("resume")
    if name is None:
        return request
    folder = places.named(name)
    if _settings(_read(folder.absolute().parent).get("overrides", [])).keys() & {"folds", *SCHEDULE}:
        raise OgiveError(f"{folder} is one fold of a backtest. Use {resume_key(folder.parent)}.")
    if not (saved := _read(folder)):
        return request
    given, earlier = _settings(request.overrides), _settings(saved["overrides"])
    for key, override in given.items():
        if not key.startswith(_FREE) and earlier.get(key) != override:
            raise OgiveError(f"resume carries {folder} on as it was planned, so {key} cannot change.")
    if (out := request.value("out")) and places.named(out).resolve() != folder.resolve():
        raise OgiveError(f"resume carries on in {folder}. Leave out out=.")
    paths = [grammar.value_of([earlier[key]], key) for key in grammar.PATHS & earlier.keys()]
    if saved["cwd"] != str(Path.cwd()) and any(path and not places.named(path).is_absolute() for path in paths):
        raise OgiveError(f"the paths of {folder} are relative to {saved['cwd']}. Resume it from there.")
    if "hydra/launcher" in given and given["hydra/launcher"] != earlier.get("hydra/launcher"):
        earlier = {key: override for key, override in earlier.items() if not key.startswith("hydra.launcher")}
    overrides = [*(earlier | given).values(), *saved["unsaid"], f"resume={folder}"]
    return request._replace(overrides=overrides, composer=Composer(*saved["config"]), multirun=saved["multirun"])


@contextmanager
def claimed(out: Path, request: Request, repeatable: bool = False) -> Iterator[None]:
    """Hold the folder. It must be new, or resumed, or with `repeatable` have been made by the same command."""
    with ExitStack() as stack:
        stack.enter_context(signals.advising(f"Carry on with: ogive train {resume_key(out)}"))
        if ranks.is_first():
            stack.enter_context(held(out))
            _begin(out, request, repeatable)
        yield


def _begin(out: Path, request: Request, repeatable: bool) -> None:
    saved, directory = _read(out), request.composer.directory
    if request.value("resume") and not saved:
        raise OgiveError(f"{out} holds no sweep or backtest to resume. For a single run: ogive train resume=DIR.")
    is_repeated = repeatable and saved and _plan(saved["overrides"]) == _plan(request.overrides)
    if not request.value("resume") and not is_repeated:
        if saved and not any(map(has_work, members(out))):
            _forget(out)
        refuse_if_used(out)
        if used := next((child for child in out.iterdir() if has_work(child)), None):
            raise OgiveError(f"{out} already holds the run {used.name}. Choose another out=.")
    plan = {
        "overrides": list(_settings(request.overrides).values()),
        "config": [directory and str(places.named(directory).absolute()), request.composer.name],
        "multirun": request.multirun,
        "cwd": str(Path.cwd()),
        "format": 2,
    }
    atomic.write(out / COMMAND, json.dumps(plan, indent=1) + "\n")


def _forget(out: Path) -> None:
    """A command that trained nothing, say for a mistyped column, does not keep its corrected self out."""
    for folder in members(out):
        for name in ("config.yaml", ERROR):
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
    for name in (STUDY, COMMAND):
        (out / name).unlink(missing_ok=True)


def members(out: Path) -> list[Path]:
    """The runs below `out`, failed ones included, with 2 before 10."""
    folders = {path.parent for name in ("config.yaml", ERROR) for path in out.rglob(name)}
    runs = [folder for folder in folders - {out} if is_run(folder) or (folder / ERROR).exists()]
    runs = [run for run in runs if not (run.parent.name == TARGETS and is_run(run.parents[1]))]
    return sorted(runs, key=lambda folder: (len(str(folder)), folder))


def fold_of(run: Path) -> tuple[int, int] | None:
    """Which of how many folds a run is, if it belongs to a backtest."""
    folds, number = grammar.value_of(_read(run.parent).get("overrides", []), "folds"), run.name.removeprefix("fold")
    return (int(number) - 1, int(folds)) if folds and number.isdecimal() else None


def carried_on(config: Config, folder: Path) -> Config:
    """The config of one member, which resumes if it has been at work before."""
    config = config | {"out": str(folder), "resume": None}
    if not has_work(folder):
        return config
    saved, wanted = (folder / "config.yaml").read_text(encoding="utf-8"), config_text(folder, config)
    if _decisive(saved) != _decisive(wanted):
        raise OgiveError(f"{folder} holds a run with other settings. Choose another out=.")
    return config | {"resume": str(folder)}


def _decisive(text: str) -> Config:
    """The keys of a config.yaml that decide the result."""
    keys = UNSAID | flat(yaml.safe_load(text) | {"out": None})
    return {key: value for key, value in keys.items() if not key.startswith(("logger.", "callbacks."))}


def _settings(overrides: list[str]) -> dict[str, str]:
    by_key = {grammar.split(override)[1]: override for override in overrides}
    return {key: override for key, override in by_key.items() if key not in _NOT_KEPT}


def _plan(overrides: list[str]) -> dict[str, str]:
    return {key: override for key, override in _settings(overrides).items() if not key.startswith(_FREE)}


def _read(folder: Path) -> dict[str, Any]:
    path = folder / COMMAND
    if not path.is_file():
        return {}
    try:
        saved = json.loads(path.read_bytes())
        unsaid = [f"++{key}={value}" for key, value in UNSAID.items() if value is not None and "format" not in saved]
        return {key: saved[key] for key in ("overrides", "config", "multirun", "cwd")} | {"unsaid": unsaid}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise OgiveError(f"{path} is damaged, or Ogive did not write it. Choose another out=.") from error
