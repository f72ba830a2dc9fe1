"""The plain engine: ordinary Lightning, one optimiser step a batch."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ogive.core import Batch, OgiveError
from ogive.plugin import Module
from ogive.system import console, seeding
from ogive.system.torch_private import foreach_lerp_, foreach_mul_, pytree
from ogive.training import python_state
from ogive.training.engine import Engine
from ogive.training.feed import Feed
from ogive.training.members import losses_of, part, tables_of
from ogive.training.recipe import Coefficients
from ogive.training.step import pin_recurrent_weights


class Steps:
    """A feed's blocks, one batch at a time. It has no length, since an epoch may be resumed part of the way in."""

    def __init__(self, feed: Feed, single: bool = False) -> None:
        self._feed, self._single = feed, single

    def __iter__(self) -> Iterator[Batch]:
        for block in self._feed:
            for batch in self._feed.steps(block):
                for piece in _pieces(batch, self._feed.plan.accumulate):
                    yield part(piece, 0) if self._single else piece


def _pieces(batch: Batch, count: int) -> Iterator[Batch]:
    """Of a batch [M, B], weighted so that the mean of their losses is the batch's."""
    size = batch.weight.shape[1]
    for start, stop in itertools.pairwise(size * end // count for end in range(count + 1)):
        piece = batch if count == 1 else pytree.tree_map(lambda tensor: tensor[:, start:stop], batch)  # noqa: B023
        yield piece if size % count == 0 else piece._replace(weight=piece.weight * ((stop - start) * count / size))


class PlainEngine(Engine):
    """With `together`, one pass of `vmap` serves all members. The large tables of those `names` are updated by rows."""

    def __init__(self, members: Sequence[Module], feed: Feed, together: bool, names: Sequence[str]) -> None:
        super().__init__(members, feed)
        self._together = together
        self._counted: Batch | None = None
        pin_recurrent_weights(members, together)
        self._tables = [table for member in members for table in tables_of(member, names).values()]
        self.loss_sum = torch.zeros(len(members), device=feed.device)
        dense = [p for m in members for name, p in m.named_parameters() if p.requires_grad and name not in names]
        self._dense: list[Tensor] = [*dense] if self._averages else []
        self._means = [weights.detach().clone() for weights in self._dense]

    def heed_settings(self) -> None:
        first, *others = map(python_state.settings, self._members)
        self._together &= all(other == first for other in others)

    def averaged(self) -> list[tuple[Tensor, Tensor]]:
        return [(weights.detach(), mean) for weights, mean in zip(self._dense, self._means, strict=True)]

    @torch.no_grad()
    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self._dense and (batch_idx + 1) % self._plan.accumulate == 0:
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
            table.sparse = self.trainer.world_size == 1 or self._feed.device.type == "cpu"

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._plan.recipe.optimizer([p for p in self.parameters() if p.requires_grad], can_fuse(self.trainer))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        plan = self._plan
        losses, logged = losses_of(self._members, batch, plan.counts_at(plan.step), self._together)
        if batch is not self._counted:  # an optimiser such as LBFGS evaluates one batch several times
            self._counted = batch
            for own in logged:
                self.logbook.add(own)
            self.loss_sum += losses.detach() if plan.accumulate == 1 else losses.detach() / plan.accumulate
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


def can_fuse(trainer: lightning.Trainer) -> bool:
    """Whether to use torch's fused optimiser. Under mixed precision, Lightning neither unscales nor clips for one."""
    return trainer.strategy.root_device.type in ("cpu", "cuda") and trainer.precision == "32-true"


def _clip(member: nn.Module, limit: float) -> None:
    gradients = [p.grad.values() if p.grad.is_sparse else p.grad for p in member.parameters() if p.grad is not None]
    if not gradients:
        return
    factor = (limit / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1.0)
    foreach_mul_(gradients, factor)


class PlainSteps(lightning.Callback):
    """Around each plain step: its random numbers, its learning rate and its count.

    All follow from its number, unless the recipe has a torch scheduler, which is then stepped here.
    """

    def __init__(self, feed: Feed, seed: int, sets_rate: bool) -> None:
        self._plan, self._device, self._seed, self._sets_rate = feed.plan, feed.device, seed, sets_rate
        self._scheduler: Any = None
        self._rate: float | None = None
        self._has_warned = False
        self._saved: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return self._scheduler.state_dict() if self._scheduler else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        if self._sets_rate and (build := self._plan.recipe.scheduler):
            groups = trainer.optimizers[0].param_groups
            before = [{key: value for key, value in group.items() if key != "params"} for group in groups]
            self._scheduler = build(trainer.optimizers[0])
            if isinstance(self._scheduler, ReduceLROnPlateau) and not trainer.limit_val_batches:
                raise OgiveError("ReduceLROnPlateau follows val/loss, so it needs data.val above 0.")
            if self._saved:  # making it has set the first rate again
                self._scheduler.load_state_dict(self._saved)
                for group, own in zip(groups, before, strict=True):
                    group.update(own)

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        step, piece = self._plan.step, batch_idx % self._plan.accumulate
        seeding.seed(self._device, (hash((self._seed, step, trainer.global_rank)) + piece) & 0xFFFFFFFF)
        if self._sets_rate and not self._scheduler:
            for group in trainer.optimizers[0].param_groups:
                if self._rate not in (None, group["lr"]) and not self._has_warned:
                    self._has_warned = True
                    console.warn(
                        "a callback has set the learning rate, which optim.schedule overrules. Use optim.scheduler."
                    )
                group["lr"] = float(self._plan.rates(step, step + 1)[0])
            self._rate = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        plan = self._plan
        if (batch_idx + 1) % plan.accumulate == 0:
            plan.step += 1
            is_due = plan.recipe.interval == "step" or plan.step % plan.steps_per_epoch == 0
            if self._scheduler and is_due and not isinstance(self._scheduler, ReduceLROnPlateau):
                self._scheduler.step()

    def on_validation_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step(float(trainer.callback_metrics["val/loss"]))
