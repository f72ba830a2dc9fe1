"""How much more memory this process may take."""

import gc
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ogive.core import OgiveError

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_SLIGHT = 2**22  # bytes that are not worth the system's calls


def fits(size: float, share: float) -> bool:
    """Whether `size` bytes are within that share of the free memory, which `OGIVE_MEMORY_MB` can state."""
    if not (stated := os.environ.get("OGIVE_MEMORY_MB")):
        return size < _SLIGHT or size <= share * free()
    with suppress(ValueError):
        if float(stated) >= 0:
            return size <= share * float(stated) * 1e6
    raise OgiveError(f'OGIVE_MEMORY_MB must be a number of megabytes, such as 4000, not "{stated}".')


def free() -> float:
    """In bytes, the least that the machine, this process's control groups and its RLIMIT_DATA leave."""
    if sys.platform != "linux":  # which alone says what is in use
        with suppress(AttributeError, ValueError, OSError):
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2
        return math.inf
    left = [math.inf, *_left_by_groups()]
    with suppress(OSError, ValueError):
        left.append(1024 * _field(_PROC / "meminfo", "MemAvailable:"))
    with suppress(OSError, ValueError):
        left.append(_data_limit() - 1024 * _field(_PROC / "self/status", "VmData:"))
    return max(0, min(left))


def unmap_freed() -> None:
    """Before Polars is imported. Its allocator keeps the addresses of freed memory, and RLIMIT_DATA counts those."""
    with suppress(OSError, ValueError):
        if _data_limit():
            given = os.environ.get("_RJEM_MALLOC_CONF")  # as by any parent process that has imported Polars
            os.environ["_RJEM_MALLOC_CONF"] = ",".join(filter(None, [given, "retain:false,muzzy_decay_ms:0"]))


def _data_limit() -> int:
    """Raises a ValueError if there is none."""
    return _field(_PROC / "self/limits", "Max data size")


def _left_by_groups() -> Iterator[float]:
    """A group's limit holds for all below it. Cached files do not count as used, since they make way."""
    with suppress(OSError):
        for kinds, own in re.findall(r"(?m)^\d+:(|memory):/(.*)$", (_PROC / "self/cgroup").read_text()):
            limit, used = ("memory.limit_in_bytes", "total_rss") if kinds else ("memory.max", "anon")
            for group in (Path(own), *Path(own).parents):
                with suppress(OSError, ValueError):
                    folder = _CGROUPS / kinds / group
                    yield int((folder / limit).read_text()) - _field(folder / "memory.stat", used)


def _field(file: Path, name: str) -> int:
    found = re.search(rf"(?m)^{name}\s+(\S+)", file.read_text())
    return int(found[1] if found else "")


@contextmanager
def no_collection() -> Iterator[None]:
    """Pause the garbage collector, which may run anyone's finalisers at any time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
