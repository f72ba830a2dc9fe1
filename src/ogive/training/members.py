"""Treats several copies of a plugin as one model: their losses, their tensors and their weights."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ogive.core import Batch
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system.torch_private import gradient_hooks, pytree, tensor_slots
from ogive.training.batched import Batched

Tensors = dict[str, Tensor]
Network = TypeVar("Network", bound=nn.Module)


def mean_loss(member: Any, batch: Batch) -> Tensor:
    return weighted_losses(member, batch).mean()


class Objective:
    """A member's training loss as a function of its tensors, so that one member's Python serves for all."""

    def __init__(self, member: nn.Module, loss: Callable[..., Any] = mean_loss) -> None:
        self._member, self._loss = member, loss
        names = {id(tensor): name for name, tensor in named_tensors(member).items()}
        # A slot is a key in a layer's dict of parameters or buffers. A tied weight has several slots and one name.
        self._slots = [(holder, key, names[id(holder[key])]) for holder, key in tensor_slots(member)]

    @contextmanager
    def holding(self, tensors: Tensors) -> Iterator[None]:
        """Put `tensors` in place of the member's parameters and buffers, inside the block."""
        originals = [holder[key] for holder, key, _ in self._slots]
        try:
            for holder, key, name in self._slots:
                holder[key] = tensors[name]
            yield
        finally:
            for (holder, key, _), original in zip(self._slots, originals, strict=True):
                holder[key] = original

    def using(self, tensors: Tensors, *arguments: Any) -> tuple[Any, Tensors]:
        """Return the loss with those parameters and buffers, and any of them that it assigned anew."""
        with self.holding(tensors):
            loss = self._loss(self._member, *arguments)
            slots = [(name, holder[key]) for holder, key, name in self._slots]
        return loss, {name: tensor.detach() for name, tensor in slots if tensor is not tensors[name]}


def losses_of(
    members: Sequence[Module], batch: Batch, counts: tuple[int, int], together: bool
) -> tuple[Tensor, list[dict[str, Any]]]:
    """Return the members' losses [M] on a batch [M, B], and what they logged.

    `counts` are the step and the epoch that they see. With `together`, one pass of `vmap` serves them all.
    """
    if together:
        return _losses_by_vmap(members, batch, counts)
    losses, logs = [], []
    for position, member in enumerate(members):
        with at_step(*counts) as logged:
            losses.append(mean_loss(member, part(batch, position)))
        logs.append(logged)
    return torch.stack(losses), logs


def _losses_by_vmap(
    members: Sequence[Module], batch: Batch, counts: tuple[int, int]
) -> tuple[Tensor, list[dict[str, Any]]]:
    def loss_of_one(tensors: Tensors, member_batch: Batch) -> tuple[Tensor, Tensors]:
        with at_step(*counts) as logged:
            loss, _ = Objective(members[0]).using(tensors, member_batch)
        return loss, as_scalars(logged, like=loss)

    with Batched():
        by_member = [named_tensors(member) for member in members]
        stacked = {name: torch.stack([tensors[name] for tensors in by_member]) for name in by_member[0]}
        losses, logged = torch.vmap(loss_of_one, randomness="different")(stacked, batch)
    return losses, [{name: values.mean() for name, values in logged.items()}]


def as_scalars(logged: dict[str, Any], like: Tensor) -> Tensors:
    """Turn logged values into scalar tensors. A Python number goes to the device of `like`."""
    return {
        name: value.detach().float().mean() if isinstance(value, Tensor) else torch.zeros_like(like) + value
        for name, value in logged.items()
    }


def twin_of(member: Network) -> Network:
    """Copy a member, with its parameters' hooks, which `deepcopy` drops."""
    attributes = [value for layer in member.modules() for value in vars(layer).values()]
    # `deepcopy` refuses a tensor that has a history, so it is handed copies without one.
    with_history = [x for x in [*attributes, *member.buffers()] if isinstance(x, Tensor) and x.grad_fn]
    twin = copy.deepcopy(member, {id(tensor): tensor.detach().clone() for tensor in with_history})
    for original, copied in zip(member.parameters(), twin.parameters(), strict=True):
        before_accumulation, after_accumulation = gradient_hooks(original)
        for hook in before_accumulation:
            copied.register_hook(hook)
        for hook in after_accumulation:
            copied.register_post_accumulate_grad_hook(hook)
    return twin


def part(tree: Any, index: int | slice | tuple[slice, ...]) -> Any:
    """Index the leading dimensions of every tensor in a batch or a dict."""
    return pytree.tree_map(lambda tensor: tensor[index], tree)


def named_tensors(member: nn.Module) -> Tensors:
    """Return a member's parameters and buffers."""
    return {**dict(member.named_parameters()), **dict(member.named_buffers())}


@contextmanager
def evaluating(members: Sequence[Module]) -> Iterator[None]:
    """Put the members in evaluation mode inside the block. A layer that was in that mode already stays so."""
    layers = [layer for member in members for layer in member.modules() if layer.training]
    for layer in layers:
        object.__setattr__(layer, "training", False)  # nn.Module's __setattr__ is slow enough to show in short runs
    try:
        yield
    finally:
        for layer in layers:
            object.__setattr__(layer, "training", True)


def recurrent_layers(members: Sequence[nn.Module]) -> list[nn.RNNBase]:
    return [layer for member in members for layer in member.modules() if isinstance(layer, nn.RNNBase)]


def pin_recurrent_weights(members: Sequence[nn.Module], pinned: bool = True) -> None:
    """Switch `flatten_parameters` off, or on again.

    On CUDA it would move a layer's weights out of the engine's tensors, and they would stop learning.
    """
    for layer in recurrent_layers(members):
        if pinned:
            vars(layer)["flatten_parameters"] = tuple  # a callable that does nothing, and can be pickled
        else:
            vars(layer).pop("flatten_parameters", None)
