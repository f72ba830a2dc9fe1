"""Treats several copies of a plugin as one model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ogive.core import Batch
from ogive.plugin import Module, weighted_losses
from ogive.system.torch_private import pytree

_LARGE_TABLE = 10_000  # rows; beyond this, updating every row would cost more than the rest of a small step


class Objective(nn.Module):
    """A member's training loss as a `forward`, which is what `torch.func` can call with other weights."""

    def __init__(self, member: Module) -> None:
        super().__init__()
        self.member = member

    def forward(self, batch: Batch) -> Tensor:
        return weighted_losses(self.member, batch).mean()

    def using(self, tensors: dict[str, Tensor], batch: Batch) -> Tensor:
        """The loss with `tensors` in place of the member's parameters and buffers of those names."""
        return torch.func.functional_call(self, {f"member.{name}": value for name, value in tensors.items()}, (batch,))

    def using_each(self, tensors: dict[str, Tensor], batch: Batch) -> Tensor:
        """`using` over a leading dimension of members, in one pass."""
        return torch.vmap(self.using, randomness="different")(tensors, batch)


def part(tree: Any, position: int) -> Any:
    """One member's part of tensors whose first dimension is the members."""
    return pytree.tree_map(lambda tensor: tensor[position], tree)


def named_tensors(member: nn.Module) -> dict[str, Tensor]:
    return {**dict(member.named_parameters()), **dict(member.named_buffers())}


def stacked(members: Sequence[nn.Module]) -> dict[str, Tensor]:
    tensors = [named_tensors(member) for member in members]
    return {name: torch.stack([own[name] for own in tensors]) for name in tensors[0]}


@contextmanager
def undisturbed(member: nn.Module) -> Iterator[None]:
    """For a trial pass: the member's buffers and the host's random state are afterwards as they were."""
    before = [buffer.clone() for buffer in member.buffers()]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for buffer, saved in zip(member.buffers(), before, strict=True):
            buffer.detach().copy_(saved)


def vectorises(members: Sequence[Module], batch: Batch) -> bool:
    """Whether one `vmap` pass can stand in for a loop over the members. `batch` is one member's."""
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in members[0].modules())
    if len(members) == 1 or recurrent or large_tables(members[0], batch):
        return False
    tensors = stacked(members[:2])
    buffers = {name: tensors[name].clone() for name, _ in members[0].named_buffers()}
    try:
        with undisturbed(members[0]):
            losses = Objective(members[0]).using_each(tensors, pytree.tree_map(lambda x: torch.stack([x, x]), batch))
            torch.autograd.grad(losses.sum(), [x for x in tensors.values() if x.requires_grad], allow_unused=True)
    except Exception:  # whatever vmap cannot do, the loop can
        return False
    return all(torch.equal(tensors[name], before) for name, before in buffers.items())


@contextmanager
def lookups(tables: dict[str, nn.Embedding]) -> Iterator[list[tuple[str, Tensor, Tensor]]]:
    """Cut the gradient's path into these tables. Yields each lookup's table name, rows, and vectors as a leaf."""
    found: list[tuple[str, Tensor, Tensor]] = []

    def hook(name: str) -> Callable[..., Tensor]:
        def cut(layer: nn.Module, arguments: tuple[Tensor, ...], vectors: Tensor) -> Tensor:
            found.append((name, arguments[0], vectors.detach().requires_grad_()))
            return found[-1][2].clone()

        return cut

    handles = [table.register_forward_hook(hook(name)) for name, table in tables.items()]
    try:
        yield found
    finally:
        for handle in handles:
            handle.remove()


def large_tables(member: Module, batch: Batch) -> dict[str, nn.Embedding]:
    """The embeddings, by their weight's name, that are updated only in the rows that a batch looks up."""
    tables = {
        f"{name}.weight": layer
        for name, layer in member.named_modules()
        if type(layer) is nn.Embedding
        and layer.num_embeddings > _LARGE_TABLE
        and layer.weight.requires_grad
        and (layer.padding_idx, layer.max_norm, layer.scale_grad_by_freq) == (None, None, False)
    }
    if not tables:
        return {}
    with undisturbed(member), lookups(tables) as found:
        weights = [table.weight for table in tables.values()]
        other_uses = torch.autograd.grad(Objective(member)(batch), weights, allow_unused=True)
    used = {name for name, _, _ in found}
    return {name: tables[name] for name, use in zip(tables, other_uses, strict=True) if use is None and name in used}
