"""Arrays in scratch files, for what is too large for memory.

The files have no name, so the system removes each with its last array, or with the process however that ends.
"""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ogive.core import OgiveError
from ogive.system import console, memory
from ogive.system.cache import cache_folders

Zeros = Callable[[Any, Any], np.ndarray]  # of a shape and a type
_MOUNTS = Path("/proc/self/mounts")
_MINOR = 1 / 32  # of the free memory, for each of the many arrays with a number for every row
_ADVICE = "Free some space, or set OGIVE_SCRATCH to a folder on a larger disk."


def room_for(name: str, size: int, besides: int) -> Zeros:
    """What makes the arrays of a table that is `size` bytes once encoded, and takes `besides` to work on."""
    if memory.fits(size + besides, 0.75):
        return np.zeros
    folder = _folder()
    if (space := shutil.disk_usage(folder).free) < size:
        if memory.fits(size, 1):
            return np.zeros
        raise OgiveError(
            f"{name} is {_shown(size)} once encoded, which fits neither in memory nor in the {_shown(space)} that "
            f"are free in {folder}. {_ADVICE}"
        )
    console.note(f"{name} is too large for memory, so its {_shown(size)} are encoded into a scratch file in {folder}.")
    return _on_disk


def zeros(shape: Any, dtype: Any = np.float64) -> np.ndarray:
    """On disk if memory is short and the disk is not."""
    if not memory.fits(_size(shape, dtype), _MINOR):
        with suppress(OgiveError):
            return _on_disk(shape, dtype)
    return np.zeros(shape, dtype)


def kept(array: np.ndarray) -> np.ndarray:
    """An array that will be needed for long: itself, or if memory is short, a copy on disk."""
    if memory.fits(array.nbytes, _MINOR):
        return array
    copy = zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


def _on_disk(shape: Any, dtype: Any) -> np.ndarray:
    if not (size := _size(shape, dtype)):
        return np.zeros(shape, dtype)
    folder = _folder()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            # Space is claimed now, since a disk that fills under a mapping kills the process.
            os.posix_fallocate(file.fileno(), 0, size) if hasattr(os, "posix_fallocate") else file.truncate(size)
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))
    except OSError as error:
        raise OgiveError(
            f"could not make a scratch file of {_shown(size)} in {folder}: {error.strerror}. {_ADVICE}"
        ) from error


def _folder() -> Path:
    """`OGIVE_SCRATCH`, or else the first of the temporary and cache folders that is not itself held in memory."""
    if stated := os.environ.get("OGIVE_SCRATCH"):
        if not Path(stated).is_dir():
            raise OgiveError(f"OGIVE_SCRATCH must name a folder, and {stated} is not one.")
        return Path(stated)
    for folders in ([Path(tempfile.gettempdir()), Path("/var/tmp")], cache_folders()):
        for folder in folders:
            if os.access(folder, os.W_OK) and not _is_in_memory(folder):
                return folder
    raise OgiveError("the data is too large for memory, and no scratch folder is on a disk. Set OGIVE_SCRATCH to one.")


def _is_in_memory(folder: Path) -> bool:
    with suppress(OSError):
        kinds = dict(line.split()[1:3] for line in _MOUNTS.read_text(errors="replace").splitlines())
        places = (str(place) for place in (folder.resolve(), *folder.resolve().parents))
        return next((kinds[place] for place in places if place in kinds), None) in ("tmpfs", "ramfs")
    return False


def _size(shape: Any, dtype: Any) -> int:
    return math.prod(shape if isinstance(shape, tuple) else [shape]) * np.dtype(dtype).itemsize


def _shown(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
