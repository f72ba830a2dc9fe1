"""What a report shows, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from ogive.data import Fan, Task
from ogive.outcomes import Presentation
from ogive.scoring import Group

JudgedOn = Literal["test", "validation", "training"]


class Outcomes(NamedTuple):
    """A sample of predictions with what was then observed. Each is [n]."""

    observed: np.ndarray
    median: np.ndarray
    pit: np.ndarray  # the predicted probability of a lower outcome, randomised at point masses
    weight: np.ndarray


class Frequencies(NamedTuple):
    """How often counts occur, in bins. Each is [bins]."""

    ends: np.ndarray  # the last count of each bin
    observed: np.ndarray  # the share of the rows in it
    predicted: np.ndarray


class Confusion(NamedTuple):
    """How often each class is taken for each other."""

    classes: Sequence[str]
    counts: np.ndarray  # [observed, predicted]


class Importance(NamedTuple):
    """How much the model leans on one column."""

    column: str
    importance: float  # the rise in CRPS when the column is shuffled
    std_error: float


class EmbeddingMap(NamedTuple):
    """Where a categorical column's levels lie on the first two axes of their embedding."""

    column: str
    levels: list[str]  # those shown, commonest first
    points: np.ndarray  # [levels, 2]
    total: int  # levels in all


@dataclass(frozen=True, kw_only=True)
class Facts:
    """All that a run's page shows."""

    target: str
    task: Task
    summary: str  # how much data, and how it was split
    judged_on: JudgedOn
    scores: dict[str, float]
    baseline: dict[str, float]
    history: list[dict[str, float]]
    outcomes: Outcomes
    roles: dict[str, str]
    warnings: list[str]
    settings: dict[str, Any]
    presentation: Presentation = field(default_factory=Presentation)
    meaning: str = "real"  # the outcome, in words
    fifths: Sequence[Group] = ()  # of the rows, by their predicted value
    tenths: Sequence[Group] = ()
    frequencies: Frequencies | None = None  # for a count
    fans: list[Fan] = field(default_factory=list)
    importance: list[Importance] = field(default_factory=list)  # largest first
    effects: list[pl.DataFrame] = field(default_factory=list)  # as `Model.effects` gives them
    confusion: Confusion | None = None
    maps: list[EmbeddingMap] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # on the "importance" or "maps": what is left out, and why
