"""Averages what the members pass to `self.log`."""

from collections import Counter
from typing import Any

from torch import Tensor
from torchmetrics import Metric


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
