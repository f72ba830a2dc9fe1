"""A run's folder: claiming it, and the files that describe the run."""

import errno
import json
import math
import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ogive.config import Config
from ogive.config.overrides import escaped, resume_key
from ogive.core import OgiveError
from ogive.core.arguments import is_data
from ogive.system import atomic, places
from ogive.system.places import COMMAND, RUN_HEADER, is_run

TARGETS = "targets"  # holds the run of each, where a model has several
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def fresh_name(label: str) -> str:
    """A default `out` that no other launch can share."""
    return f"runs/{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label}_{uuid.uuid4().hex[:4]}"


def checkpoint(out: Path) -> Path:
    return out / "checkpoints" / "last.ckpt"


def is_finished(out: Path) -> bool:
    return (out / "metrics.json").exists()


def has_work(out: Path) -> bool:
    return is_finished(out) or checkpoint(out).exists() or any(map(has_work, (out / TARGETS).glob("*")))


def refuse_if_used(out: Path) -> None:
    """Nothing is overwritten, except the config of a run that never got as far as a checkpoint."""
    if is_finished(out):
        raise OgiveError(f"{out} already holds a finished run. Choose another out=, or remove that folder.")
    if (out / COMMAND).exists():
        raise OgiveError(f"{out} already holds a sweep or backtest. Choose another out=, or use {resume_key(out)}.")
    if has_work(out):
        raise OgiveError(f"{out} holds an interrupted run. Carry it on with {resume_key(out)}, or choose another out=.")
    for name in ("model", "model.json", "report.html", *["config.yaml"] * (not is_run(out))):
        if (out / name).exists():
            raise OgiveError(f"{out} already holds {name}, which a run would overwrite. Choose another out=.")


@contextmanager
def claimed(out: Path, config: Config) -> Iterator[None]:
    """Hold the folder for one run. If the run is refused before it has written anything, nothing is left."""
    is_resumed = bool(config.get("resume"))
    with held(out):
        if not is_resumed:
            refuse_if_used(out)
            atomic.write(out / "config.yaml", config_text(out, config))
        for half_written in checkpoint(out).parent.glob(".*.last.ckpt"):  # by a process that was killed
            half_written.unlink()
        try:
            yield
        except OgiveError:
            if not is_resumed and [path.name for path in out.iterdir()] == ["config.yaml"]:
                (out / "config.yaml").unlink()
            raise
        except OSError as error:  # from a logger or a callback; our own writes explain themselves
            if error.errno not in _NO_ROOM:
                raise
            raise OgiveError(
                f"could not write in {out}: {error.strerror}. Free some space, and carry on with {resume_key(out)}."
            ) from error


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Make a folder, and keep other runs out of it while this process lives. If it stays empty, it goes again."""
    try:
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise OgiveError(f"out={folder} cannot be made a folder: {cause}. Choose another out=.") from error
    with ExitStack() as unlocking:
        _lock(folder, unlocking)
        try:
            yield
        finally:
            with suppress(OSError):
                for path in made:
                    path.rmdir()


def _lock(folder: Path, unlocking: ExitStack) -> None:
    """The folder itself is locked. filelock would leave a file of its own there, even after a refused run."""
    if sys.platform != "win32":
        import fcntl

        unlocking.callback(os.close, handle := os.open(folder, os.O_RDONLY))
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if isinstance(error, BlockingIOError):  # otherwise it is a network file system that has no locks
                raise OgiveError(f"another run is working in {folder}. Wait for it, or choose another out=.") from None


def config_text(out: Path, config: Config) -> str:
    """With absolute paths, so that the run can be repeated or resumed from any folder. A frame becomes `???`."""

    def absolute(path: Any) -> Any:
        if not isinstance(path, str):
            return None if path is None else "???"
        return path if path == "???" else str(places.named(path).absolute())

    data = config["data"]
    data = data | {key: absolute(data[key]) for key in ("path", "test_path", "labels") if key in data}
    data |= {"until": str(data["until"])} if not is_data(data.get("until")) else {}
    saved = config | {"data": data, "out": absolute(str(out)), "init": absolute(config.get("init")), "resume": None}
    saved.pop("search", None)
    return RUN_HEADER + OmegaConf.to_yaml(OmegaConf.create(escaped(saved)))


def write_metrics(out: Path, metrics: dict[str, Any]) -> None:
    """Written last: its presence marks the run as finished."""
    valid = {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in metrics.items()}
    atomic.write(out / "metrics.json", json.dumps(valid, indent=1) + "\n")
