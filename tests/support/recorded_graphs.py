"""Stands in for CUDA's graphs and streams, so that the code around them runs on the CPU.

As on CUDA, a replay repeats the captured operators on the captured memory, and runs no Python.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import MagicMock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ogive.training import runners


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in op.tags:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nCompile with...")
        result = op(*args, **(kwargs or {}))
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            self.calls.append((op, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for op, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@contextmanager
def _capture(graph, stream):
    with graph:
        yield


def install(monkeypatch):
    """Send the fused engine down its CUDA path."""

    def runner(step, together, shared, each, sharded):
        return runners._captured(step, runners.Uncompiled(step, together), shared, each, sharded)

    stand_ins = {"CUDAGraph": Graph, "graph": _capture, "default_generators": MagicMock()}
    stand_ins |= dict.fromkeys(["device", "stream"], nullcontext)
    for name in ("Stream", "current_stream", "get_sync_debug_mode", "set_sync_debug_mode"):
        stand_ins[name] = MagicMock()
    for name, value in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its recurrent layer cannot be replayed
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(runners, "on_accelerator", runner)
    monkeypatch.setattr(runners, "is_compiled", lambda device: False)
