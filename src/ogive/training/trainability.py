"""Refuses a network that no engine could train, before any is tried."""

from typing import Any

import torch
from torch import Tensor, nn

from ogive.core import Batch, OgiveError, listing
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system.torch_private import pytree
from ogive.training import python_state
from ogive.training.members import twin_of

_ADVICE = "Look in it for a logarithm or root of 0 or less, or a division by 0."


def refuse_untrainable(member: Module, batch: Batch) -> None:
    """Raise an error if the first loss or gradient is not finite, or torch cannot see a weight. It runs on the CPU."""
    twin = twin_of(member).cpu()
    with at_step(0, 0):
        loss = weighted_losses(twin, batch).mean()
    if not loss.isfinite():
        raise OgiveError(
            f"the loss of {type(member).__name__} is {float(loss)} before any training, so the rate is not at fault. "
            f"{_ADVICE}"
        )
    _refuse_unregistered_weights(twin, loss)
    _refuse_broken_gradients(twin, loss)


def _refuse_unregistered_weights(member: Module, loss: Tensor) -> None:
    registered = {id(weight) for weight in member.parameters()}
    unregistered = {id(leaf) for leaf in _leaves_of(loss)} - registered
    if not unregistered:
        return
    attributes = [
        name
        for name, value in python_state.attributes(member).items()
        if any(id(weight) in unregistered for weight in _weights_in(value))
    ]
    if attributes:
        raise OgiveError(
            f"{type(member).__name__} keeps weights in {listing(attributes)}, where torch does not look, so they "
            "would be neither trained nor saved. Use nn.ModuleList, nn.ModuleDict or nn.Parameter; or if they are "
            "meant to stay fixed, requires_grad_(False)."
        )


def _refuse_broken_gradients(member: Module, loss: Tensor) -> None:
    weights = {name: weight for name, weight in member.named_parameters() if weight.requires_grad}
    if not (weights and loss.requires_grad):
        return
    gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
    broken = [
        name
        for name, gradient in zip(weights, gradients, strict=True)
        if gradient is not None and not gradient.to_dense().isfinite().all()
    ]
    if broken:
        raise OgiveError(
            f"the gradient of {listing(broken, 3)} in {type(member).__name__} is not finite before any training. "
            f"{_ADVICE}"
        )


def _leaves_of(loss: Tensor) -> list[Tensor]:
    """Return every tensor that would get a gradient."""
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def _weights_in(attribute: Any) -> list[Tensor]:
    """Return the contents of a list, dict or single value, with each layer replaced by its parameters."""
    weights: list[Tensor] = []
    for leaf in pytree.tree_leaves(attribute):
        weights += leaf.parameters() if isinstance(leaf, nn.Module) else [leaf]
    return weights
