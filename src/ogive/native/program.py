"""Compiles a step, and runs it over blocks of steps and members."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack

import torch
from torch import Tensor

from ogive.native import expressions, numbers, profile, toolchain
from ogive.native.calls import Fallback
from ogive.native.cpp_file import CppFile, write_cpp
from ogive.native.memory import Memory
from ogive.native.schedule import lower
from ogive.native.statements import Strided
from ogive.native.support import Support
from ogive.native.trace import Trace
from ogive.native.tracing import Step, Tensors, tensor_at, trace_step

_CallTorch = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
_BAD_INDEX, _BAD_VALUE = 1, 2
_WHERE = "The plain engine would say where"
_LEADING_DIMS = {"own": 1, "shared": 0, "each": 2}
_LOWERING_LOCK = threading.Lock()
_CYCLES_FOR_A_THREAD = 2_000_000  # of a step's shared work. With less, moving its data between cores outweighs the gain


def compile_step(step: Step, own: Tensors, shared: Tensors, each: Tensors) -> "Program":
    """Compile `step(own, shared, each)`, which is written for one member and one step and changes `own` in place.

    Here `own[k]` is [members, ...], `each[k]` is [steps, members, ...] and `shared[k]` is read-only. Their values are
    left as they are. Raises NotCompilable if there is no compiler or the step cannot be traced.
    """
    toolchain.compiler()
    for name, tensor in [*own.items(), *shared.items(), *each.items()]:
        if not tensor.is_cpu:
            raise toolchain.NotCompilable(f"{name} is not on the CPU")
    with profile.timed(profile.current.get(), profile.COMPILING), ThreadPoolExecutor(1) as background:
        support = background.submit(Support)
        trace = trace_step(step, own, {name: tensor.contiguous() for name, tensor in shared.items()}, each)
        numbers.move_to_table(trace)
        with _LOWERING_LOCK:
            try:
                memory = lower(trace)
                cpp = write_cpp(memory.finish())
            finally:
                expressions.forget()
        return Program(trace, memory, cpp, toolchain.build(cpp.text), support.result())


class Program:
    """A compiled step. `source` is its C++, and `fallbacks` names the operators that it leaves to torch.

    `cycles` is an estimate of the time that its large loops and products take.
    """

    def __init__(self, trace: Trace, memory: Memory, cpp: CppFile, library: ctypes.CDLL, support: Support) -> None:
        self.source, self.cycles = cpp.text, cpp.shared_cycles
        called = [call for number, call in enumerate(memory.fallbacks) if f"call_torch({number}," in cpp.text]
        self.fallbacks = sorted({str(call.op.func) for call in called})
        self._calls: list[Fallback] = memory.fallbacks
        self._arguments, self._arena_bytes = cpp.arguments, cpp.arena_bytes
        self._constants = {buffer: trace.constants[buffer] for buffer in self._arguments if buffer.group == "constant"}
        self._expected = {key: (view.dtype, view.shape) for key, view in trace.arguments.items()}
        self._any_rows = {name for group, name in trace.arguments if group == "shared"} - memory.fixed_rows
        self._run, self._support, self._profile = library.ogive_run, support, profile.current.get()
        self._run.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 5, _CallTorch]
        self._callback = _CallTorch(self._call_torch)
        self._arenas: list[Tensor] = []
        self._largest_team = max(1, int(cpp.shared_cycles / _CYCLES_FOR_A_THREAD))
        self._threads, self._pool = 1, ThreadPoolExecutor(1)  # a pool starts no thread until it is given work
        self._errors: list[BaseException] = []

    def run(
        self, own: Tensors, shared: Tensors, each: Tensors, threads: int = 1, only: Sequence[int] | None = None
    ) -> None:
        """Take every step of `each` for every member, or `only` for those. The result does not depend on `threads`."""
        members = len(next(iter(own.values())))
        steps = len(next(iter(each.values()))) if each else 1
        table, _keep_alive = self._table({"own": own, "shared": shared, "each": each}, steps, members)
        only = range(members) if only is None else [range(members)[member] for member in only]
        chosen, next_member = (ctypes.c_int64 * len(only))(*only), ctypes.c_int64(0)

        def lead(team: ctypes.c_void_p, arena: Tensor) -> int:
            block = table, len(self._arguments), steps, len(chosen), chosen, ctypes.addressof(next_member)
            if not self._profile:
                return self._run(*block, arena.data_ptr(), team, self._support.gemm, self._callback)
            with profile.timed(self._profile, profile.RUNNING):
                status = self._run(*block, arena.data_ptr(), team, self._support.timed_gemm, self._callback)
            self._profile.seconds[profile.PRODUCTS] += self._support.take_gemm_seconds()
            return status

        statuses = self._in_teams(lead, self._team_sizes(len(only), threads))
        if self._errors:
            error, self._errors = self._errors[0], []
            raise error
        if _BAD_INDEX in statuses:
            raise IndexError(f"an index in the compiled step, such as a label or a code, is out of range. {_WHERE}")
        if _BAD_VALUE in statuses:
            raise ValueError(f"a value in the compiled step is not one that its loss or distribution allows. {_WHERE}")

    def _team_sizes(self, members: int, threads: int) -> list[int]:
        """Members share out the threads. Those left over help, as far as a step has work for them."""
        leaders = max(1, min(threads, members))
        return [min(len(range(leader, max(threads, 1), leaders)), self._largest_team) for leader in range(leaders)]

    def _in_teams(self, lead: Callable[[ctypes.c_void_p, Tensor], int], sizes: list[int]) -> list[int]:
        """Have the leader of each team call `lead`. This thread leads the first."""
        self._arenas += [torch.zeros(self._arena_bytes, dtype=torch.uint8) for _ in sizes[len(self._arenas) :]]
        if self._threads < sum(sizes):
            self._threads, self._pool = sum(sizes), ThreadPoolExecutor(sum(sizes) - 1, "ogive-step")
        helpers: list[Future[None]] = []
        leaders: list[Future[int]] = []
        with ExitStack() as stack:  # even after an interrupt, the other threads must finish with this call's memory
            teams = [stack.enter_context(self._support.team(size)) for size in sizes]
            stack.callback(wait, helpers)
            for team, size in zip(teams, sizes, strict=True):
                stack.callback(self._support.dismiss, team)
                helpers += [self._pool.submit(self._support.help, team, part) for part in range(1, size)]
            stack.callback(wait, leaders)
            leaders += [self._pool.submit(lead, *pair) for pair in zip(teams[1:], self._arenas[1:], strict=False)]
            return [lead(teams[0], self._arenas[0]), *(leader.result() for leader in leaders)]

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
            with profile.timed(self._profile, str(call.op.func)):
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
