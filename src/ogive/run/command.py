"""The folder of a sweep, a search or a backtest: a run in each subfolder, and the command that makes them."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from ogive.config import FORMAT_1_DEFAULTS, FORMAT_2_DEFAULTS, Config, flat
from ogive.config import overrides as grammar
from ogive.config.composing import Composer
from ogive.config.overrides import resume_key
from ogive.config.request import Request
from ogive.core import OgiveError
from ogive.run.folder import TARGETS, config_text, has_work, held, refuse_if_used
from ogive.system import atomic, places, ranks, signals
from ogive.system.places import COMMAND, is_run

ERROR = "error.txt"  # in the folder of a job that failed
STUDY = "study.log"  # Optuna's record of a search
SCHEDULE = ("start", "every", "refit", "compare", "quantiles")  # the keys of a backtest that has no folds
FOLDER_KEYS = ("out", "resume", "hydra.sweep.dir")  # these say where a command works, and not what it does
_FORMAT, _LACKED_BY_FORMAT = 3, {1: FORMAT_1_DEFAULTS, 2: FORMAT_2_DEFAULTS}
_FREE_ON_RESUME = ("search.trials", "search.parallel", "hydra/launcher", "hydra.launcher")


@dataclass(frozen=True)
class SavedCommand:
    """The command that began a folder, as command.json holds it."""

    overrides: list[str]
    composer: Composer
    multirun: bool
    cwd: str
    format: int = _FORMAT

    @classmethod
    def read(cls, folder: Path) -> "SavedCommand | None":
        """Read the folder's command, if it has one."""
        path = folder / COMMAND
        if not path.is_file():
            return None
        try:
            saved = json.loads(path.read_bytes())
            composer = Composer(*saved["config"])
            return cls(saved["overrides"], composer, saved["multirun"], saved["cwd"], saved.get("format", 1))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise OgiveError(f"{path} is damaged, or Ogive did not write it. Choose another out=.") from error


def recalled(request: Request) -> Request:
    """If `resume=` names such a folder, return the command that began it. It may be repeated too, but not changed."""
    name = request.value("resume")
    if name is None:
        return request
    folder = places.named(name)
    enclosing = SavedCommand.read(folder.absolute().parent)
    if enclosing and _by_key(enclosing.overrides).keys() & {"folds", *SCHEDULE}:
        raise OgiveError(f"{folder} is one fold of a backtest. Use {resume_key(folder.parent)}.")
    saved = SavedCommand.read(folder)
    if saved is None:
        return request
    _check_resumable(folder, saved, request)

    given, earlier = _by_key(request.overrides), _by_key(saved.overrides)
    if "hydra/launcher" in given and given["hydra/launcher"] != earlier.get("hydra/launcher"):
        # Another launcher would refuse the keys of the earlier one.
        earlier = {key: override for key, override in earlier.items() if not key.startswith("hydra.launcher")}
    overrides = list((earlier | given).values())
    lacked = _LACKED_BY_FORMAT.get(saved.format, {})  # these keys keep the meaning that they then had
    overrides += [f"++{key}={value}" for key, value in lacked.items() if value is not None]
    overrides.append(f"resume={folder}")
    return request._replace(overrides=overrides, composer=saved.composer, multirun=saved.multirun)


def _check_resumable(folder: Path, saved: SavedCommand, request: Request) -> None:
    earlier = _decisive_overrides(saved.overrides)
    for key, override in _decisive_overrides(request.overrides).items():
        if earlier.get(key) != override:
            raise OgiveError(f"resume carries {folder} on as it was planned, so {key} cannot change.")
    out = request.value("out")
    if out and places.named(out).resolve() != folder.resolve():
        raise OgiveError(f"resume carries on in {folder}. Leave out out=.")
    paths = [grammar.value_of(saved.overrides, key) for key in grammar.PATH_KEYS - set(FOLDER_KEYS)]
    has_relative_paths = any(path and not places.named(path).is_absolute() for path in paths)
    if saved.cwd != str(Path.cwd()) and has_relative_paths:
        raise OgiveError(f"the paths of {folder} are relative to {saved.cwd}. Resume it from there.")


@contextmanager
def claimed(out: Path, request: Request, repeatable: bool = False) -> Iterator[None]:
    """Hold the folder, and record the command. It must be new, resumed, or with `repeatable` the same command's."""
    with ExitStack() as stack:
        stack.enter_context(signals.advising(f"Carry on with: ogive train {resume_key(out)}"))
        if ranks.is_first():
            stack.enter_context(held(out))
            _make_ready(out, request, repeatable)
            directory = request.composer.directory
            saved = {
                "overrides": list(_by_key(request.overrides).values()),
                "config": [directory and str(places.named(directory).absolute()), request.composer.name],
                "multirun": request.multirun,
                "cwd": str(Path.cwd()),
                "format": _FORMAT,
            }
            atomic.write(out / COMMAND, json.dumps(saved, indent=1) + "\n")
        yield


def _make_ready(out: Path, request: Request, repeatable: bool) -> None:
    """Refuse a folder that holds another command's work, and clear one whose command did none."""
    saved = SavedCommand.read(out)
    if request.value("resume"):
        if saved is None:
            raise OgiveError(f"{out} holds no sweep or backtest to resume. For a single run: ogive train resume=DIR.")
        return
    if saved is not None:
        if repeatable and _decisive_overrides(saved.overrides) == _decisive_overrides(request.overrides):
            return
        if not any(map(has_work, runs_below(out))):
            _forget_command(out)
    refuse_if_used(out)
    for child in out.iterdir():
        if has_work(child):
            raise OgiveError(f"{out} already holds the run {child.name}. Choose another out=.")


def _forget_command(out: Path) -> None:
    """Remove what is left of a command that trained nothing, say for a mistyped column, so it can be corrected."""
    for folder in runs_below(out):
        for name in ("config.yaml", ERROR):
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
    for name in (STUDY, COMMAND):
        (out / name).unlink(missing_ok=True)


def runs_below(out: Path) -> list[Path]:
    """List the runs below `out`, failed ones included, with 2 before 10. A run of several targets counts once."""
    candidates = {path.parent for name in ("config.yaml", ERROR) for path in out.rglob(name)} - {out}
    runs = [folder for folder in candidates if is_run(folder) or (folder / ERROR).exists()]
    whole_runs = [run for run in runs if not (run.parent.name == TARGETS and is_run(run.parent.parent))]
    return sorted(whole_runs, key=lambda folder: (len(str(folder)), folder))


def fold_of(run: Path) -> tuple[int, int] | None:
    """If a run is a fold of a backtest, return its index from 0 and the number of folds."""
    saved = SavedCommand.read(run.parent)
    folds = saved and grammar.value_of(saved.overrides, "folds")
    number = run.name.removeprefix("fold")
    return (int(number) - 1, int(folds)) if folds and number.isdecimal() else None


def carried_on(config: Config, folder: Path) -> Config:
    """Return the config for the run in a subfolder, which resumes if it has been at work before."""
    config = config | {"out": str(folder), "resume": None}
    if not has_work(folder):
        return config
    saved_text = (folder / "config.yaml").read_text(encoding="utf-8")
    if _decisive_keys(saved_text) != _decisive_keys(config_text(folder, config)):
        raise OgiveError(f"{folder} holds a run with other settings. Choose another out=.")
    return config | {"resume": str(folder)}


def _decisive_keys(config_yaml: str) -> Config:
    """Return the keys of a config.yaml that decide the result."""
    keys = FORMAT_1_DEFAULTS | flat(yaml.safe_load(config_yaml))
    return {key: value for key, value in keys.items() if key != "out" and not key.startswith(("logger.", "callbacks."))}


def _by_key(overrides: list[str]) -> dict[str, str]:
    """Return the last override of each key, except those that name the folder."""
    by_key = {grammar.split(override).key: override for override in overrides}
    return {key: override for key, override in by_key.items() if key not in FOLDER_KEYS}


def _decisive_overrides(overrides: list[str]) -> dict[str, str]:
    """Return the overrides that decide the results, by key."""
    return {key: override for key, override in _by_key(overrides).items() if not key.startswith(_FREE_ON_RESUME)}
