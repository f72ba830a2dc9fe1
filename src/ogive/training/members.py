"""Treats several copies of a plugin as one model."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ogive.core.contracts import Batch, Sampler
from ogive.plugin.module import Module
from ogive.system.torch_private import pytree

_LARGE_TABLE = 10_000  # rows; beyond this, updating every row would cost more than the rest of a small step


def build_members(build: Callable[[], Module], count: int, seed: int) -> list[Module]:
    """Each member starts from weights of its own, which depend on the seed and its position alone."""
    members = []
    with torch.random.fork_rng(devices=[]):
        for position in range(count):
            torch.default_generator.manual_seed(int(np.random.SeedSequence([seed, position, 1]).generate_state(1)[0]))
            members.append(member := build())
            with torch.no_grad():
                member.vary(position % member.variants)
    return members


class SharedFolds(Sampler):
    """Gives each run of `variants` members the examples of one member of another sampler."""

    def __init__(self, folds: Callable[[int], Sampler], members: int, variants: int) -> None:
        inner = self._inner = folds(math.ceil(members / variants))
        self.members, self._variants = members, variants
        self.batch_size, self.steps_per_epoch, self.refit = inner.batch_size, inner.steps_per_epoch, inner.refit
        self.held_out = inner.held_out.repeat_interleave(variants, 0)[:members]

    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        index = self._inner.batches(epoch, start, stop, everything=everything, device=device)
        return index.unsqueeze(2).expand(-1, -1, self._variants, -1).flatten(1, 2)[:, : self.members].contiguous()


def sampler_for(members: Sequence[Module], folds: Callable[[int], Sampler]) -> Sampler:
    """`folds` makes a sampler for a number of members that each hold out examples of their own."""
    variants = members[0].variants
    return folds(len(members)) if variants == 1 else SharedFolds(folds, len(members), variants)


class Objective(nn.Module):
    """A member's training loss as a `forward`, which is what `torch.func` can call with other weights."""

    def __init__(self, member: Module) -> None:
        super().__init__()
        self.member = member

    def forward(self, batch: Batch) -> Tensor:
        return self.member._weighted_losses(batch).mean()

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
