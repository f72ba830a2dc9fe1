"""What the data hands to a network. Every other part meets here.

Dimension letters, used throughout: B examples in a batch, N numeric columns, C categorical columns,
L steps looked back, H steps ahead, M members, S optimiser steps, K quantile levels.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # encoding, which needs no torch, imports this package
    from torch import Tensor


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


class MarkedBatch(NamedTuple):
    """A `Batch` for a target of which there is more to know than its scaled value."""

    inputs: Any
    target: Tensor
    weight: Tensor
    marks: Tensor  # [*target.shape, 3] the outcome in its own units, its exposure, and 1 where it is censored
