"""Three ways to run a block of steps: native code on the CPU, a captured graph on CUDA, and uncompiled anywhere."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from ogive import native
from ogive.system import console
from ogive.training.members import Tensors, part
from ogive.training.step import Step

_GRAPH_STEPS = 16  # steps in one replay; enough to hide the launch, few enough to capture quickly
Runner = Callable[[Tensors, Tensors], None]
"""Takes `shared` and `each`: `index` [S, M, B] and `salt` [S] on the device; `coefficients`, `numbers` and `key`."""


class Native:
    """The traced step as C++, with the loops over steps and members inside it."""

    def __init__(self, step: Step, shared: Tensors, each: Tensors) -> None:
        self._state = step.state
        self._program = native.compile_step(step, step.state, shared, self._per_member(each))

    @staticmethod
    def _per_member(each: Tensors) -> Tensors:
        steps, members = each["key"].shape
        alike = {name: value for name, value in each.items() if name not in ("index", "key")}
        return each | {
            name: value.unsqueeze(1).expand(steps, members, *value.shape[1:]) for name, value in alike.items()
        }

    def __call__(
        self, shared: Tensors, each: Tensors, state: Tensors | None = None, only: Sequence[int] | None = None
    ) -> None:
        self._program.run(state or self._state, shared, self._per_member(each), torch.get_num_threads(), only)


class Uncompiled:
    """The step as it is written. It still saves Lightning's and torch.optim's cost per step."""

    def __init__(self, step: Step, together: bool) -> None:
        self._step, self._together = step, together
        self._parts = [part(step.state, position) for position in range(len(step.state["weights"]))]

    def __call__(self, shared: Tensors, each: Tensors) -> None:
        # On MPS, a copy that does not block may read its source after that has been freed.
        index = each["index"]
        each = {
            name: value.to(index.device, non_blocking=index.is_cuda) for name, value in each.items() if name != "key"
        }
        for number in range(len(index)):
            now = part(each, number)
            if self._together:
                self._step(self._step.state, shared, now)
            else:
                for own, own_index in zip(self._parts, now["index"], strict=True):
                    self._step(own, shared, now | {"index": own_index})


class Graphs:
    """Replays captured CUDA graphs: one of several steps, and one of a single step for what is left of a block."""

    def __init__(self, step: Step, uncompiled: Uncompiled, shared: Tensors, each: Tensors, sharded: bool) -> None:
        self._shared = {name: value.clone() for name, value in shared.items()} if sharded else shared
        self._sharded, self._device = sharded, each["index"].device
        before = {name: value.clone() for name, value in step.state.items()}
        try:
            with torch.cuda.device(self._device):
                self._graphs = {length: self._capture(uncompiled, each, length) for length in (_GRAPH_STEPS, 1)}
        finally:  # warming up took real steps
            for name, value in before.items():
                step.state[name].copy_(value)

    def _capture(self, run: Uncompiled, each: Tensors, length: int) -> tuple[torch.cuda.CUDAGraph, Tensors]:
        inputs = {name: torch.cat([each[name][:1].to(self._device)] * length) for name in each if name != "key"}
        first = {name: value[:1] for name, value in inputs.items()}
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(side):  # `torch.cuda.graph` alone stays on its stream after a failure
                run(self._shared, first)
                with _refusing_to_wait():  # a wait is harmless here, whereas inside a capture it leaves debris
                    for _ in range(2):
                        run(self._shared, first)
                with _generator_rescued(self._device), _no_collection(), torch.cuda.graph(graph, stream=side):
                    run(self._shared, inputs)
        finally:
            torch.cuda.current_stream().wait_stream(side)
        return graph, inputs

    def __call__(self, shared: Tensors, each: Tensors) -> None:
        if self._sharded:
            for name, value in shared.items():
                self._shared[name].copy_(value)
        from_host = each.keys() & {"coefficients", "numbers"}
        each = each | {name: each[name].pin_memory().to(self._device, non_blocking=True) for name in from_host}
        done, steps = 0, len(each["index"])
        with torch.cuda.device(self._device):
            while done < steps:
                length = _GRAPH_STEPS if steps - done >= _GRAPH_STEPS else 1
                graph, inputs = self._graphs[length]
                for name, fixed in inputs.items():
                    fixed.copy_(each[name][done : done + length])
                graph.replay()
                done += length


@contextmanager
def _no_collection() -> Iterator[None]:
    """A graph that the garbage collector destroys during a capture breaks that capture."""
    was_on = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _generator_rescued(device: torch.device) -> Iterator[None]:
    """A failed capture leaves the generator marked as capturing, and every later draw would fail."""
    generator = torch.cuda.default_generators[device.index]
    spare = generator.clone_state()
    try:
        yield
    except BaseException:
        generator.graphsafe_set_state(spare)
        raise


def on_accelerator(step: Step, together: bool, shared: Tensors, each: Tensors, sharded: bool) -> Runner:
    """Captured graphs where the device has them and the step allows it; otherwise the uncompiled step."""
    uncompiled = Uncompiled(step, together)
    return _captured(step, uncompiled, shared, each, sharded) if each["index"].is_cuda else uncompiled


def _captured(step: Step, uncompiled: Uncompiled, shared: Tensors, each: Tensors, sharded: bool) -> Runner:
    try:
        return Graphs(step, uncompiled, shared, each, sharded)
    except RuntimeError as error:
        reason = str(error.__context__ or error).partition("\n")[0]
        console.warn(f"training uncompiled, which is slower: the step cannot be captured as a CUDA graph ({reason}).")
        return uncompiled
