"""The plain engine: ordinary Lightning, one optimiser step a batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import lightning
import torch
from torch import Tensor, nn

from ogive.core import Batch
from ogive.plugin import Module, weighted_losses
from ogive.system.torch_private import foreach_lerp_, foreach_mul_
from ogive.training.engine import Engine
from ogive.training.feed import Feed
from ogive.training.members import Objective, large_tables, part, stacked, vectorises
from ogive.training.recipe import Coefficients


class Steps:
    """A feed's blocks, one batch at a time. It has no length, since an epoch may be resumed part of the way in."""

    def __init__(self, feed: Feed, single: bool = False) -> None:
        self._feed, self._single = feed, single

    def __iter__(self) -> Iterator[Batch]:
        for block in self._feed:
            for batch in self._feed.steps(block):
                yield part(batch, 0) if self._single else batch


class PlainEngine(Engine):
    def __init__(self, members: Sequence[Module], feed: Feed) -> None:
        super().__init__(members, feed)
        probe = feed.probe()
        self._together = vectorises(members, probe)
        names = large_tables(members[0], probe) if feed.plan.recipe.is_ours else {}
        self._tables = [member.get_submodule(name.removesuffix(".weight")) for member in members for name in names]
        self.loss_sum = torch.zeros(len(members), device=feed.device)
        dense = [p for m in members for name, p in m.named_parameters() if p.requires_grad and name not in names]
        self._dense: list[Tensor] = [*dense] if self._averages else []
        self._means = [weights.detach().clone() for weights in self._dense]

    def averaged(self) -> list[tuple[Tensor, Tensor]]:
        return [(weights.detach(), mean) for weights, mean in zip(self._dense, self._means, strict=True)]

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        if self._dense:
            foreach_lerp_(self._means, self._dense, self._plan.recipe.averaging_rate(self._plan.step))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["averages"] = self._means

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for mean, saved in zip(self._means, checkpoint["averages"], strict=True):
            mean.copy_(saved)

    def train_dataloader(self) -> Steps:
        return Steps(self._feed)

    def setup(self, stage: str) -> None:
        for table in self._tables:  # NCCL cannot add up sparse gradients
            table.sparse = self.trainer.world_size == 1 or self._feed.device.type == "cpu"  # type: ignore[assignment]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._plan.recipe.optimizer([p for p in self.parameters() if p.requires_grad], self._feed.device)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        if self._together:
            losses = Objective(self._members[0]).using_each(stacked(self._members), batch)
        else:
            losses = torch.stack([weighted_losses(m, part(batch, i)).mean() for i, m in enumerate(self._members)])
        self.loss_sum += losses.detach()
        return losses.sum()

    def configure_gradient_clipping(self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        """Lightning's last hook before the update: clip each member alone, and take over the large tables."""
        plan = self._plan
        weights: list[Any] = [table.weight for table in self._tables]
        for weight in weights:
            weight.grad = weight.grad.coalesce() if weight.grad.is_sparse else weight.grad.to_sparse(1)
        if plan.recipe.clip:
            for member in self._members:
                _clip(member, plan.recipe.clip)
        for weight in weights:
            state = optimizer.state[weight]
            if not state:
                state.update(step=torch.zeros(()), first=torch.zeros_like(weight), second=torch.zeros_like(weight))
            coefficients = Coefficients(*plan.recipe.coefficients(plan.step, plan.rates(plan.step, plan.step + 1))[0])
            tables = weight.detach(), state["first"], state["second"]
            plan.recipe.update_rows(tables, weight.grad.indices()[0], weight.grad.values(), coefficients)
            weight.grad = None


def _clip(member: nn.Module, limit: float) -> None:
    gradients = [p.grad.values() if p.grad.is_sparse else p.grad for p in member.parameters() if p.grad is not None]
    factor = (limit / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1.0)
    foreach_mul_(gradients, factor)


class PlainSteps(lightning.Callback):
    """Around each plain step: its random numbers, its learning rate and its count. All follow from its number."""

    def __init__(self, feed: Feed, seed: int, sets_rate: bool) -> None:
        self._plan, self._seed, self._sets_rate = feed.plan, seed, sets_rate
        self._seeder = torch.default_generator.manual_seed if feed.device.type == "cpu" else torch.manual_seed

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        step = self._plan.step
        self._seeder(hash((self._seed, step, trainer.global_rank)) & 0xFFFFFFFF)
        if self._sets_rate:
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = float(self._plan.rates(step, step + 1)[0])

    def on_train_batch_end(self, *_: Any) -> None:
        self._plan.step += 1
