"""What is compiled, where it is kept, and what happens when that place is not as it was left."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from support.slow_cases import slow
from support.small_models import quick

from ogive.native import toolchain

SOURCE = 'extern "C" int answer() { return 42; }\n'


@pytest.fixture
def compiled(monkeypatch):
    """The folder of each compilation."""
    folders, real = [], toolchain._compiled
    monkeypatch.setattr(toolchain, "_compiled", lambda *given: folders.append(given[2]) or real(*given))
    return folders


@pytest.fixture
def caches(tmp_path, monkeypatch):
    monkeypatch.setenv("OGIVE_CACHE", str(tmp_path / "chosen"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "chosen", tmp_path / "ogive"


@pytest.mark.parametrize("damage", [lambda whole: whole[:5000], lambda whole: b"", lambda whole: whole[:-1] + b"!"])
def test_a_damaged_library_is_rebuilt_and_never_loaded(damage, caches, compiled, monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda path: Path(path).read_bytes())
    whole = toolchain.build(SOURCE)
    assert toolchain.build(SOURCE) == whole and len(compiled) == 1
    (library,) = caches[0].iterdir()
    library.write_bytes(damage(whole))
    assert toolchain.build(SOURCE) != damage(whole) and len(compiled) == 2
    assert len(list(caches[0].iterdir())) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="asks for a mount's flags")
def test_a_noexec_mount_is_passed_over(caches, compiled, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_flag=os.ST_NOEXEC * (path == caches[0])))
    assert toolchain.build(SOURCE).answer() == toolchain.build(SOURCE).answer() == 42
    assert compiled == [caches[1]]


def test_so_is_any_folder_that_refuses_to_load(caches, monkeypatch):
    def load(path, real=ctypes.CDLL):
        if Path(path).parent in caches:
            raise OSError("failed to map segment from shared object")
        return real(path)

    monkeypatch.setattr(ctypes, "CDLL", load)
    assert toolchain.build(SOURCE).answer() == 42


def test_only_the_scratch_of_dead_processes_is_removed(caches):
    caches[0].mkdir()
    script = "import os, sys, pathlib; from ogive.system import atomic, scratch; path = pathlib.Path(sys.argv[1])\n"
    script += (
        "with scratch.folder(path), atomic.replacing(path / 'x') as half: half.touch(); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, caches[0]], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        kept = {caches[0] / ".ogive-notes", caches[0] / ".ogive-00000000-999999999-another-machine"}
        for path in kept:
            path.touch()
        toolchain.build(SOURCE)
        assert len(list(caches[0].glob(".*"))) == 4
        other.kill()
    toolchain.build(SOURCE + "\n")
    assert set(caches[0].glob(".*")) == kept


def test_the_command_on_windows(monkeypatch):
    monkeypatch.setattr(toolchain, "_is_windows", lambda: True)
    monkeypatch.setattr(toolchain.platform, "machine", lambda: "AMD64")
    monkeypatch.setattr(toolchain.shutil, "which", lambda name: name if name.endswith(".exe") else None)
    program = r"C:\Program Files\mingw\g++.exe"
    for chosen in (program, f'"{program}" -w'):
        monkeypatch.setenv("CXX", chosen)
        command = toolchain._command()
        assert command[0] == program and "-fPIC" not in command
        assert command.index("-mno-avx") > command.index("-march=native")


@pytest.mark.parametrize(
    ("outcome", "keys"),
    [("real", {"lower": -9}), slow("count", {}), slow("positive", {}), slow("real", {"horizon": 0, "lower": -9})],
)
def test_more_or_longer_series_compile_nothing(outcome, keys, compiled, tmp_path, monkeypatch):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "least.py").write_text(LEAST)
    monkeypatch.chdir(tmp_path)
    for count, steps in [(3, 101), (7, 131)]:
        random, rows = np.random.default_rng([count, os.getpid()]), count * steps  # no earlier test run had these
        x, zeros = random.normal(size=rows), random.random(rows) < 0.3
        y = {"real": x, "count": random.poisson(3, rows), "positive": np.where(zeros, 0, np.exp(x))}[outcome]
        frame = pl.DataFrame({"id": np.arange(rows) // steps, "t": np.arange(rows) % steps, "x": x[::-1], "y": y})
        columns = {"series": "id", "time": "t", "future": ["x"], "horizon": 3, "lookback": 8, "outcome": outcome}
        compiled.clear()
        quick(frame, "least", "engine=fused", "guard=off", steps=2, members=1, **columns | keys)
    assert not compiled


LEAST = """
import torch
import ogive

@ogive.register("least", defaults={"head": "normal"})
class Least(ogive.SeriesModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.line = torch.nn.Linear(1, head.width)

    def forward(self, batch):
        x = batch.future.numeric[:, -(self.spec.horizon or self.spec.lookback) :, :1]
        return self.line(x) + (batch.center * batch.scale).view(-1, 1, 1)
"""
