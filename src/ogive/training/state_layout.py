"""Lays the members' tensors out as the state of the fused step.

The state is a dict of tensors whose first dimension is the members. Checkpoints keep some of these keys.

    weights                    the trainable parameters, flattened and joined
    first, second              the optimiser's moments of those
    moments/KEY/NAME           in their place, the state of a torch optimiser whose step is traced
    average                    their running average, if one is kept
    loss, logged/NAME          sums over steps
    held/NAME                  a tensor outside `weights`: a buffer, a frozen parameter or a large table
    first/NAME, second/NAME    a large table's moments
    sums/NAME                  zeros, in which a large table's gradients are added up
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ogive.core import Batch
from ogive.plugin import Module, at_step
from ogive.training.members import Tensors, mean_loss, named_tensors, part, twin_of


class StateLayout:
    """Converts between the state and the named tensors of members like `member`, whose large `tables` are named.

    The `probe` batch shows whether the member views weights as complex numbers. Each must then start at an even place.
    """

    def __init__(self, member: Module, tables: Collection[str], probe: Batch) -> None:
        tensors = named_tensors(member)
        self._tables = tables
        self.joined_shapes = {
            name: value.shape for name, value in tensors.items() if value.requires_grad and name not in tables
        }
        self._held = [name for name in tensors if name not in self.joined_shapes]
        has_pairs = any(shape[-1:] == (2,) for shape in self.joined_shapes.values())
        is_aligned = has_pairs and _views_as_complex(member, probe)
        self._gaps = {name: shape.numel() % 2 * is_aligned for name, shape in self.joined_shapes.items()}

    def joined(self, tensors: Tensors, leading: Sequence[int] = ()) -> Tensor:
        """Join the weights or their gradients, which have those leading dimensions, as `weights` holds them."""
        pieces = [
            (tensors[name].reshape(*leading, -1), gap) for name, gap in self._gaps.items() if tensors[name].numel()
        ]
        return torch.cat([functional.pad(piece, (0, gap)) if gap else piece for piece, gap in pieces], -1)

    def initial_state(self, members: Sequence[Module]) -> Tensors:
        by_member = [named_tensors(member) for member in members]
        weights = torch.stack([self.joined(tensors).detach() for tensors in by_member])
        state = {
            "weights": weights,
            "loss": weights.new_zeros(len(members)),
            "first": torch.zeros_like(weights),
            "second": torch.zeros_like(weights),
        }
        for name in self._held:
            state[f"held/{name}"] = torch.stack([tensors[name].detach() for tensors in by_member])
        for name in self._tables:
            for role in ("first", "second", "sums"):
                state[f"{role}/{name}"] = torch.zeros_like(state[f"held/{name}"])
        return state

    def named_views(self, state: Tensors) -> Tensors:
        """Return the parameters and buffers as views of the state, which may be one member's or all members'."""
        weights = state["weights"]
        leading = weights.shape[:-1]
        sizes = [size for name, shape in self.joined_shapes.items() for size in (shape.numel(), self._gaps[name])]
        pieces = weights.split(sizes, -1)[::2]
        views = {
            name: piece.view((*leading, *shape))
            for (name, shape), piece in zip(self.joined_shapes.items(), pieces, strict=True)
        }
        return views | {name: state[f"held/{name}"] for name in self._held}

    def bind(self, members: Sequence[Module], state: Tensors) -> None:
        """Make the members' tensors views of the state, so that validation and checkpoints need no copy."""
        for position, member in enumerate(members):
            tensors = named_tensors(member)
            for name, view in self.named_views(part(state, position)).items():
                tensors[name].data = view


def _views_as_complex(member: Module, batch: Batch) -> bool:
    functions = set()

    class Listener(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            functions.add(func)
            return func(*args, **(kwargs or {}))

    twin = twin_of(member)
    with torch.random.fork_rng(devices=[]), at_step(0, 0), Listener():
        mean_loss(twin, batch)
    return torch.view_as_complex in functions


def optimizer_state(state: Tensors) -> Tensors:
    """Return the moments and averages, which a checkpoint must keep beside the members' tensors."""
    return {name: value for name, value in state.items() if name.startswith(("first", "second", "moments", "average"))}
