"""What every task tells the layers above it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.core import Rows, Spec
from ogive.data.source import Source
from ogive.encoding import Examples

_MOST_INDICATORS = 600  # in a baseline's regression, whose cost grows with the cube of its terms


class Wording(NamedTuple):
    """How messages and reports speak of a task."""

    examples: str  # what the network is given, in the plural
    outputs: str  # what it predicts, in the plural
    baseline: str
    fan_axis: str
    fan_caption: str


class Fan(NamedTuple):
    """Predicted quantiles beside what was observed, ready to draw."""

    title: str
    steps: np.ndarray  # [T]
    observed: np.ndarray  # [T], NaN where there is none
    quantiles: np.ndarray  # [H, 5] at FAN_LEVELS, for the last H steps


@dataclass(frozen=True)
class Task(ABC):
    """What is predicted from what. A task holds no data, so a loaded model has one just as a run does."""

    spec: Spec
    wording: ClassVar[Wording]
    is_series: ClassVar[bool] = False  # whether an example is a window of steps, and not a row
    forecasts: ClassVar[bool] = False  # whether the outputs lie ahead, with the target's own past as an input

    @property
    def outputs(self) -> int:
        """How many values are predicted for one example."""
        return self.spec.horizon or self.spec.lookback or 1

    @property
    def steps_ahead(self) -> int:
        """How many outputs are predicted from one origin, and so share their luck. It is 1 except in a forecast."""
        return self.spec.horizon or 1

    @abstractmethod
    def source(self, codec: Any, tensors: dict[str, Tensor]) -> Source:
        """Make the store that this task's examples are gathered from."""

    @abstractmethod
    def regressors(self, inputs: Any) -> Tensor:
        """Give the terms [..., F] of a baseline's regression, for each of a batch's targets. The first is 1."""

    def donors(self, examples: Examples) -> np.ndarray:
        """Give the examples that a shuffled column may be taken from, when its importance is measured."""
        return examples.index


def indicated_columns(spec: Spec) -> list[int]:
    """List the categorical columns that are small enough for a regression to have a term for each level."""
    sizes = np.array(spec.levels, np.int64)
    for bag in spec.bags:
        sizes[bag.slots] = _MOST_INDICATORS + 1
    by_size = np.argsort(sizes, kind="stable")
    return by_size[np.cumsum(sizes[by_size]) <= _MOST_INDICATORS].tolist()


def linear_terms(rows: Rows, spec: Spec | None, *, constant: bool) -> Tensor:
    """Join a 1 if `constant`, the numbers, and an indicator of each level of the `indicated_columns`."""
    spec = spec or Spec()
    one_hot = torch.nn.functional.one_hot
    indicators = [one_hot(rows.categorical[..., at], spec.levels[at]) for at in indicated_columns(spec)]
    ones = torch.ones(*rows.numeric.shape[:-1], int(constant), dtype=torch.float64)
    return torch.cat([ones, rows.numeric, *indicators], -1)
