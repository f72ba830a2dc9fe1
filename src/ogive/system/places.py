"""Where things are: the paths that users name, and the folders that ship with Ogive."""

import os
from pathlib import Path
from typing import Any

from ogive.core import OgiveError

_PACKAGE = Path(__file__).resolve().parents[1]
COMMAND = "command.json"  # marks the folder of a sweep, a search or a backtest
RUN_HEADER = "# An Ogive run. Repeat it with: ogive train --config-dir THIS_FOLDER --config-name config out=NEW\n"
MODULE_HEADER = RUN_HEADER + "# Its model is a plain LightningModule.\n"


def named(path: Any) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
    return Path(os.path.expanduser(text))  # noqa: PTH111 (the Path method raises for a folder called "~x")


def is_run(folder: Path, header: str = RUN_HEADER) -> bool:
    config = folder / "config.yaml"
    return config.is_file() and config.read_bytes().startswith(header.encode())


def refuse_module_run(folder: Path) -> None:
    """Refuse the run of a plain LightningModule where an Ogive model is needed."""
    if is_run(folder, MODULE_HEADER):
        raise OgiveError(
            f"{folder} is the run of a plain LightningModule, so it has no model that Ogive can open. "
            f'Load it in Python, with YourModule.load_from_checkpoint("{folder / "checkpoints" / "last.ckpt"}").'
        )


def model_folder(path: Path) -> Path:
    """`path` is that folder, or a run's."""
    folder = next((place for place in (path, path / "model") if (place / "model.json").is_file()), None)
    if folder is None:
        refuse_module_run(path)
        unfinished = (path / "config.yaml").is_file()
        fix = f"Finish the run with resume={path}." if unfinished else "Give the folder of a run or a saved model."
        raise OgiveError(f"there is no model in {path}. {fix}")
    return folder


def is_checkpoint(path: Path) -> bool:
    return path.suffix == ".ckpt" and not path.is_dir()


def is_exported(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def shipped(name: str) -> Path:
    """`conf` or `plugins`: inside the package when it came from a wheel, else at the top of the checkout."""
    packaged = _PACKAGE / f"_{name}"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / name
