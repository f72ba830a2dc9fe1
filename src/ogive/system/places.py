"""Where things are: the paths that users name, and the folders that ship with Ogive."""

import os
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).resolve().parents[1]
COMMAND = "command.json"  # marks the folder of a sweep, a search or a backtest
RUN_HEADER = "# An Ogive run. Repeat it with: ogive train --config-dir THIS_FOLDER --config-name config out=NEW\n"


def named(path: Any) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
    return Path(os.path.expanduser(text))  # noqa: PTH111 (the Path method raises for a folder called "~x")


def is_run(folder: Path) -> bool:
    config = folder / "config.yaml"
    return config.is_file() and config.read_bytes().startswith(RUN_HEADER.encode())


def shipped(name: str) -> Path:
    """`conf` or `plugins`: inside the package when it came from a wheel, else at the top of the checkout."""
    packaged = _PACKAGE / f"_{name}"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / name
