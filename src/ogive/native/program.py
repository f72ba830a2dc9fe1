"""Compiles a step, and runs it over blocks of steps and members."""

import ctypes
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from ogive.native import expressions, numbers, toolchain
from ogive.native.calls import Fallback
from ogive.native.cpp_file import CppFile, write_cpp
from ogive.native.memory import Memory
from ogive.native.schedule import lower
from ogive.native.statements import Strided
from ogive.native.trace import Trace
from ogive.native.tracing import Step, Tensors, tensor_at, trace_step

_CallTorch = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
_BAD_INDEX = 1
_LEADING_DIMS = {"own": 1, "shared": 0, "each": 2}
_LOWERING_LOCK = threading.Lock()


def compile_step(step: Step, own: Tensors, shared: Tensors, each: Tensors) -> "Program":
    """Compile `step(own, shared, each)`, which is written for one member and one step and changes `own` in place.

    Here `own[k]` is [members, ...], `each[k]` is [steps, members, ...] and `shared[k]` is read-only. Their values are
    left as they are. Raises NotCompilable if there is no compiler or the step cannot be traced.
    """
    toolchain.compiler()
    for name, tensor in [*own.items(), *shared.items(), *each.items()]:
        if not tensor.is_cpu:
            raise toolchain.NotCompilable(f"{name} is not on the CPU")
    trace = trace_step(step, own, {name: tensor.contiguous() for name, tensor in shared.items()}, each)
    with ThreadPoolExecutor(1) as background:
        gemm = background.submit(toolchain.build, '#include "gemm.h"\n')
        numbers.move_to_table(trace)
        with _LOWERING_LOCK:
            try:
                memory = lower(trace)
                cpp = write_cpp(memory.finish())
            finally:
                expressions.forget()
        return Program(trace, memory, cpp, toolchain.build(cpp.text), gemm.result())


class Program:
    """A compiled step. `source` is its C++, and `fallbacks` names the operators that it leaves to torch."""

    def __init__(self, trace: Trace, memory: Memory, cpp: CppFile, library: ctypes.CDLL, gemm: ctypes.CDLL) -> None:
        self.source = cpp.text
        called = [call for number, call in enumerate(memory.fallbacks) if f"call_torch({number}," in cpp.text]
        self.fallbacks = sorted({str(call.op.func) for call in called})
        self._calls: list[Fallback] = memory.fallbacks
        self._arguments, self._arena_bytes = cpp.arguments, cpp.arena_bytes
        self._constants = {buffer: trace.constants[buffer] for buffer in self._arguments if buffer.group == "constant"}
        self._expected = {key: (view.dtype, view.shape) for key, view in trace.arguments.items()}
        self._any_rows = {name for group, name in trace.arguments if group == "shared"} - memory.fixed_rows
        self._run, self._gemm = library.ogive_run, ctypes.cast(gemm.ogive_gemm, ctypes.c_void_p)
        self._run.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 4, _CallTorch]
        self._callback = _CallTorch(self._call_torch)
        self._arenas: list[Tensor] = []
        self._pool: ThreadPoolExecutor | None = None
        self._errors: list[BaseException] = []

    def run(
        self, own: Tensors, shared: Tensors, each: Tensors, threads: int = 1, only: Sequence[int] | None = None
    ) -> None:
        """Take every step of `each` for every member, or `only` for those. The result does not depend on `threads`."""
        members = len(next(iter(own.values())))
        steps = len(next(iter(each.values()))) if each else 1
        table, _keep_alive = self._table({"own": own, "shared": shared, "each": each}, steps, members)
        only = range(members) if only is None else [range(members)[member] for member in only]
        chosen, threads = (ctypes.c_int64 * len(only))(*only), max(1, min(threads, len(only)))
        if len(self._arenas) < threads:
            self._arenas = [torch.zeros(self._arena_bytes, dtype=torch.uint8) for _ in range(threads)]
            self._pool = ThreadPoolExecutor(threads - 1, "ogive-step") if threads > 1 else None
        next_member = ctypes.c_int64(0)

        def work(thread: int) -> int:
            count, arena = len(self._arguments), self._arenas[thread].data_ptr()
            return self._run(
                table,
                count,
                steps,
                len(chosen),
                chosen,
                ctypes.addressof(next_member),
                arena,
                self._gemm,
                self._callback,
            )

        others = [self._pool.submit(work, thread) for thread in range(1, threads)] if self._pool else []
        try:
            status = work(0)
        finally:  # even after an interrupt, the other threads must finish with this call's memory
            statuses = [other.result() for other in others]
        if self._errors:
            error, self._errors = self._errors[0], []
            raise error
        if _BAD_INDEX in (status, *statuses):
            raise IndexError("an index in the compiled step is out of range")

    def _table(self, groups: dict[str, Tensors], steps: int, members: int) -> tuple[ctypes.Array, list[object]]:
        """Each argument's address, and its strides in bytes between steps and between members."""
        table: list[int] = []
        alive: list[object] = []
        for buffer in self._arguments:
            if buffer.group == "constant":
                table += self._constants[buffer].data_ptr(), 0, 0
            elif buffer.group == "rows":
                alive.append(rows := ctypes.c_int64(len(groups["shared"][buffer.name])))
                table += ctypes.addressof(rows), 0, 0
            else:
                alive.append(tensor := self._checked(buffer.group, buffer.name, groups, (steps, members)))
                strides = [stride * tensor.itemsize for stride in tensor.stride()[: _LEADING_DIMS[buffer.group]]]
                table += tensor.data_ptr(), *[0, 0, *strides][-2:]
        return (ctypes.c_int64 * len(table))(*table), alive

    def _checked(self, group: str, name: str, groups: dict[str, Tensors], block: tuple[int, int]) -> Tensor:
        tensor, (dtype, shape) = groups[group][name], self._expected[group, name]
        leading = _LEADING_DIMS[group]
        shape = (*block[2 - leading :], *shape)
        if group == "shared" and name in self._any_rows:
            shape = (*tensor.shape[:1], *shape[1:])
        if tensor.shape != shape or tensor.dtype != dtype or not tensor.is_cpu:
            found = f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}"
            raise ValueError(f'{group}["{name}"] must be {dtype} {list(shape)} on the CPU, but is {found}')
        if tensor.is_contiguous() or (group == "each" and tensor[:1, :1].is_contiguous()):
            return tensor
        if group == "own":
            raise ValueError(f'own["{name}"] must be contiguous')
        return tensor.contiguous()

    def _call_torch(self, number: int, pointers: "ctypes._Pointer[ctypes.c_void_p]") -> int:
        call = self._calls[number]
        try:
            call([_tensor(pointers[position], place) for position, place in enumerate(call.places)])
        except BaseException as error:  # nothing may unwind through the compiled code
            self._errors.append(error)
            return 1
        return 0


def _tensor(address: int, place: Strided) -> Tensor:
    if 0 in place.shape:
        return torch.empty(place.shape, dtype=place.dtype)
    extent = 1 + sum((size - 1) * stride for size, stride in zip(place.shape, place.strides, strict=True))
    return tensor_at(address, extent, place.dtype).as_strided(place.shape, place.strides)
