"""Refuses a network that no engine could train, before any is tried."""

from typing import Any

from torch import Tensor, nn

from ogive.core import Batch, OgiveError, listing
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system.torch_private import pytree
from ogive.training import python_state
from ogive.training.members import twin_of

_ADVICE = "Look in it for a logarithm or root of 0 or less, or a division by 0."


def refuse_untrainable(member: Module, batch: Batch) -> None:
    """Raise an error if the first loss or gradient is not finite, or torch cannot see a weight. It runs on the CPU."""
    plugin, twin = type(member).__name__, twin_of(member).cpu()
    with at_step(0, 0):
        loss = weighted_losses(twin, batch).mean()
    if not loss.isfinite():
        raise OgiveError(
            f"the loss of {plugin} is {float(loss)} before any training, so the rate is not at fault. {_ADVICE}"
        )

    unregistered = {id(leaf) for leaf in _leaves_of(loss)} - {id(weight) for weight in twin.parameters()}
    attributes = python_state.attributes(twin) if unregistered else {}
    if holders := [name for name, value in attributes.items() if unregistered & set(map(id, _weights_in(value)))]:
        raise OgiveError(
            f"{plugin} keeps weights in {listing(holders)}, where torch does not look, so they "
            "would be neither trained nor saved. Use nn.ModuleList, nn.ModuleDict or nn.Parameter; or if they are "
            "meant to stay fixed, requires_grad_(False)."
        )

    weights = {name: weight for name, weight in twin.named_parameters() if weight.requires_grad}
    if not (weights and loss.requires_grad):
        return
    twin.zero_grad()
    loss.backward()  # `torch.autograd.grad` would refuse a reentrant checkpoint
    reached = {name: weight.grad for name, weight in weights.items() if weight.grad is not None}
    if broken := [name for name, gradient in reached.items() if not gradient.to_dense().isfinite().all()]:
        raise OgiveError(
            f"the gradient of {listing(broken, 3)} in {plugin} is not finite before any training. {_ADVICE}"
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
