"""The folders for what can be built again, such as compiled steps."""

import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ogive.system import scratch


def cache_folders() -> Iterator[Path]:
    """In the order to try them: `OGIVE_CACHE`, the user's cache, and a scratch folder that ends with the process."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    for name in filter(None, [os.environ.get("OGIVE_CACHE"), Path(home, "ogive")]):
        with suppress(OSError):
            (folder := Path(name).absolute()).mkdir(parents=True, exist_ok=True)
            if sys.platform != "linux" or not os.statvfs(folder).f_flag & os.ST_NOEXEC:
                yield folder
    with suppress(OSError):
        yield Path(_scratch().name)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return scratch.folder()
