"""One whole step (gather, forward, backward, update) as a function of tensors alone."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ogive.nn.recurrent import OwnKernel
from ogive.training.members import Objective, Tensors, recurrent_layers
from ogive.training.phases import Phase

Gradients = Mapping[str, Tensor | None]  # None for a weight that the loss does not reach


class Differs(Exception):
    """A faster way of running would not train the network as its file says. The message says how."""


class ForwardPass(NamedTuple):
    loss: Tensor | None  # None where nothing is learned
    reassigned: Tensors  # the parameters and buffers that the network replaced by new tensors
    logged: Tensors
    rows: Sequence[Tensor] = ()  # of each lookup in a large table
    vectors: Sequence[Tensor] = ()  # the leaves that get those lookups' gradients


class Step(ABC):
    """What the fused engine compiles, captures or calls, for Ogive's own members and for anyone's LightningModule.

    It takes three dicts of tensors: the `state` that it changes, the data that is `shared` by all steps, and `each`
    step's own inputs. Among those are the `numbers` of its `phase`, and a `key` for random numbers.
    """

    state: Tensors  # its first dimension is the members
    phase: Phase
    _objective: Objective

    def __init__(self, network: nn.Module, differentiated: Sequence[str], bfloat16: bool) -> None:
        self._differentiated, self._bfloat16 = differentiated, bfloat16
        self.recurrent_kernel: Any = OwnKernel if recurrent_layers([network]) else nullcontext

    def with_state(self, state: Tensors) -> Self:
        """Return the same step with other tensors as its state."""
        step = copy.copy(self)
        step.state = state
        return step

    @property
    def device(self) -> torch.device:
        return next(iter(self.state.values())).device

    def __call__(self, state: Tensors, shared: Tensors, each: Tensors) -> None:
        phase = self.phase.reading(each.get("numbers"))
        tensors = self.named_views(state)
        leaves = {name: tensors[name].detach().requires_grad_() for name in self._differentiated}
        batch = self.gather(shared, each)

        gradients: Sequence[Tensor | None] = [None] * len(leaves)
        with torch.enable_grad():
            with self._autocast():
                forward = self.forward(tensors | leaves, batch, phase, each)
            if forward.loss is not None:
                wanted = [*leaves.values(), *forward.vectors]
                with self._objective.holding(tensors | leaves):  # a checkpointed layer runs again here
                    gradients = torch.autograd.grad(forward.loss.sum(), wanted, allow_unused=True)

        with torch.no_grad():
            self.record(state, forward.logged, forward.loss, each)
            overwrites = {name: value.clone() for name, value in forward.reassigned.items() if value.numel()}
            if forward.loss is not None:
                by_weight = dict(zip(leaves, gradients, strict=False))
                lookups = list(zip(forward.rows, forward.vectors, gradients[len(leaves) :], strict=True))
                self.update(state, by_weight, lookups, phase, each)
            for name, value in overwrites.items():
                tensors[name].copy_(value)

    def _autocast(self) -> Any:
        return (
            torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False) if self._bfloat16 else nullcontext()
        )

    @abstractmethod
    def named_views(self, state: Tensors) -> Tensors:
        """Return the network's parameters and buffers, as views of the state."""

    @abstractmethod
    def gather(self, shared: Tensors, each: Tensors) -> Any:
        """Return the step's batch."""

    @abstractmethod
    def forward(self, tensors: Tensors, batch: Any, phase: Phase, each: Tensors) -> ForwardPass:
        """Run the network's Python, with `tensors` in place of its own."""

    @abstractmethod
    def record(self, state: Tensors, logged: Tensors, loss: Tensor | None, each: Tensors) -> None:
        """Keep in the state what the host will want to know of this step."""

    @abstractmethod
    def update(self, state: Tensors, gradients: Gradients, lookups: Sequence[Any], phase: Phase, each: Tensors) -> None:
        """Move the weights. `lookups` has the rows, the vectors and their gradient for each use of a large table."""
