"""Free memory is the least that any limit leaves."""

import sys

import pytest

from ogive.system import memory

MACHINE = {
    "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n",
    "proc/self/limits": "Max data size   unlimited   unlimited   bytes\n",
    "proc/self/status": "VmData:\t 100 kB\n",
    "proc/self/cgroup": "0::/job/task\n",
    "groups/job/task/memory.max": "max\n",
}


@pytest.mark.skipif(sys.platform != "linux", reason="others do not say what is in use")
@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, 8000 * 1024),
        ({"proc/self/limits": "Max data size   500000   unlimited   bytes\n"}, 500_000 - 102_400),
        ({"groups/job/memory.max": "70000\n", "groups/job/memory.stat": "anon 20000\nfile 45000\n"}, 50_000),
        (
            {
                "proc/self/cgroup": "4:memory:/job\n",
                "groups/memory/job/memory.limit_in_bytes": "9000\n",
                "groups/memory/job/memory.stat": "total_rss 1000\n",
            },
            8000,
        ),
    ],
)
def test_the_tightest_limit_counts(files, free, tmp_path, monkeypatch):
    for name, text in (MACHINE | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path / "groups")
    assert memory.free() == free


@pytest.mark.parametrize(("limit", "is_set"), [("unlimited", False), ("500000", True)])
def test_polars_unmaps_freed_memory_only_under_a_limit_on_data(limit, is_set, tmp_path, monkeypatch):
    (tmp_path / "self").mkdir()
    (tmp_path / "self/limits").write_text(f"Max data size   {limit}   unlimited   bytes\n")
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory.os, "environ", environment := {"_RJEM_MALLOC_CONF": "narenas:2"})
    memory.unmap_freed()
    assert environment["_RJEM_MALLOC_CONF"].split(",")[:2] == ["narenas:2", *["retain:false"] * is_set]
