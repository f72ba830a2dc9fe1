"""One whole optimiser step (gather, forward, backward, clip, update, running loss) as a function of tensors alone."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from ogive.core import Batch
from ogive.data import Source
from ogive.nn.recurrent import OwnKernel
from ogive.plugin import Module
from ogive.system.torch_private import pytree
from ogive.training.members import Objective, large_tables, lookups, named_tensors, part
from ogive.training.recipe import Coefficients, Recipe

Tensors = dict[str, Tensor]


class Step:
    """Takes `own` (a member's state), `shared` (the data) and `each` (this step's index, salt and coefficients).

    `state` is every member's `own`, stacked. The members' parameters and buffers become views of it, so
    validation and checkpoints see the present weights with no copy.
    """

    def __init__(
        self, members: Sequence[Module], recipe: Recipe, source: Source, probe: Batch, half: bool = False
    ) -> None:
        self._objective, self._recipe, self._source, self._half = Objective(members[0]), recipe, source, half
        self._tables = large_tables(members[0], probe)
        recurrent = [layer for member in members for layer in member.modules() if isinstance(layer, torch.nn.RNNBase)]
        self._kernel = OwnKernel if recurrent else nullcontext
        for layer in recurrent:
            vars(layer)["flatten_parameters"] = _leave_in_place
        tensors = [named_tensors(member) for member in members]
        self._shapes = {
            name: value.shape for name, value in tensors[0].items() if value.requires_grad and name not in self._tables
        }
        self._others = [name for name in tensors[0] if name not in self._shapes]

        weights = torch.stack([torch.cat([own[name].detach().flatten() for name in self._shapes]) for own in tensors])
        self.state = {"weights": weights, "loss": weights.new_zeros(len(members))}
        self.state |= {"first": torch.zeros_like(weights), "second": torch.zeros_like(weights)}
        self.state |= {f"held/{name}": torch.stack([own[name].detach() for own in tensors]) for name in self._others}
        for name in self._tables:
            for role in ("first", "second", "sums"):
                self.state[f"{role}/{name}"] = torch.zeros_like(self.state[f"held/{name}"])
        for position, own in enumerate(tensors):
            for name, view in self._named(part(self.state, position)).items():
                own[name].data = view

    @property
    def moments(self) -> Tensors:
        """The part of `state` that the members do not hold."""
        return {name: value for name, value in self.state.items() if name.startswith(("first", "second", "average"))}

    def _named(self, own: Tensors) -> Tensors:
        flat = own["weights"]
        pieces = flat.split([shape.numel() for shape in self._shapes.values()], -1)
        named = {
            name: piece.view((*flat.shape[:-1], *shape))
            for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)
        }
        return named | {name: own[f"held/{name}"] for name in self._others}

    def __call__(self, own: Tensors, shared: Tensors, each: Tensors) -> None:
        """Step one member; or, given a leading dimension of members, all of them by `vmap`."""
        index, coefficients = each["index"], Coefficients(*each["coefficients"].unbind())
        together = index.dim() == 2
        named = self._named(own)
        leaves = {name: named[name].detach().requires_grad_() for name in self._shapes}
        batch = self._source.holding(shared).gather(index.flatten(), each["salt"])
        if together:
            batch = pytree.tree_map(lambda tensor: tensor.unflatten(0, index.shape), batch)

        with torch.enable_grad(), self._kernel(), lookups(self._tables) as found:
            objective = self._objective.using_each if together else self._objective.using
            if self._half:
                with torch.autocast(index.device.type, torch.bfloat16, cache_enabled=False):
                    loss = objective(named | leaves, batch)
            else:
                loss = objective(named | leaves, batch)
            wanted = [*leaves.values(), *(vectors for _, _, vectors in found)]
            gradients = torch.autograd.grad(loss.sum(), wanted, allow_unused=True, materialize_grads=True)

        with torch.no_grad():
            own["loss"].add_(loss)
            dense = torch.cat([g.reshape(*index.shape[:-1], -1) for g in gradients[: len(leaves)] if g.numel()], -1)
            by_table = {name: [] for name in self._tables}  # type: dict[str, list[tuple[Tensor, Tensor]]]
            for (name, rows, _), gradient in zip(found, gradients[len(leaves) :], strict=True):
                by_table[name].append((rows.flatten(), gradient.reshape(rows.numel(), -1)))
            sparse = {name: _summed(own[f"sums/{name}"], pairs) for name, pairs in by_table.items()}
            self._update(own, dense, sparse, coefficients)

    @torch.no_grad()
    def judge(self, own: Tensors, shared: Tensors, each: Tensors) -> None:
        """No step: add one batch's mean weighted loss and mean weight to `own["loss"]`. `counts` masks its padding."""
        batch = self._source.holding(shared).gather(each["index"])
        weight = batch.weight * each["counts"].view(-1, *[1] * (batch.weight.dim() - 1))
        with self._kernel():
            loss = self._objective.using(self._named(own), batch._replace(weight=weight))
        own["loss"].add_(torch.stack([loss, weight.mean()]))

    def _update(
        self, own: Tensors, dense: Tensor, sparse: dict[str, tuple[Tensor, Tensor, Tensor]], coefficients: Coefficients
    ) -> None:
        factor: Tensor | float = 1.0
        if self._recipe.clip:
            squares = sum((square for _, _, square in sparse.values()), (dense * dense).sum(-1, keepdim=True))
            factor = self._recipe.clipping(squares, coefficients)
            dense = dense * factor
        self._recipe.update(own["weights"], own["first"], own["second"], dense, coefficients)
        if "average" in own:
            own["average"].add_((own["weights"] - own["average"]) * coefficients.averaging)
        for name, (rows, gradient, _) in sparse.items():
            state = [own[f"{role}/{name}"] for role in ("held", "first", "second")]
            self._recipe.update_rows(state, rows, gradient * factor, coefficients)


def _leave_in_place() -> None:
    """On CUDA, `flatten_parameters` would move a layer's weights out of `state`, where they would stop learning."""


def _summed(scratch: Tensor, pairs: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
    """The rows looked up, each with the sum of its gradients, and the squared norm of the table's gradient.

    `scratch` is a table of zeros, and is left so. This takes the place of `unique`, whose shape varies.
    """
    rows, gradients = (torch.cat(column) for column in zip(*pairs, strict=True))
    scratch.index_add_(0, rows, gradients)
    sums = scratch.index_select(0, rows)
    scratch.index_put_((rows,), torch.zeros_like(sums))
    return rows, sums, (gradients * sums).sum()
