"""Treats several copies of a plugin as one model."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ogive.core import Batch
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system.torch_private import gradient_hooks, pytree, tensor_slots
from ogive.training.batched import Batched

Tensors = dict[str, Tensor]
Lookup = tuple[str, Tensor, Tensor]
_LARGE_TABLE = 10_000  # rows; beyond this, updating every row would cost more than the rest of a small step


class Objective:
    """A member's training loss as a function of its tensors, so that one member's Python serves for all."""

    def __init__(self, member: Module) -> None:
        self._member, names = member, {id(tensor): name for name, tensor in named_tensors(member).items()}
        self._slots = [(place, key, names[id(place[key])]) for place, key in tensor_slots(member)]

    def using(self, tensors: Tensors, batch: Batch) -> tuple[Tensor, Tensors]:
        """The loss with `tensors` in place of the parameters and buffers, and any of them that were bound anew."""
        before = [place[key] for place, key, _ in self._slots]
        try:
            for place, key, name in self._slots:
                place[key] = tensors[name]
            loss = weighted_losses(self._member, batch).mean()
            return loss, {
                name: place[key].detach() for place, key, name in self._slots if place[key] is not tensors[name]
            }
        finally:
            for (place, key, _), own in zip(self._slots, before, strict=True):
                place[key] = own


def losses_of(
    members: Sequence[Module], batch: Batch, at: tuple[int, int], together: bool
) -> tuple[Tensor, list[dict[str, Any]]]:
    """[M] on a batch [M, B], and what was logged: by one pass of `vmap`, or else by each member itself."""

    def one(loss: Callable[[], Tensor]) -> tuple[Tensor, dict[str, Any]]:
        with at_step(*at) as logged:
            return loss(), logged

    def mapped(tensors: Tensors, own: Batch) -> tuple[Tensor, Tensors]:
        loss, logged = one(lambda: Objective(members[0]).using(tensors, own)[0])
        return loss, {name: as_number(value, loss) for name, value in logged.items()}

    if together:
        with Batched():
            losses, logged = torch.vmap(mapped, randomness="different")(stacked(members), batch)
        return losses, [{name: values.mean() for name, values in logged.items()}]
    found = [one(lambda: weighted_losses(member, part(batch, place)).mean()) for place, member in enumerate(members)]  # noqa: B023
    return torch.stack([loss for loss, _ in found]), [logged for _, logged in found]


def as_number(value: Any, like: Tensor) -> Tensor:
    """A logged value as a scalar beside `like`."""
    return value.detach().float().mean() if isinstance(value, Tensor) else torch.zeros_like(like) + value


def twin_of(member: Module) -> Module:
    """A copy with the parameters' hooks, which `deepcopy` drops."""
    kept = [value for layer in member.modules() for value in vars(layer).values()]
    memo: dict[int, Any] = {
        id(x): x.detach().clone() for x in [*kept, *member.buffers()] if isinstance(x, Tensor) and x.grad_fn
    }
    twin = copy.deepcopy(member, memo)
    for own, copied in zip(member.parameters(), twin.parameters(), strict=True):
        for hooks, register in zip(
            gradient_hooks(own), (copied.register_hook, copied.register_post_accumulate_grad_hook), strict=True
        ):
            for hook in hooks:
                register(hook)
    return twin


def part(tree: Any, position: int) -> Any:
    """One member's part of tensors whose first dimension is the members."""
    return pytree.tree_map(lambda tensor: tensor[position], tree)


def named_tensors(member: nn.Module) -> dict[str, Tensor]:
    return {**dict(member.named_parameters()), **dict(member.named_buffers())}


def stacked(members: Sequence[nn.Module]) -> dict[str, Tensor]:
    tensors = [named_tensors(member) for member in members]
    return {name: torch.stack([own[name] for own in tensors]) for name in tensors[0]}


@contextmanager
def lookups(tables: dict[str, nn.Embedding], zeros: Sequence[Tensor] | None = None) -> Iterator[list[Lookup]]:
    """Cut the gradient's path into these tables. Yields each lookup's table name, rows, and vectors as a leaf.

    Under `vmap` nothing can become a leaf, so the gradient goes to `zeros` instead, one for each lookup.
    """
    found: list[Lookup] = []

    def hook(name: str) -> Callable[..., Tensor]:
        def cut(layer: nn.Module, arguments: tuple[Tensor, ...], vectors: Tensor) -> Tensor:
            leaf = vectors.detach().requires_grad_() if zeros is None else zeros[len(found)]
            found.append((name, arguments[0], leaf))
            return leaf.clone() if zeros is None else vectors.detach() + leaf

        return cut

    handles = [table.register_forward_hook(hook(name)) for name, table in tables.items()]
    try:
        yield found
    finally:
        for handle in handles:
            handle.remove()


def large_tables(member: Module, batch: Batch) -> list[str]:
    """The weights' names of the embeddings that are updated only in the rows that a batch looks up."""
    names = [
        f"{name}.weight"
        for name, layer in member.named_modules()
        if type(layer) is nn.Embedding
        and layer.num_embeddings > _LARGE_TABLE
        and layer.weight.requires_grad
        and (layer.padding_idx, layer.max_norm, layer.scale_grad_by_freq) == (None, None, False)
        and not any(gradient_hooks(layer.weight))
    ]
    if not names:
        return []
    tables = tables_of(twin := twin_of(member), names)
    with torch.random.fork_rng(devices=[]), at_step(0, 0), lookups(tables) as found:
        loss = weighted_losses(twin, batch).mean()
        other_uses = torch.autograd.grad(loss, [table.weight for table in tables.values()], allow_unused=True)
    used = {name for name, _, _ in found}
    return [name for name, use in zip(tables, other_uses, strict=True) if use is None and name in used]


def tables_of(member: Module, names: Sequence[str]) -> dict[str, Any]:
    return {name: member.get_submodule(name.removesuffix(".weight")) for name in names}
