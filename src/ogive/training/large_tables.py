"""Finds the embedding tables that are updated only in the rows that a batch looks up, and those rows' gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ogive.core import Batch
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system.torch_private import gradient_hooks
from ogive.training.members import twin_of

_LARGE_TABLE = 10_000  # rows; beyond this, updating every row would cost more than the rest of a small step


class TableLookup(NamedTuple):
    """One call of a large table."""

    table: str  # the name of its weight
    rows: Tensor
    vectors: Tensor  # a leaf, which gets the gradient in the table's place


class TableGradient(NamedTuple):
    """A table's gradient in the rows that were looked up. A row that is repeated has its whole gradient each time."""

    rows: Tensor  # [M * N] positions in the members' tables, laid end to end
    values: Tensor  # [M, N, width]
    squared_norm: Tensor  # [M, 1]


def large_table_names(member: Module, batch: Batch) -> list[str]:
    """Name the weights of the large tables that the loss uses by looking rows up, and in no other way."""
    names = [f"{path}.weight" for path, layer in member.named_modules() if _is_large_and_ordinary(layer)]
    if not names:
        return []
    twin = twin_of(member)
    tables = tables_of(twin, names)
    with torch.random.fork_rng(devices=[]), at_step(0, 0), recording_lookups(tables) as lookups:
        loss = weighted_losses(twin, batch).mean()
        # The lookups are cut off, so a gradient that still arrives comes from another use, such as a penalty.
        gradients = torch.autograd.grad(loss, [table.weight for table in tables.values()], allow_unused=True)
    looked_up = {lookup.table for lookup in lookups}
    return [name for name, gradient in zip(tables, gradients, strict=True) if gradient is None and name in looked_up]


def _is_large_and_ordinary(layer: nn.Module) -> bool:
    if type(layer) is not nn.Embedding or layer.num_embeddings <= _LARGE_TABLE:
        return False
    has_options = layer.padding_idx is not None or layer.max_norm is not None or layer.scale_grad_by_freq
    return layer.weight.requires_grad and not has_options and not any(gradient_hooks(layer.weight))


def tables_of(member: Module, names: Sequence[str]) -> dict[str, Any]:
    """Return the embedding layers whose weights have those names."""
    return {name: member.get_submodule(name.removesuffix(".weight")) for name in names}


@contextmanager
def recording_lookups(
    tables: dict[str, nn.Embedding], zeros: Sequence[Tensor] | None = None
) -> Iterator[list[TableLookup]]:
    """Cut the gradient's path into these tables, and yield a list that grows with each lookup.

    Under `vmap` nothing can become a leaf, so the gradient goes to `zeros` instead, one for each lookup.
    """
    lookups: list[TableLookup] = []

    def hook_for(name: str) -> Callable[..., Tensor]:
        def cut(layer: nn.Module, arguments: tuple[Tensor, ...], vectors: Tensor) -> Tensor:
            if zeros is None:
                leaf = vectors.detach().requires_grad_()
                output = leaf.clone()
            else:
                leaf = zeros[len(lookups)]
                output = vectors.detach() + leaf
            lookups.append(TableLookup(name, rows=arguments[0], vectors=leaf))
            return output

        return cut

    handles = [table.register_forward_hook(hook_for(name)) for name, table in tables.items()]
    try:
        yield lookups
    finally:
        for handle in handles:
            handle.remove()


def summed_by_row(scratch: Tensor, rows: Tensor, gradients: Tensor) -> TableGradient:
    """Add up the `gradients` [M, N, width] of equal `rows` [M, N]. For a single member, M is left out throughout.

    `scratch` is a table of zeros, and is left so. It takes the place of `unique`, whose result has no fixed shape.
    """
    if rows.dim() == 2:
        _, table_length, _ = scratch.shape
        rows = rows + table_length * torch.arange(len(rows), device=rows.device).unsqueeze(1)
    rows, scratch = rows.flatten(), scratch.flatten(0, -2)
    scratch.index_add_(0, rows, gradients.flatten(0, -2))
    sums = scratch.index_select(0, rows)
    scratch.index_put_((rows,), torch.zeros_like(sums))
    sums = sums.view_as(gradients)
    # A row's gradients times their sum add up to the square of that sum, so a repeated row counts once.
    squared_norm = (gradients * sums).flatten(-2).sum(-1, keepdim=True)
    return TableGradient(rows, sums, squared_norm)
