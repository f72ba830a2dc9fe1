"""Apple's GPU lacks some operators, and float64. Every one that a step uses is held against torch's own list."""

import functools
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from support import recorded_graphs
from support.slow_cases import slow
from support.small_jobs import SERIES_MODELS, TABLE_MODELS, keys_for, write_data
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ogive
from ogive.data.splits import RowSampler
from ogive.training import runners

# MPS has recurrent layers of its own, and these are the CPU's.
HOST_ONLY = ("ogive::recurrent", "ogive::recurrent_backward")


@functools.cache
def on_mps():
    path = Path(torchgen.__file__).parent / "packaged" / "ATen" / "native" / "native_functions.yaml"
    entries = {
        each["func"].partition("(")[0]: each
        for each in yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    }

    def has_kernel(entry):
        keys = " ".join(entry.get("dispatch", {})).replace(",", "").split()
        if "MPS" in keys or any(key.startswith("Composite") for key in keys):
            return True
        delegate = entry.get("structured_delegate")
        return has_kernel(entries[delegate]) if delegate else not (keys or "ufunc_inner_loop" in entry)

    return {name for name, entry in entries.items() if has_kernel(entry)}


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        is_double = any(getattr(leaf, "dtype", None) == torch.float64 and leaf.dim() for leaf in tree_leaves(result))
        self.names.add(op.name().removeprefix("aten::") + " in float64" * is_double)
        return result


def test_the_list_tells_what_is_missing():
    assert "index_select" in on_mps() and "take" not in on_mps()


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("bernstein", []),
        *(slow(name, []) for name in TABLE_MODELS + SERIES_MODELS if name != "bernstein"),
        slow("linear", ["head=student_t"]),
        slow("mlp", ["data.outcome=real"]),
    ],
)
def test_every_operator_of_a_step_has_a_kernel(model, keys, tmp_path, monkeypatch):
    def watched(method):
        def call(*arguments, **options):
            with watcher:
                return method(*arguments, **options)

        return call

    watcher = Watcher()
    write_data(tmp_path)
    recorded_graphs.install(monkeypatch)
    monkeypatch.setattr(
        runners, "on_accelerator", lambda step, together, *_: watched(runners.Uncompiled(step, together))
    )
    monkeypatch.setattr(RowSampler, "batches", watched(RowSampler.batches))
    ogive.fit(overrides=[*keys_for(model, tmp_path), *keys, "engine=fused", "trainer=cpu", "trainer.max_steps=1"])
    assert len(watcher.names) > 20
    assert watcher.names - on_mps() - set(HOST_ONLY) == set()
