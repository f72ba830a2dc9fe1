"""Builds C++ source into a shared library with the machine's compiler, and caches the result."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from ogive.system.cache import cache_folder

HEADERS = Path(__file__).parent
_FLAGS = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"]
_FLAGS += ["-ffp-contract=fast", "-fno-strict-aliasing", "-fwrapv", "-pipe"]


class NotCompilable(Exception):
    """Native code cannot be had. The message says why, in one line."""


def compiler() -> list[str]:
    """The command in `CXX`, else the first C++ compiler on the path."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["g++"], ["clang++"], ["c++"]]:
        if found := shutil.which(command[0]):
            return [found, *command[1:]]
    detail = f"CXX={chosen[0]} does not exist" if chosen else "install g++ or clang++, or set CXX"
    raise NotCompilable(f"no C++ compiler was found ({detail})")


@functools.cache
def _machine() -> str:
    """What else a library depends on: our headers, and the processor (machines may share one cache)."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    features = next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())
    return platform.machine() + features + "".join(path.read_text() for path in sorted(HEADERS.glob("*.h")))


def tuning_flags() -> list[str]:
    if platform.machine().lower() in ("x86_64", "amd64"):
        return ["-march=native", "-mprefer-vector-width=512"]
    return ["-mcpu=native"]


def build(source: str) -> ctypes.CDLL:
    """Load the library for `source`, compiling it only if the cache lacks it. It may include our headers."""
    command = [*compiler(), *_FLAGS, *tuning_flags()]
    key = hashlib.sha256("\0".join([*command, _machine(), source]).encode()).hexdigest()[:32]
    library = cache_folder() / f"{key}.so"
    with suppress(OSError):  # absent or damaged
        return ctypes.CDLL(str(library))
    try:
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            code, built = Path(scratch, "code.cpp"), Path(scratch, "code.so")
            code.write_text(source)
            done = subprocess.run([*command, f"-I{HEADERS}", code, "-o", built], capture_output=True, text=True)
            if done.returncode:
                errors = [line for line in done.stderr.splitlines() if "error" in line]
                raise NotCompilable(f"the C++ compiler failed: {errors[0] if errors else f'status {done.returncode}'}")
            built.replace(library)
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise NotCompilable(f"the C++ compiler's output could not be built or loaded: {error}") from error
