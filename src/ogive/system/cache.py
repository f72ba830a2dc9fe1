"""The folder for what can be built again, such as compiled steps."""

import functools
import os
import tempfile
from pathlib import Path


def cache_folder() -> Path:
    """`OGIVE_CACHE`, else the user's cache, else a private scratch folder."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    folder = Path(os.environ.get("OGIVE_CACHE") or Path(home, "ogive")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(_scratch().name)
    return folder if os.access(folder, os.W_OK) else Path(_scratch().name)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ogive-")
