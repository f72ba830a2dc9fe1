"""What the two engines have in common."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torchmetrics import Metric

from ogive.plugin import Module
from ogive.training.feed import Feed
from ogive.training.validation import held_out_losses


class Logbook:
    """Sums of what members log. They stay on the device until they are read."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._counts = Counter[str]()

    def add(self, logged: dict[str, Any]) -> None:
        for name, value in logged.items():
            if isinstance(value, Metric):  # it keeps its own sums
                self._sums[f"{name}\0{id(value)}"] = value
            else:
                self._sums[name] = self._sums.get(name, 0) + (
                    value.float().mean() if isinstance(value, Tensor) else value
                )
                self._counts[name] += 1

    def means(self) -> dict[str, float]:
        """Since they were last read."""
        for key in [key for key, value in self._sums.items() if isinstance(value, Metric)]:
            metric = self._sums.pop(key)
            self.add({key.partition("\0")[0]: metric.compute()})
            metric.reset()
        means = {name: float(total) / self._counts.pop(name) for name, total in self._sums.items()}
        self._sums.clear()
        return means


class Engine(lightning.LightningModule):
    """The LightningModule that trains the members. `Supervisor` validates them, and decides when to stop."""

    loss_sum: Tensor  # [M] over the steps since the supervisor last emptied it
    is_wary = False  # of callbacks, which run before this module's own hooks

    def __init__(self, members: Sequence[Module], feed: Feed) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self._members, self._feed, self._plan = list(members), feed, feed.plan
        self.logbook = Logbook()
        self._averages = bool(feed.plan.recipe.average and feed.sampler.held_out.numel())

    def logged(self) -> dict[str, float]:
        return self.logbook.means()

    def signature(self) -> list[Any]:
        """What must not change once training has begun."""
        return [name for name, _ in self.members.named_parameters()]

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.is_wary:
            self.heed_settings()

    def heed_settings(self) -> None:
        """A callback may have changed the members' Python attributes."""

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
        return held_out_losses(self._members, self._feed, self.logbook.add, self._feed.busy())

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it was made there
