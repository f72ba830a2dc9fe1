"""The contract between a saved model and the data it is given later."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from ogive.core import OgiveError, Spec
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.target import TargetScale, Transform
from ogive.files import Table
from ogive.system import console


@dataclass(frozen=True)
class Examples:
    """What to predict. The network's outputs for `index`, flattened and picked by `cells`, are the output rows."""

    arrays: Arrays  # as a `Source` stores them
    index: np.ndarray  # [E] int64
    cells: np.ndarray | None = None  # [rows] positions in the flattened outputs; None keeps them all
    keys: pl.DataFrame | None = None  # [rows] series id and time; None when output rows are the input's rows
    truth: np.ndarray | None = None  # [rows] float64, never missing; this and the rest are for scoring
    weight: np.ndarray | None = None  # [rows]
    censored: np.ndarray | None = None  # [rows] 1 where the outcome is at least `truth`
    exposure: np.ndarray | None = None  # [rows]
    rows: np.ndarray | None = None  # [rows] of the table, counted from 0
    step: np.ndarray | None = None  # [rows] steps ahead, from 1
    ensemble_crps: np.ndarray | None = None  # [rows] that of the columns of `data.ensemble`, as they are
    naive_error: np.ndarray | None = None  # [rows] the seasonal naive forecast's mean error in the history, for MASE


class Codec(ABC):
    """Everything learned from the training data apart from the weights: column names, encoders, conventions."""

    kind: ClassVar[str]  # "table" or "series"
    target: str
    lower: float | None  # in the target's units
    upper: float | None
    scaling: TargetScale
    transform: Transform

    def __post_init__(self) -> None:
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError("the bounds are out of order")

    @property
    @abstractmethod
    def spec(self) -> Spec: ...

    def _with_outcome(self, shape: Spec) -> Spec:
        """Add to the shape of the inputs what a network should know of the outcome."""
        transform = self.transform
        lower, upper = transform.bounds(self.lower, self.upper)
        return replace(
            shape,
            lower=lower,
            upper=upper,
            outcome=transform.kind,
            link=transform.link,
            hurdle=transform.hurdle,
            exposure=transform.is_exposed,
            censored=bool(transform.censored),
            shares=transform.shares,
        )

    def _target_roles(self, weight: str | None) -> dict[str, str]:
        others = {weight: "weight", self.transform.exposure: "exposure", self.transform.censored: "censored"}
        return {self.target: f"target, {self.transform}"} | {name: role for name, role in others.items() if name}

    @staticmethod
    def _weight_in(table: Table, weight: str | None) -> str | None:
        """Find the model's weight column in a table that is to be scored, and warn if it is not there."""
        name = table.find(weight) if weight else None
        if weight and not name:
            console.warn(f'{table.name} has no column "{weight}", so its rows count equally in the scores.')
        return name

    @abstractmethod
    def read(self, source: Any, **options: Any) -> Table:
        """Read new data as the training data was read; `options` overrule the saved `ReadOptions`."""

    def with_events(self, source: Any) -> "Codec":
        """Add the dates of a table of events, if there is one."""
        if source is not None:
            raise OgiveError("events= adds dates to those of data.events, and this model was trained without that key.")
        return self

    @abstractmethod
    def extended(self, table: Table) -> "Codec":
        """Give codes to the new levels that a table has in the categorical columns."""

    @abstractmethod
    def to_predict(self, table: Table, origin: Any = None, others: Sequence[str] = ()) -> Examples:
        """Make examples. Series are forecast from `origin`, or from their last value of the target or the `others`."""

    @abstractmethod
    def to_score(self, table: Table) -> Examples:
        """Make examples that have their `truth`."""

    @abstractmethod
    def encoders(self) -> dict[str, Encoder]:
        """Give the encoder of each group of inputs: "" for a table; "static", "past" and "future" for series."""

    @abstractmethod
    def roles(self) -> dict[str, str]:
        """Describe each column's role in words."""
