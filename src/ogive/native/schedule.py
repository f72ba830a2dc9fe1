"""Lowers a traced step operator by operator, after working out how much of each result is ever read."""

from collections import defaultdict
from collections.abc import Hashable

from ogive.native import lowerings
from ogive.native.calls import call_directly, call_torch
from ogive.native.expressions import C_TYPES
from ogive.native.memory import Memory
from ogive.native.toolchain import NotCompilable
from ogive.native.trace import Op, Storage, Trace
from ogive.system.torch_private import schema_of

Readers = dict[Hashable, float]  # how many elements each later loop reads
_MUST_BE_STORED = 100  # as if each element were read this often


def _live_ops(trace: Trace) -> list[Op]:
    """The operators that the member's new state depends on, with `wanted` set."""
    readers: defaultdict[Storage, Readers] = defaultdict(dict)
    for (group, _), view in trace.arguments.items():
        if group == "own" and view.size:
            readers[view.storage][view.size] = view.size  # state of one size is stored by one loop
    live = []
    for op in reversed(trace.ops):
        after = {key: count for view in op.targets if view.size for key, count in readers[view.storage].items()}
        lowering = lowerings.lowering(op.func)
        if not after and lowering is not lowerings.check:
            continue
        live.append(op)
        op.wanted = sum(after.values())
        lazy = lowering in lowerings.READ_ON_DEMAND and op.out.is_whole
        assembled = lowering is lowerings.concatenate and op.wanted >= op.out.size
        fused = lazy and not assembled and len(after) == 1 and op.wanted <= op.out.size
        for view in op.targets:
            if view.is_whole:
                readers[view.storage] = {}
        for view in op.inputs:
            if not lazy:
                pointer = lowering in (None, lowerings.product) and view.is_whole
                count: float = view.size * (_MUST_BE_STORED if pointer else 1)
            else:
                count = min(op.wanted, op.out.size, view.size if lowering is lowerings.concatenate else op.wanted)
            reader = next(iter(after)) if fused else op
            key = reader if view.is_whole else (reader, view)
            readers[view.storage][key] = max(readers[view.storage].get(key, 0), count)
    return live[::-1]


def _lower(memory: Memory, op: Op) -> None:
    lowering = lowerings.lowering(op.func)
    if lowering and all(view.dtype in C_TYPES for view in op.inputs + op.targets):
        outs = {argument.name for argument in schema_of(op.func).arguments if argument.is_out}
        value = lowering(memory, op, *op.args, **{name: v for name, v in op.kwargs.items() if name not in outs})
        if value is not NotImplemented:
            if value is not None:
                memory.write(op.out, value, op.wanted)
            return
    if not call_directly(memory, op):
        call_torch(memory, op)


def lower(trace: Trace) -> Memory:
    memory, ops = Memory(trace), _live_ops(trace)
    last_use = {view.storage: op for op in ops for view in op.inputs + op.targets}
    for op in ops:
        try:
            _lower(memory, op)
        except Exception as error:  # such as an overload that a newer torch has added; training can go on uncompiled
            raise NotCompilable(f"{op.func} could not be lowered ({type(error).__name__}: {error})") from error
        for view in op.inputs + op.targets:
            if last_use[view.storage] is op and view.storage.group != "own":
                memory.pending.pop(view.storage, None)
    return memory
