"""What the two engines have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

import lightning
import torch
from torch import Tensor, nn

from ogive.plugin import Module
from ogive.training.feed import Feed
from ogive.training.validation import held_out_losses


class Engine(lightning.LightningModule):
    """The LightningModule that trains the members. `Supervisor` validates them, and decides when to stop."""

    loss_sum: Tensor  # [M] over the steps since the supervisor last emptied it

    def __init__(self, members: Sequence[Module], feed: Feed) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self._members, self._feed, self._plan = list(members), feed, feed.plan
        self._averages = bool(feed.plan.recipe.average and feed.sampler.held_out.numel())

    def train_dataloader(self) -> Iterable[Any]:
        raise NotImplementedError

    def val_dataloader(self) -> Iterable[Any]:
        return range(1)  # one pass for all members. Lightning would take a list for a list of loaders

    def averaged(self) -> list[tuple[Tensor, Tensor]]:
        """Weights, each beside its running average; empty if none are kept."""
        raise NotImplementedError

    def on_validation_start(self) -> None:
        """Validation sees the averages. They are free of the noise of a high rate, which would look like a stall."""
        self._swap_averages()

    def on_validation_end(self) -> None:
        self._swap_averages()

    def _swap_averages(self) -> None:
        for weights, average in self.averaged():
            held = weights.clone()
            weights.copy_(average)
            average.copy_(held)

    def validation_step(self, batch: int, batch_idx: int) -> Tensor:
        return held_out_losses(self._members, self._feed)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it was made there
