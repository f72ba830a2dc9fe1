"""What a table model keeps from its training data, and how it meets new data."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ogive.core import OgiveError, Spec
from ogive.core.arguments import Whole
from ogive.encoding.codec import Codec, Examples
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.options import targets, weights
from ogive.encoding.reading import Reading
from ogive.encoding.target import TargetScale
from ogive.files import Table
from ogive.system import console


@dataclass(frozen=True)
class TableCodec(Codec):
    kind: ClassVar[str] = "table"
    target: str
    weight: str | None
    time: str | None
    lower: float | None
    upper: float | None
    scaling: TargetScale
    encoder: Encoder
    reading: Reading
    examples: Whole

    @property
    def spec(self) -> Spec:
        lower, upper = (
            None if bound is None else float(self.scaling.encode(np.array([bound], np.float64))[0])
            for bound in (self.lower, self.upper)
        )
        return replace(self.encoder.spec, examples=self.examples, lower=lower, upper=upper)

    def read(self, source: Any, **options: Any) -> Table:
        return self.reading.read(source, **options)

    def encode(
        self, table: Table, truth: np.ndarray | None = None, weight: np.ndarray | None = None, warn: bool = True
    ) -> Arrays:
        arrays = self.encoder.encode(table, warn)
        if truth is not None:
            arrays["target"] = self.scaling.encode(truth)
        if weight is not None:
            arrays["weight"] = weight.astype(np.float32)
        return arrays

    def to_predict(self, table: Table) -> Examples:
        return Examples(self.encode(table), np.arange(table.height))

    def to_score(self, table: Table) -> Examples:
        truth = targets(table, table.require(self.target, "scoring"), self.lower, self.upper)
        weighted_by = self.weight and table.find(self.weight)
        if self.weight and not weighted_by:
            console.warn(f'{table.name} has no column "{self.weight}", so its rows count equally in the scores.')
        weight = weights(table, weighted_by, ~np.isnan(truth)) if weighted_by else None
        rows = scored_rows(self.target, truth, weight)
        if not len(rows):
            raise OgiveError(f'{table.name} has no row with a value of "{self.target}" to score.')
        return self.scored(self.encode(table, truth, weight), rows, truth, weight)

    @staticmethod
    def scored(arrays: Arrays, rows: np.ndarray, truth: np.ndarray, weight: np.ndarray | None) -> Examples:
        chosen = None if weight is None else weight[rows]
        return Examples(arrays, rows, truth=truth[rows], weight=chosen)

    def encoders(self) -> dict[str, Encoder]:
        return {"": self.encoder}

    def roles(self) -> dict[str, str]:
        return {self.target: "target"} | ({self.weight: "weight"} if self.weight else {}) | self.encoder.roles()


def scored_rows(target: str, truth: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """The rows that count: those with a target, and with a weight above 0."""
    missing = np.isnan(truth)
    if missing.any():
        console.warn(f'{int(missing.sum()):,} of {len(truth):,} rows have no value of "{target}" and are left out.')
    return np.flatnonzero(~missing if weight is None else ~missing & (weight > 0))
