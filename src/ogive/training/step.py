"""One whole optimiser step (gather, forward, backward, clip, update, running loss) as a function of tensors alone."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from ogive.core import Batch
from ogive.data import Source
from ogive.nn.recurrent import OwnKernel
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system.torch_private import pytree
from ogive.training.batched import Batched
from ogive.training.members import (
    Objective,
    Tensors,
    as_number,
    large_tables,
    lookups,
    named_tensors,
    part,
    tables_of,
    twin_of,
)
from ogive.training.phases import Phase
from ogive.training.recipe import Coefficients, Recipe


class Step:
    """Takes `own` (a member's state), `shared` (the data) and `each` (this step's index, salt, coefficients, numbers).

    `state` is every member's `own`, stacked. The Python that runs is that of a copy of the first member.
    """

    phase: Phase
    lookups: list[tuple[str, torch.Size]]  # in large tables: each one's name, and the shape of its vectors
    logged: list[str]  # the names that this phase logs

    def __init__(
        self, members: Sequence[Module], recipe: Recipe, source: Source, probe: Batch, half: bool = False
    ) -> None:
        self.member, self._recipe, self._source, self._half, self._probe = (
            twin_of(members[0]),
            recipe,
            source,
            half,
            probe,
        )
        self._objective, self._tables = Objective(self.member), tables_of(self.member, large_tables(members[0], probe))
        self._kernel: Any = OwnKernel if recurrent_layers([self.member]) else nullcontext
        pin_recurrent_weights([self.member])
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

    def from_step(self, first: int, steps_per_epoch: int) -> "Step":
        """For the phase that begins there, which one pass finds out. It shares `state`."""
        step, member = copy.copy(self), twin_of(self.member)
        step.phase = Phase(first, steps_per_epoch)
        with (
            torch.enable_grad(),
            torch.random.fork_rng(devices=[]),
            lookups(tables_of(member, list(self._tables))) as found,
        ):
            with at_step(*step.phase.counts()) as logged:
                loss = weighted_losses(member, self._probe).mean()
            self.state |= {
                f"logged/{name}": as_number(value, loss).new_zeros(len(self.state["loss"]))
                for name, value in logged.items()
            }
        step.logged, step.lookups = list(logged), [(name, vectors.shape) for name, _, vectors in found]
        return step

    def adopt(self, members: Sequence[Module]) -> None:
        """Make their parameters and buffers views of `state`, so that validation and checkpoints need no copy."""
        for position, member in enumerate(members):
            own = named_tensors(member)
            for name, view in self.named(part(self.state, position)).items():
                own[name].data = view

    @property
    def moments(self) -> Tensors:
        """The part of `state` that the members do not hold."""
        return {name: value for name, value in self.state.items() if name.startswith(("first", "second", "average"))}

    def named(self, own: Tensors) -> Tensors:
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
        named, members = self.named(own), index.shape[:-1]
        leaves = {name: named[name].detach().requires_grad_() for name in self._shapes}
        batch = self._source.holding(shared).gather(index.flatten(), each["salt"])
        vectors: list[Tensor] = []

        def forward(tensors: Tensors, batch: Batch, zeros: list[Tensor] | None = None) -> Any:
            phase = Phase(self.phase.first, self.phase.steps_per_epoch, each.get("numbers"))
            with lookups(self._tables, zeros) as found, at_step(*phase.counts()) as logged:
                loss, rebound = self._objective.using(tensors, batch)
            vectors.extend([leaf for _, _, leaf in found] if zeros is None else [])
            return (
                loss,
                rebound,
                {name: as_number(x, loss) for name, x in logged.items()},
                [rows for _, rows, _ in found],
            )

        half = torch.autocast(index.device.type, torch.bfloat16, cache_enabled=False) if self._half else nullcontext()
        with torch.enable_grad():
            with half, Batched() if members else self._kernel():
                if members:
                    vectors += [
                        own["weights"].new_zeros(*members, *shape).requires_grad_() for _, shape in self.lookups
                    ]
                    batch = pytree.tree_map(lambda tensor: tensor.unflatten(0, index.shape), batch)
                run = torch.vmap(forward, randomness="different") if members else forward
                loss, rebound, logged, rows = run(named | leaves, batch, *[vectors] * len(members))
            gradients = torch.autograd.grad(loss.sum(), [*leaves.values(), *vectors], allow_unused=True)

        with torch.no_grad():
            own["loss"].add_(loss)
            for name, value in logged.items():
                own[f"logged/{name}"].add_(value)
            # As in torch, a weight that the loss does not reach is not even decayed.
            rebound |= {name: named[name] for name, g in zip(leaves, gradients, strict=False) if g is None}
            rebound = {name: value.clone() for name, value in rebound.items() if value.numel()}
            filled = [
                torch.zeros_like(x) if g is None else g
                for x, g in zip([*leaves.values(), *vectors], gradients, strict=True)
            ]
            dense = torch.cat([g.reshape(*members, -1) for g in filled[: len(leaves)] if g.numel()], -1)
            by_table: dict[str, list[tuple[Tensor, Tensor]]] = {}
            for (name, shape), at, gradient in zip(self.lookups, rows, filled[len(leaves) :], strict=True):
                by_table.setdefault(name, []).append(
                    (at.reshape(*members, -1), gradient.reshape(*members, -1, shape[-1]))
                )
            sparse = {name: _summed(own[f"sums/{name}"], pairs) for name, pairs in by_table.items()}
            self._update(own, dense, sparse, coefficients)
            for name, value in rebound.items():
                named[name].copy_(value)

    @torch.no_grad()
    def judge(self, own: Tensors, shared: Tensors, each: Tensors) -> None:
        """No step: add one batch's mean weighted loss and mean weight to `own["loss"]`. `counts` masks its padding."""
        batch = self._source.holding(shared).gather(each["index"])
        weight = batch.weight * each["counts"].view(-1, *[1] * (batch.weight.dim() - 1))
        with self._kernel():
            loss = self._objective.using(self.named(own), batch._replace(weight=weight))[0]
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
            state = [own[f"{role}/{name}"].flatten(0, -2) for role in ("held", "first", "second")]
            scaled = gradient * (factor.unsqueeze(-1) if isinstance(factor, Tensor) else factor)
            self._recipe.update_rows(state, rows, scaled.flatten(0, -2), coefficients)


def recurrent_layers(members: Sequence[Module]) -> list[torch.nn.RNNBase]:
    return [layer for member in members for layer in member.modules() if isinstance(layer, torch.nn.RNNBase)]


def pin_recurrent_weights(members: Sequence[Module], pinned: bool = True) -> None:
    """On CUDA, `flatten_parameters` would move a layer's weights out of `state`, where they would stop learning."""
    for layer in recurrent_layers(members):
        vars(layer).pop("flatten_parameters", None)
        vars(layer).update({"flatten_parameters": tuple} if pinned else {})  # which does nothing, and can be pickled


def _summed(scratch: Tensor, pairs: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
    """The rows looked up, each with the sum of its gradients, and the squared norm of the table's gradient.

    `scratch` is a table of zeros, and is left so. This takes the place of `unique`, whose shape varies.
    """
    rows, gradients = torch.cat([at for at, _ in pairs], -1), torch.cat([gradient for _, gradient in pairs], -2)
    if rows.dim() == 2:  # the members' tables, end to end
        rows = rows + scratch.shape[1] * torch.arange(len(rows), device=rows.device).unsqueeze(1)
    rows, scratch = rows.flatten(), scratch.flatten(0, -2)
    scratch.index_add_(0, rows, gradients.flatten(0, -2))
    sums = scratch.index_select(0, rows)
    scratch.index_put_((rows,), torch.zeros_like(sums))
    sums = sums.view_as(gradients)
    return rows, sums, (gradients * sums).flatten(-2).sum(-1, keepdim=True)
