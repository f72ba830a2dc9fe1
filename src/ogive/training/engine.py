"""The base class of the plain and the fused engine."""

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
    """Sums logged values. The sums stay on the device until they are read."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._counts = Counter[str]()
        # A torchmetrics metric keeps sums of its own. Each member may log another one under the same name.
        self._metrics: dict[tuple[str, int], Metric] = {}

    def add(self, logged: dict[str, Any]) -> None:
        for name, value in logged.items():
            if isinstance(value, Metric):
                self._metrics[name, id(value)] = value
                continue
            number = value.float().mean() if isinstance(value, Tensor) else value
            self._sums[name] = self._sums.get(name, 0) + number
            self._counts[name] += 1

    def take_means(self) -> dict[str, float]:
        """Return each name's mean since the last call, and start afresh."""
        for (name, _), metric in self._metrics.items():
            self.add({name: metric.compute()})
            metric.reset()
        means = {name: float(total) / self._counts[name] for name, total in self._sums.items()}
        self._sums.clear()
        self._counts.clear()
        self._metrics.clear()
        return means


class Engine(lightning.LightningModule):
    """The LightningModule that trains all the members. `Supervisor` keeps their best weights and says when to stop."""

    loss_sum: Tensor  # [M] over the steps since the supervisor last emptied it
    distrusts_callbacks = False  # set if a callback may change the members

    def __init__(self, members: Sequence[Module], feed: Feed) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self._members = list(members)  # the same, with the plugin's type and cheaper to go through
        self._feed = feed
        self._plan = feed.plan
        self.logbook = Logbook()
        self._keeps_averages = bool(feed.plan.recipe.average) and feed.validates

    def train_dataloader(self) -> Iterable[Any]:
        raise NotImplementedError

    def weights_and_averages(self) -> list[tuple[Tensor, Tensor]]:
        """Return pairs of weights and their running average. There are none if no averages are kept."""
        raise NotImplementedError

    def check_python_settings(self) -> None:
        """Follow or refuse a change that a callback has made to the members' Python attributes."""
        raise NotImplementedError

    def take_logged(self) -> dict[str, float]:
        """Return the means of what the members have logged since the last call."""
        return self.logbook.take_means()

    def signature(self) -> list[Any]:
        """Describe what must not change once training has begun."""
        return [name for name, _ in self.members.named_parameters()]

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.distrusts_callbacks:  # Lightning has called their hooks just before this one
            self.check_python_settings()

    def val_dataloader(self) -> Iterable[Any]:
        return range(1)  # one pass for all members. Lightning would take a list for a list of loaders

    def on_validation_start(self) -> None:
        """Let validation see the averages. They lack the noise of a high rate, which would look like a stall."""
        self._swap_averages()

    def validation_step(self, batch: int, batch_idx: int) -> Tensor:
        return held_out_losses(self._members, self._feed, log=self.logbook.add, only=self._feed.active_members())

    def on_validation_end(self) -> None:
        self._swap_averages()

    def _swap_averages(self) -> None:
        for weights, average in self.weights_and_averages():
            spare = weights.clone()
            weights.copy_(average)
            average.copy_(spare)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it was made there
