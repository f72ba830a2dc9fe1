"""What the data hands to a network. Every other part meets here.

Dimension letters, used throughout: B examples in a batch, N numeric columns, C categorical columns,
L steps looked back, H steps ahead, M members, S optimiser steps, K quantile levels.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Spec:
    """The shape of the encoded data: all that a network needs to build itself.

    A table has `numeric` and `levels`. Series have one `Spec` for each kind of covariate instead.
    """

    numeric: int = 0
    levels: tuple[int, ...] = ()  # per categorical column, slot 0 (unknown or missing) included
    examples: int = 0  # rows or observed steps to learn from
    lower: float | None = None  # the target's bounds; scaled for a table, while series scale them per window
    upper: float | None = None
    static: "Spec | None" = None
    past: "Spec | None" = None
    future: "Spec | None" = None
    lookback: int = 0
    gap: int = 0
    horizon: int = 0
    seasons: tuple[int, ...] = ()  # the lengths in steps of the series' cycles, shortest first

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spec":
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""

        def restore(value: Any) -> Any:
            if isinstance(value, dict):
                return cls.from_json(value)
            return tuple(value) if isinstance(value, list) else value

        return cls(**{name: restore(value) for name, value in fields.items()})


class Rows(NamedTuple):
    """Encoded columns."""

    numeric: Tensor  # [..., N] float32, centred and scaled
    categorical: Tensor  # [..., C] int64, each column counting from 0


class Windows(NamedTuple):
    """What is known at a forecast's origin, already scaled."""

    target: Tensor  # [B, L], 0 where not observed
    observed: Tensor  # [B, L] float32, 1 or 0
    past: Rows  # [B, L]
    future: Rows  # [B, L + gap + H]
    static: Rows  # [B]
    lower: Tensor  # [B] the target's bounds on each window's scale; infinite where there is none
    upper: Tensor
    center: Tensor  # [B] what was taken from the window's target, and what it was then divided by,
    scale: Tensor  # both measured against all the training targets, whose own are 0 and 1


class Batch(NamedTuple):
    """Inputs with their answers. A missing answer is 0 and has weight 0; weights average 1 in training."""

    inputs: Any  # Rows or Windows
    target: Tensor  # [B] for rows; [B, H] for windows, or [B, L] when the horizon is 0
    weight: Tensor  # shaped like target


class Source(ABC):
    """Encoded data, stored once, from which any example is gathered by its index."""

    chunk: int = 4096  # how many examples to gather at once outside training

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    @abstractmethod
    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        """The examples at `index` [B], by tensor operations alone, with no shape that depends on the data's length.

        Training passes `salt`, an int64 scalar below 2**31 that changes at every step, to hide a few levels.
        """

    @abstractmethod
    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        """Values [B, ...] on the network's scale, as float64 in the target's units. Runs on the host."""

    def is_uniform(self, gathered: Tensor) -> bool:
        """Whether this part of a gathered batch is known to be the same for every example."""
        return not gathered.numel()

    def holding(self, tensors: dict[str, Tensor]) -> Self:
        """The same source over other copies of its tensors."""
        twin = copy.copy(self)
        twin.tensors = tensors
        return twin

    def to(self, device: torch.device) -> Self:
        return self.holding({name: tensor.to(device) for name, tensor in self.tensors.items()})

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


class Sampler(ABC):
    """Which examples each member learns from, and when. A pure function of its seed, so resuming needs no state."""

    members: int
    batch_size: int
    steps_per_epoch: int
    held_out: Tensor  # [M, V] each member's validation examples; V is 0 when there are none
    refit: float = 0.0  # the share of the steps that should go to a last stage that also uses those

    @abstractmethod
    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        """Indices [stop - start, M, B] for those steps of an epoch; with `everything`, held-out examples join in."""

    def first_examples(self, steps: int) -> Tensor:
        """On the host, the distinct examples of the first member's first `steps` batches, or of its first epoch."""
        steps = min(steps, self.steps_per_epoch)
        return self.batches(0, 0, steps, everything=False, device=torch.device("cpu"))[:, 0].unique()
