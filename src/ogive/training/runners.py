"""Three ways to run a block of steps: native code on the CPU, a captured graph on CUDA, and uncompiled anywhere."""

import gc
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from ogive import native
from ogive.system import console
from ogive.system.memory import no_collection
from ogive.training.members import Tensors, part
from ogive.training.step import Step

_GRAPH_STEPS = 16  # steps in one replay; enough to hide the launch, few enough to capture quickly
_WARM_UP_STEPS = 2  # after the first; torch and cuDNN must have set everything up before a capture
_CYCLES_IN_A_BLOCK = 1e10  # a few seconds, since an interrupt is answered only between blocks
_PER_MEMBER = ("index", "key")  # the inputs that have a dimension of members

Runner = Callable[[Tensors, Tensors], None]
"""Runs a block of steps, given the data that is `shared` by all and `each` step's inputs."""


def is_compiled(device: torch.device) -> bool:
    """Tell whether the fused step becomes native code on that device."""
    return device.type == "cpu"


class Native:
    """Runs the traced step as C++, with the loops over steps and members inside it."""

    def __init__(self, step: Step, shared: Tensors, each: Tensors) -> None:
        self._state = step.state
        self._program = native.compile_step(step, step.state, shared, _repeated_for_members(each))
        self.most_steps = math.ceil(_CYCLES_IN_A_BLOCK / (1 + self._program.cycles * each["key"].shape[1]))

    def __call__(
        self, shared: Tensors, each: Tensors, state: Tensors | None = None, only: Sequence[int] | None = None
    ) -> None:
        """Step all the members or `only` some, in the step's state or in another `state` of the same layout."""
        self._program.run(state or self._state, shared, _repeated_for_members(each), torch.get_num_threads(), only)


def _repeated_for_members(each: Tensors) -> Tensors:
    """Give every input the leading dimensions [S, M], which a compiled program expects."""
    steps, members = each["key"].shape
    return {
        name: value if name in _PER_MEMBER else value.unsqueeze(1).expand(steps, members, *value.shape[1:])
        for name, value in each.items()
    }


def _without_key(each: Tensors) -> Tensors:
    """Leave out the keys, since only compiled code draws its random numbers from them."""
    return {name: value for name, value in each.items() if name != "key"}


class Uncompiled:
    """Calls the step as it is written. That still saves Lightning's and torch.optim's cost per step."""

    def __init__(self, step: Step, together: bool) -> None:
        self._step, self._together = step, together
        members = len(next(iter(step.state.values())))
        self._member_states = [part(step.state, position) for position in range(members)]

    def __call__(self, shared: Tensors, each: Tensors) -> None:
        device = self._step.device
        non_blocking = device.type == "cuda"  # on MPS, such a copy may read its source after that has been freed
        each = {name: value.to(device, non_blocking=non_blocking) for name, value in _without_key(each).items()}
        for number in range(len(each["index"])):
            inputs = part(each, number)
            if self._together:
                self._step(self._step.state, shared, inputs)
            else:
                for member_state, member_index in zip(self._member_states, inputs["index"], strict=True):
                    self._step(member_state, shared, inputs | {"index": member_index})


class Graphs:
    """Replays captured CUDA graphs: one of several steps, and one of a single step for what is left of a block.

    A graph reads the memory that it was captured with, so a block's inputs, and any shard, are copied there.
    """

    def __init__(self, step: Step, uncompiled: Uncompiled, shared: Tensors, each: Tensors, sharded: bool) -> None:
        self._shared = {name: value.clone() for name, value in shared.items()} if sharded else shared
        self._sharded, self._device = sharded, step.device
        before = {name: value.clone() for name, value in step.state.items()}
        try:
            with torch.cuda.device(self._device):
                self._graphs = {length: self._capture(uncompiled, each, length) for length in (_GRAPH_STEPS, 1)}
        finally:  # warming up took real steps
            for name, value in before.items():
                step.state[name].copy_(value)

    def _capture(self, run: Uncompiled, each: Tensors, length: int) -> tuple[torch.cuda.CUDAGraph, Tensors]:
        """Capture `length` steps. Return the graph, and the tensors from which it reads their inputs."""
        inputs = {name: torch.cat([value[:1].to(self._device)] * length) for name, value in _without_key(each).items()}
        one_step = {name: value[:1] for name, value in inputs.items()}
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(side):  # `torch.cuda.graph` alone stays on its stream after a failure
                run(self._shared, one_step)
                with _refusing_to_wait():  # a wait is harmless here, whereas inside a capture it leaves debris
                    for _ in range(_WARM_UP_STEPS):
                        run(self._shared, one_step)
                gc.collect()  # a graph that is destroyed during a capture breaks that capture
                with _generator_rescued(self._device), no_collection(), torch.cuda.graph(graph, stream=side):
                    run(self._shared, inputs)
        finally:
            torch.cuda.current_stream().wait_stream(side)
        return graph, inputs

    def __call__(self, shared: Tensors, each: Tensors) -> None:
        if self._sharded:
            for name, value in shared.items():
                self._shared[name].copy_(value)
        from_host = [name for name, value in _without_key(each).items() if value.is_cpu]
        each = each | {name: each[name].pin_memory().to(self._device, non_blocking=True) for name in from_host}
        done, steps = 0, len(each["index"])
        with torch.cuda.device(self._device):
            while done < steps:
                length = _GRAPH_STEPS if steps - done >= _GRAPH_STEPS else 1
                graph, inputs = self._graphs[length]
                for name, graph_input in inputs.items():
                    graph_input.copy_(each[name][done : done + length])
                graph.replay()
                done += length


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Make it an error for the host to wait for the device."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _generator_rescued(device: torch.device) -> Iterator[None]:
    """Restore the generator after a failed capture, which leaves it in a state where every draw fails."""
    generator = torch.cuda.default_generators[device.index]
    spare = generator.clone_state()
    try:
        yield
    except BaseException:
        generator.graphsafe_set_state(spare)
        raise


def on_accelerator(step: Step, together: bool, shared: Tensors, each: Tensors, sharded: bool) -> Runner:
    """Return captured graphs where the device has them and the step allows it, and otherwise the uncompiled step."""
    uncompiled = Uncompiled(step, together)
    return _captured(step, uncompiled, shared, each, sharded) if step.device.type == "cuda" else uncompiled


def _captured(step: Step, uncompiled: Uncompiled, shared: Tensors, each: Tensors, sharded: bool) -> Runner:
    try:
        return Graphs(step, uncompiled, shared, each, sharded)
    except RuntimeError as error:
        reason = str(error.__context__ or error).partition("\n")[0]
        console.warn(f"training uncompiled, which is slower: the step cannot be captured as a CUDA graph ({reason}).")
        return uncompiled
