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

import torch

from ogive.plugin import Module
from ogive.training.members import Tensors, named_tensors, part


class StateLayout:
    """Converts between the state and the named tensors of members like `member`, whose large `tables` are named."""

    def __init__(self, member: Module, tables: Collection[str]) -> None:
        tensors = named_tensors(member)
        self._tables = tables
        self.joined_shapes = {
            name: value.shape for name, value in tensors.items() if value.requires_grad and name not in tables
        }
        self._held = [name for name in tensors if name not in self.joined_shapes]

    def initial_state(self, members: Sequence[Module]) -> Tensors:
        by_member = [named_tensors(member) for member in members]
        joined = [torch.cat([tensors[name].detach().flatten() for name in self.joined_shapes]) for tensors in by_member]
        weights = torch.stack(joined)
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
        pieces = weights.split([shape.numel() for shape in self.joined_shapes.values()], -1)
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


def optimizer_state(state: Tensors) -> Tensors:
    """Return the moments and averages, which a checkpoint must keep beside the members' tensors."""
    return {name: value for name, value in state.items() if name.startswith(("first", "second", "moments", "average"))}
