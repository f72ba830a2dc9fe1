"""Runs the `step` of one of torch's optimisers inside the fused step, with its rates and its count as data."""

import copy
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from ogive.system.torch_private import allow_capture, foreach_add_, has_step_hooks
from ogive.training.members import Tensors
from ogive.training.muon import MuonWithAdamW
from ogive.training.phases import Phase, TracedCount
from ogive.training.recipe import clipping_factor

_RATES = ("lr", "momentum", "betas", "weight_decay", "eps")  # the settings that may change with no new trace
_ONE_TENSOR_AT_A_TIME = {"foreach": False, "fused": False, "capturable": False}
_TRACEABLE = ("SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RAdam", "RMSprop", "Muon")


def why_not_traceable(optimizer: Optimizer) -> str | None:
    """The others keep state in Python, read values back, or need the loss several times."""
    kind = type(optimizer)
    if kind not in [MuonWithAdamW, *(getattr(torch.optim, name, None) for name in _TRACEABLE)]:
        return f"it has no rule for the optimiser {kind.__name__}"
    return "it would not call the optimiser's hooks" if has_step_hooks(optimizer) else None


def rates_of(optimizer: Optimizer) -> dict[str, float]:
    """Return the settings that a scheduler may change, as counts with names such as `lr 0` and `betas 0 1`."""
    rates: dict[str, float] = {}
    for number, group in enumerate(optimizer.param_groups):
        for key in _RATES:
            if isinstance(value := group.get(key), Sequence):
                rates |= {f"{key} {number} {place}": float(part) for place, part in enumerate(value)}
            elif value is not None:
                rates[f"{key} {number}"] = float(value)
    return rates


class TracedOptimizer:
    """An optimiser over the named `weights`, as it is when the run has taken `steps` steps."""

    def __init__(self, optimizer: Optimizer, weights: Tensors, steps: int) -> None:
        self._optimizer = optimizer
        names = {id(weight): name for name, weight in weights.items()}
        self.groups = [[names[id(weight)] for weight in group["params"]] for group in optimizer.param_groups]
        self.weights = {name: weights[name] for group in self.groups for name in group}
        self._steps_ahead = self.steps_ahead(self.weights, steps)
        self._counters = {name: torch.zeros(()) for name in self._steps_ahead}  # torch wants tensors there

    def steps_ahead(self, names: Collection[str], steps: int) -> dict[str, int]:
        """Return how far these weights' own counts of steps are ahead of the run's. A late starter is behind."""
        return {name: int(counter) - steps for name, counter in self.counters(names).items()}

    def signature(self, optimizer: Optimizer, reached: Collection[str], steps: int) -> Any:
        """Describe what a traced step takes for granted of the run's present `optimizer`."""
        groups = [
            {key: list(map(id, x)) if key == "params" else x for key, x in group.items() if key not in _RATES}
            for group in optimizer.param_groups
        ]
        return optimizer is self._optimizer, has_step_hooks(optimizer), groups, self.steps_ahead(reached, steps)

    @staticmethod
    def count_steps(counters: list[Tensor], steps: int) -> None:
        if counters and steps:
            foreach_add_(counters, steps)

    def counters(self, names: Collection[str]) -> Tensors:
        """Return the optimiser's counts of steps. The fused step leaves these to the host."""
        states = {name: self._optimizer.state.get(self.weights[name], {}) for name in names}
        return {name: state["step"] for name, state in states.items() if "step" in state}

    def moments(self) -> Tensors:
        """Return the optimiser's other tensors, by their names in the step's state."""
        return {
            f"moments/{key}/{name}": value
            for name, weight in self.weights.items()
            for key, value in self._optimizer.state.get(weight, {}).items()
            if key != "step" and value is not None
        }

    def standing_in(self, weights: Tensors, phase: Phase) -> Optimizer:
        """Return a copy of the optimiser over other `weights`, with stand-ins for its rates, and no state."""
        twin = copy.copy(self._optimizer)
        twin.param_groups, twin.state = [], {}  # type: ignore[assignment]
        for number, (group, names) in enumerate(zip(self._optimizer.param_groups, self.groups, strict=True)):
            group = group | _ONE_TENSOR_AT_A_TIME | {"params": [weights[name] for name in names]}
            for key in _RATES:
                if isinstance(group.get(key), Sequence):
                    group[key] = [phase.count(f"{key} {number} {place}") for place in range(len(group[key]))]
                elif key in group:
                    group[key] = phase.count(f"{key} {number}")
            twin.param_groups.append(group)
        allow_capture(twin)
        return twin

    def step(self, weights: Tensors, gradients: Tensors, state: Tensors, phase: Phase) -> None:
        """Update the `weights` that have `gradients`, and their moments in `state`."""
        weights = {name: weights[name].detach() for name in self.weights}
        twin = self.standing_in(weights, phase)
        for name, gradient in gradients.items():
            weights[name].grad = gradient
            keys = self._optimizer.state.get(self.weights[name], {})
            twin.state[weights[name]] = {
                key: self._counters[name] if key == "step" else state[f"moments/{key}/{name}"] for key in keys
            }
        count: Any = phase.count("step")
        counts = {id(self._counters[name]): count + (ahead + 1) for name, ahead in self._steps_ahead.items()}
        with _CountedByHost(counts):
            inspect.unwrap(type(twin).step)(twin)


class _CountedByHost(TorchFunctionMode):
    """Leaves an optimiser's counts of steps as they are, and gives a stand-in where it reads one."""

    def __init__(self, counts: dict[int, TracedCount]) -> None:
        super().__init__()
        self._counts = counts  # by the id of their tensors

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and id(args[0]) in self._counts:
            if func is Tensor.item:
                return self._counts[id(args[0])]
            if func in (Tensor.add_, Tensor.__iadd__):
                return args[0]
        return func(*args, **(kwargs or {}))


def clipped_by_norm(gradients: Tensors, limit: Tensor | float) -> Tensors:
    """Do what `torch.nn.utils.clip_grad_norm_` does."""
    squared_norm = torch.stack([(gradient * gradient).sum() for gradient in gradients.values()]).sum()
    factor = clipping_factor(squared_norm.sqrt(), limit)
    return {name: gradient * factor for name, gradient in gradients.items()}
