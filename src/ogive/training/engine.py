"""What the two engines have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

import lightning
import torch
from torch import Tensor, nn

from ogive.training.feed import Feed
from ogive.training.module import Module


class Engine(lightning.LightningModule):
    """The LightningModule that trains the members. `Supervisor` validates them, and decides when to stop."""

    loss_sum: Tensor  # [M] over the steps since the supervisor last emptied it

    def __init__(self, members: Sequence[Module], feed: Feed) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self._members, self._feed, self._plan = list(members), feed, feed.plan

    def train_dataloader(self) -> Iterable[Any]:
        raise NotImplementedError

    def val_dataloader(self) -> Iterable[Any]:
        return [self._feed.sampler.held_out]

    def validation_step(self, held_out: Tensor, batch_idx: int) -> Tensor:
        return held_out_losses(self._members, self._feed)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it was made there


@torch.no_grad()
def held_out_losses(members: Sequence[Module], feed: Feed) -> Tensor:
    """[M] each member's weighted mean loss on its own held-out examples. Members must be in evaluation mode."""
    losses = []
    for member, index in zip(members, feed.sampler.held_out, strict=True):
        sums = [(member._weighted_losses(batch).sum(), batch.weight.sum()) for batch in feed.examples(index)]
        loss, weight = (torch.stack(column).sum() for column in zip(*sums, strict=True))
        losses.append(loss / weight.clamp(min=1e-30))
    return torch.stack(losses)
