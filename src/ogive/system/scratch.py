"""Scratch files and folders. Each name says which process made it, so that what a killed one left can be removed."""

import functools
import hashlib
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_NAME = re.compile(r"\.ogive-([0-9a-f]{8})-(\d{1,9})-")
_ABANDONED = 7 * 24 * 3600  # seconds, for a process whose life cannot be checked from here


def prefix(parent: Path) -> str:
    """How to begin a scratch name in `parent`, which is first cleared of abandoned ones."""
    with suppress(OSError):
        for path in list(parent.glob(".ogive-*")):
            with suppress(OSError):
                if _is_abandoned(path):
                    _remove(path)
    return f".ogive-{_machine()}-{os.getpid()}-"


def folder(parent: Path | None = None) -> tempfile.TemporaryDirectory[str]:
    """A private folder, by default among the system's temporary files."""
    parent = parent or Path(tempfile.gettempdir())
    return tempfile.TemporaryDirectory(prefix=prefix(parent), dir=parent, ignore_cleanup_errors=True)


@functools.cache
def _machine() -> str:
    """The same wherever a process's number means the same. Containers may share a host's name and its folders."""
    identity = platform.node()
    with suppress(OSError):
        identity += str(Path("/proc/self/ns/pid").readlink()) + Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


def _is_abandoned(path: Path) -> bool:
    if not (maker := _NAME.match(path.name)):
        return False
    if maker[1] != _machine() or sys.platform == "win32":  # there, `kill` has no signal that only asks
        return time.time() - path.lstat().st_mtime > _ABANDONED
    try:
        os.kill(int(maker[2]), 0)
    except ProcessLookupError:
        return True
    return False


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
