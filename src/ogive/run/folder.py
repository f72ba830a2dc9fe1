"""A run's folder: claiming it, and the files that describe the run."""

import errno
import json
import math
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ogive.config import FROM_A_FRAME, Config, without_keys
from ogive.config.overrides import escaped, resume_key
from ogive.core import OgiveError
from ogive.core.arguments import is_data
from ogive.system import atomic, locking, places
from ogive.system.places import COMMAND, MODULE_HEADER, RUN_HEADER, is_run

TARGETS = "targets"  # the subfolder that holds a run for each target, where a model has several
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def fresh_name(label: str) -> str:
    """Return a default `out` that no other launch can share."""
    return f"runs/{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label}_{uuid.uuid4().hex[:4]}"


def checkpoint(out: Path) -> Path:
    """Return the path of the checkpoint that the run resumes from."""
    return out / "checkpoints" / "last.ckpt"


def is_finished(out: Path) -> bool:
    """Tell whether the run has written its scores, which is the last thing that it does."""
    return (out / "metrics.json").exists()


def has_work(out: Path) -> bool:
    """Tell whether the folder holds training that would be lost if it were overwritten."""
    return is_finished(out) or checkpoint(out).exists() or any(map(has_work, (out / TARGETS).glob("*")))


def refuse_if_used(out: Path) -> None:
    """Refuse to overwrite anything, except the config of a run that never got as far as a checkpoint."""
    if is_finished(out):
        raise OgiveError(f"{out} already holds a finished run. Choose another out=, or remove that folder.")
    if (out / COMMAND).exists():
        raise OgiveError(f"{out} already holds a sweep or backtest. Choose another out=, or use {resume_key(out)}.")
    if has_work(out):
        raise OgiveError(f"{out} holds an interrupted run. Carry it on with {resume_key(out)}, or choose another out=.")
    protected = ["model", "model.json", "report.html"]
    if not is_run(out):  # then a config.yaml there is the user's
        protected.append("config.yaml")
    for name in protected:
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
    """Make a folder, and keep other runs out of it inside the block. If it stays empty, it is removed again."""
    try:
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise OgiveError(f"out={folder} cannot be made a folder: {cause}. Choose another out=.") from error
    with ExitStack() as stack:
        try:
            stack.enter_context(locking.locked(folder, waits=False))
        except BlockingIOError:
            raise OgiveError(f"another run is working in {folder}. Wait for it, or choose another out=.") from None
        try:
            yield
        finally:
            with suppress(OSError):  # raised by the first that is not empty
                for path in created:
                    path.rmdir()


def config_text(out: Path, config: Config) -> str:
    """Return the text of config.yaml. Its paths are absolute, so the run can be repeated or resumed from anywhere."""
    if "head" not in config:  # a plain LightningModule, of whose `data.` keys nothing says which are paths
        saved = without_keys(config, "search") | {"out": _saved_path(str(out)), "resume": None}
        return MODULE_HEADER + OmegaConf.to_yaml(OmegaConf.create(escaped(saved)))
    data = dict(config["data"])
    for key in ("path", "test_path", "labels", "events"):
        if key in data:
            data[key] = _saved_path(data[key])
    if not is_data(data.get("until")):  # a date, from Python
        data["until"] = str(data["until"])
    paths = {"out": _saved_path(str(out)), "init": _saved_path(config.get("init")), "resume": None}
    saved = without_keys(config, "search") | {"data": data} | paths
    return RUN_HEADER + OmegaConf.to_yaml(OmegaConf.create(escaped(saved)))


def _saved_path(source: Any) -> str | None:
    """Return a path as an absolute one, and the mark of a frame for anything that is not a path."""
    if source is None:
        return None
    if not isinstance(source, str) or source == FROM_A_FRAME:
        return FROM_A_FRAME
    return str(places.named(source).absolute())


def write_metrics(out: Path, metrics: dict[str, Any]) -> None:
    """Write metrics.json, which marks the run as finished. JSON has no NaN or infinity, so those become null."""
    not_finite = [key for key, value in metrics.items() if isinstance(value, float) and not math.isfinite(value)]
    atomic.write(out / "metrics.json", json.dumps(metrics | dict.fromkeys(not_finite), indent=1) + "\n")
