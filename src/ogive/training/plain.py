"""The plain engine: ordinary Lightning, with one optimiser step a batch."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn

from ogive.core import Batch
from ogive.plugin import Module
from ogive.system.torch_private import foreach_lerp_, foreach_mul_
from ogive.training import python_state
from ogive.training.engine import Engine
from ogive.training.feed import Feed
from ogive.training.large_tables import tables_of
from ogive.training.members import losses_of, part, pin_recurrent_weights
from ogive.training.recipe import Coefficients, clipping_factor


class BatchLoader:
    """Yields a feed's batches [M, B] one at a time; or, with `single_member`, the first member's [B].

    It has no length, since an epoch may be resumed part of the way in.
    """

    def __init__(self, feed: Feed, single_member: bool = False) -> None:
        self._feed, self._single_member = feed, single_member

    def __iter__(self) -> Iterator[Batch]:
        for block in self._feed:
            for batch in self._feed.batches(block):
                for piece in _split_for_accumulation(batch, self._feed.plan.accumulate):
                    yield part(piece, 0) if self._single_member else piece


def _split_for_accumulation(batch: Batch, count: int) -> Iterator[Batch]:
    """Cut a batch [M, B] into `count` pieces, weighted so that the mean of their losses is the batch's loss."""
    if count == 1:
        yield batch
        return
    size = batch.weight.shape[1]
    bounds = [size * boundary // count for boundary in range(count + 1)]
    for start, stop in itertools.pairwise(bounds):
        piece = part(batch, np.s_[:, start:stop])
        relative_size = (stop - start) * count / size
        yield piece if size % count == 0 else piece._replace(weight=piece.weight * relative_size)


class HeldOutLoader:
    """Yields the first member's held-out examples, for a plugin that has a validation loop of its own."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __iter__(self) -> Iterator[Batch]:
        return self._feed.examples(self._feed.sampler.held_out[0])


class PlainEngine(Engine):
    """Trains the members with a torch optimiser.

    With `together`, one pass of `vmap` serves them all. The large tables in `table_names` are updated by rows.
    """

    def __init__(self, members: Sequence[Module], feed: Feed, together: bool, table_names: Sequence[str]) -> None:
        super().__init__(members, feed)
        self._together = together
        self._last_batch: Batch | None = None
        pin_recurrent_weights(members, together)
        self._tables = [table for member in members for table in tables_of(member, table_names).values()]
        self._were_sparse = [table.sparse for table in self._tables]
        self.loss_sum = torch.zeros(len(members), device=feed.device)
        self._averaged_weights: list[Tensor] = []
        if self._keeps_averages:
            self._averaged_weights = [
                weight
                for member in members
                for name, weight in member.named_parameters()
                if weight.requires_grad and name not in table_names
            ]
        self._averages = [weight.detach().clone() for weight in self._averaged_weights]

    def setup(self, stage: str) -> None:
        for table in self._tables:  # NCCL cannot add up sparse gradients
            table.sparse = self.trainer.world_size == 1 or self._feed.device.type == "cpu"

    def teardown(self, stage: str) -> None:
        for table, was_sparse in zip(self._tables, self._were_sparse, strict=True):
            table.sparse = was_sparse

    def train_dataloader(self) -> BatchLoader:
        return BatchLoader(self._feed)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        plan = self._plan
        losses, logs = losses_of(self._members, batch, plan.counts_at(plan.step), self._together)
        if batch is not self._last_batch:  # an optimiser such as LBFGS evaluates one batch several times
            self._last_batch = batch
            for logged in logs:
                self.logbook.add(logged)
            self.loss_sum += losses.detach() if plan.accumulate == 1 else losses.detach() / plan.accumulate
        return losses.sum()

    def configure_gradient_clipping(self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        """Clip each member alone, and update the large tables. This is Lightning's last hook before the update."""
        tables: list[Any] = [table.weight for table in self._tables]
        for table in tables:
            table.grad = table.grad.coalesce() if table.grad.is_sparse else table.grad.to_sparse(1)
        if self._plan.recipe.clip:
            for member in self._members:
                _clip(member, self._plan.recipe.clip)
        for table in tables:
            self._update_rows(table, optimizer.state[table])

    def _update_rows(self, table: Any, moments: dict[str, Tensor]) -> None:
        """Update the rows that have a gradient, and remove it so that the optimiser passes the table over."""
        if not moments:  # they are kept in the optimiser's state, and so in checkpoints
            moments.update(step=torch.zeros(()), first=torch.zeros_like(table), second=torch.zeros_like(table))
        recipe, step = self._plan.recipe, self._plan.step
        (coefficients,) = recipe.coefficients(step, self._plan.rates(step, step + 1))
        (rows,) = table.grad.indices()
        table_and_moments = table.detach(), moments["first"], moments["second"]
        recipe.update_rows(table_and_moments, rows, table.grad.values(), Coefficients(*coefficients))
        table.grad = None

    @torch.no_grad()
    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        ends_a_step = (batch_idx + 1) % self._plan.accumulate == 0
        if self._averages and ends_a_step:
            foreach_lerp_(self._averages, self._averaged_weights, self._plan.recipe.averaging_rate(self._plan.step))

    def weights_and_averages(self) -> list[tuple[Tensor, Tensor]]:
        pairs = zip(self._averaged_weights, self._averages, strict=True)
        return [(weight.detach(), average) for weight, average in pairs]

    def check_python_settings(self) -> None:
        """Give up `vmap` once the members' settings differ, since it runs the first member's Python for all."""
        first, *others = map(python_state.settings, self._members)
        self._together &= all(other == first for other in others)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["averages"] = self._averages

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for average, saved in zip(self._averages, checkpoint["averages"], strict=True):
            average.copy_(saved)


def can_fuse_optimizer(trainer: lightning.Trainer) -> bool:
    """Tell whether to use torch's fused optimiser. In mixed precision, Lightning neither unscales nor clips for one."""
    return trainer.strategy.root_device.type in ("cpu", "cuda") and trainer.precision == "32-true"


def _clip(member: nn.Module, limit: float) -> None:
    """Do what `clip_grad_norm_` does, for sparse gradients too."""
    gradients = [weight.grad for weight in member.parameters() if weight.grad is not None]
    values = [gradient.values() if gradient.is_sparse else gradient for gradient in gradients]
    if values:
        foreach_mul_(values, clipping_factor(nn.utils.get_total_norm(values), limit))
