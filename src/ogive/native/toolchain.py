"""Builds C++ source into a shared library with the machine's compiler, and caches the result."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ogive.system import scratch
from ogive.system.cache import cache_folders

HEADERS = Path(__file__).parent
_FLAGS = ["-std=c++17", "-O2", "-shared", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"]
_FLAGS += ["-ffp-contract=fast", "-fno-strict-aliasing", "-fwrapv", "-pipe"]


class NotCompilable(Exception):
    """Native code cannot be had. The message says why, in one line."""


def compiler() -> list[str]:
    """The command in `CXX`, else the first C++ compiler on the path."""
    chosen = _words(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["g++"], ["clang++"], ["c++"]]:
        if found := shutil.which(command[0]):
            return [found, *command[1:]]
    detail = f"CXX={chosen[0]} does not exist" if chosen else "install g++ or clang++, or set CXX"
    raise NotCompilable(f"no C++ compiler was found ({detail})")


def _is_windows() -> bool:
    return sys.platform == "win32"


def _words(command: str) -> list[str]:
    """A program's path may have spaces, and on Windows a backslash escapes nothing."""
    if command and shutil.which(command):
        return [command]
    try:
        return (
            [word.strip('"') for word in shlex.split(command, posix=False)] if _is_windows() else shlex.split(command)
        )
    except ValueError as error:
        raise NotCompilable(f"CXX cannot be read ({error})") from error


@functools.cache
def _machine() -> str:
    """What else a library depends on: our headers, and the processor (machines may share one cache)."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    features = next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())
    return platform.machine() + features + "".join(path.read_text() for path in sorted(HEADERS.glob("*.h")))


def tuning_flags() -> list[str]:
    if platform.machine().lower() in ("x86_64", "amd64"):
        # MinGW does not align the stack beyond 16 bytes, yet spills AVX registers as if it did (GCC bug 54412).
        return ["-march=native", "-mno-avx" if _is_windows() else "-mprefer-vector-width=512"]
    return ["-mcpu=native"]


def _command() -> list[str]:
    """Windows code is relocatable as it is, and Python does not look on the path for the compiler's own DLLs."""
    return [*compiler(), *_FLAGS, "-static" if _is_windows() else "-fPIC", *tuning_flags()]


def build(source: str) -> ctypes.CDLL:
    """Load the library for `source`, compiling it only if the cache lacks it. It may include our headers."""
    command = _command()
    key = _digest("\0".join([*command, _machine(), source]).encode())
    fault: object = "no folder can be written"
    for folder in cache_folders():
        try:
            return ctypes.CDLL(str(_cached(folder, key) or _compiled(command, source, folder, key)))
        except OSError as error:  # the folder is full or read-only, or code may not run from it
            fault = error
    raise NotCompilable(f"the C++ compiler's output could not be built or loaded: {fault}")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _name(key: str, library: Path) -> str:
    """It holds a hash of the file, since loading a damaged library kills the process."""
    return f"{key}-{_digest(library.read_bytes())}{'.dll' if _is_windows() else '.so'}"


def _cached(folder: Path, key: str) -> Path | None:
    for library in folder.glob(f"{key}-*"):
        with suppress(OSError):
            if library.name == _name(key, library):
                return library
            library.unlink()
    return None


def _compiled(command: list[str], source: str, folder: Path, key: str) -> Path:
    with scratch.folder(folder) as work:
        code, built = Path(work, "code.cpp"), Path(work, "code.out")
        code.write_text(source, encoding="utf-8")
        done = subprocess.run([*command, f"-I{HEADERS}", code, "-o", built], capture_output=True, errors="replace")
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            raise NotCompilable(f"the C++ compiler failed: {errors[0] if errors else f'status {done.returncode}'}")
        return built.replace(folder / _name(key, built))
