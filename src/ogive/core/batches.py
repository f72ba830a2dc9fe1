"""What the data hands to a network. Every other part meets here.

Dimension letters, used throughout: B examples in a batch, N numeric columns, C categorical columns,
L steps looked back, H steps ahead, M members, S optimiser steps, K quantile levels.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # encoding, which needs no torch, imports this package
    from torch import Tensor


class Rows(NamedTuple):
    """Encoded columns: what a `TableModule` gets in `forward`.

    Attributes:
        numeric: the numbers [..., N], centred and scaled.
        categorical: a code [..., C] for each categorical column. 0 is an unknown or missing level.
    """

    numeric: Tensor
    categorical: Tensor


class Windows(NamedTuple):
    """What is known at a forecast's origin, already scaled: what a `SeriesModule` gets in `forward`.

    B is the batch, L the lookback, G the gap and H the horizon.

    Attributes:
        target: the latest values [B, L], with 0 where there is none.
        observed: 1 [B, L] where there is a value, and else 0.
        past: the columns [B, L] that are known up to the origin.
        future: the columns [B, L + G + H] that are known ahead, the calendar included.
        static: the columns [B] that are fixed for each series.
        lower: the target's lower bound [B] on each window's scale. It is infinite where there is none.
        upper: the same for its upper bound.
        center: what was subtracted [B] from each window's target. That of all the training targets is 0.
        scale: what the target was then divided by [B]. That of all the training targets is 1.
    """

    target: Tensor
    observed: Tensor
    past: Rows
    future: Rows
    static: Rows
    lower: Tensor
    upper: Tensor
    center: Tensor
    scale: Tensor


class Batch(NamedTuple):
    """Inputs with their answers: what Ogive's DataModules give to a `training_step`.

    Attributes:
        inputs: `Rows` for a table, or `Windows` for series.
        target: the scaled answers: [B] for rows, [B, H] for windows, or [B, L] when the horizon is 0.
        weight: each answer's weight, which averages 1 in training. A missing answer is 0 and has the weight 0.
    """

    inputs: Any
    target: Tensor
    weight: Tensor


class MarkedBatch(NamedTuple):
    """A `Batch` for a target of which there is more to know than its scaled value."""

    inputs: Any
    target: Tensor
    weight: Tensor
    marks: Tensor  # [*target.shape, 3] the outcome in its own units, its exposure, and 1 where it is censored
