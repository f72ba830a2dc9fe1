"""Finds, on any machine, the lines of a plugin that would stall or fail on a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn
from torch.autograd.graph import get_gradient_edge

from ogive.core import Batch, OgiveError
from ogive.plugin import Module, at_step
from ogive.system import console
from ogive.system.torch_private import pytree
from ogive.training.members import mean_loss, twin_of
from ogive.training.placement import DEVICE, OperatorWatcher, Placement

_MOST_LISTED = 8  # faults; more would bury the advice that follows them


def guard(member: Module, batch: Batch, mode: str) -> None:
    """Warn about the member's device faults; with `mode="strict"`, refuse them."""
    try:
        faults = [] if mode == "off" else device_faults(member, batch)
    except Exception as error:  # if the plugin is broken, training will say so better
        if mode == "strict":
            console.warn(f"the guard could not check {type(member).__name__}: {error!r}")
        return
    if not faults:
        return
    lines = [f"\n  {fault}" for fault in faults[:_MOST_LISTED]]
    if len(faults) > _MOST_LISTED:
        lines.append(f"\n  and {len(faults) - _MOST_LISTED} more")
    message = f"{type(member).__name__} would stall or fail on a GPU:{''.join(lines)}\n"
    if mode == "strict":
        raise OgiveError(f"{message}Change these lines, or set guard=warn to train anyway.")
    console.warn(f"{message}guard=off skips this check.")


def device_faults(member: nn.Module, batch: Any, loss_of: Callable[[Any, Any], Any] = mean_loss) -> list[str]:
    """Return one line for each fault in the loss and its backward pass. It works on a copy, on the CPU."""
    placement = Placement()
    with isolate_rng(include_cuda=False), at_step(0, 0):
        twin = twin_of(member).cpu()
        batch = pytree.tree_map(lambda tensor: tensor.cpu(), batch)
        with placement, OperatorWatcher(placement), torch.enable_grad():
            twin.to(DEVICE)
            batch = pytree.tree_map(lambda tensor: tensor.to(DEVICE), batch)
            for _ in range(2):  # what a plugin does on its first call alone costs nothing
                placement.begin(twin)
                _backward(twin, loss_of(twin, batch))
    return placement.faults()


def _backward(member: nn.Module, loss: torch.Tensor | None) -> None:
    weights = [get_gradient_edge(weight) for weight in member.parameters() if weight.requires_grad]
    if loss is not None and loss.requires_grad and weights:
        # Given tensors rather than edges, torch would switch the watcher off for the whole backward pass.
        torch.autograd.grad([get_gradient_edge(loss)], weights, [torch.ones_like(loss)], allow_unused=True)
