"""What a table model keeps from its training data, and how it meets new data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ogive.core import OgiveError, Spec
from ogive.core.arguments import Whole
from ogive.encoding.codec import Codec, Examples
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.observing import observe
from ogive.encoding.options import weights
from ogive.encoding.reading import Reading
from ogive.encoding.target import Observed, TargetScale, Transform
from ogive.files import Table
from ogive.system import console, mapped

_WORKING = 60  # bytes a row, to read one column and to score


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
    transform: Transform = field(default_factory=Transform)

    @cached_property
    def spec(self) -> Spec:
        spec = self._spec_of(self.encoder.spec)
        lower, upper = (
            None if bound is None else float(self.scaling.encode(np.array([bound], np.float64))[0])
            for bound in (spec.lower, spec.upper)
        )
        return replace(spec, examples=self.examples, lower=lower, upper=upper)

    def read(self, source: Any, **options: Any) -> Table:
        return self.reading.read(source, **options)

    def encode(self, table: Table, observed: Observed, weight: np.ndarray | None = None, warn: bool = True) -> Arrays:
        shape = self.encoder.spec
        size = 4 * table.height * (shape.numeric + len(shape.levels))
        zeros = mapped.room_for(table.name, size, _WORKING * table.height)
        arrays = self.encoder.encode(table, warn, time=self.time, zeros=zeros)
        if "unfamiliar" in arrays:
            console.note("Rows with such a blank are predicted over the column's usual values.")
        arrays["target"] = mapped.kept(self.scaling.encode(self.transform.learned(observed)))
        if weight is not None:
            arrays["weight"] = mapped.kept(weight.astype(np.float32))
        return arrays | self.transform.marks(observed)

    def to_predict(self, table: Table, origin: Any = None, others: Sequence[str] = ()) -> Examples:
        arrays = self.encode(table, observe(table, None, self.transform, (None, None)))
        return Examples(arrays, mapped.kept(np.arange(table.height)))

    def to_score(self, table: Table) -> Examples:
        observed = observe(table, table.require(self.target, "scoring"), self.transform, (self.lower, self.upper))
        weighted_by = self.weight and table.find(self.weight)
        if self.weight and not weighted_by:
            console.warn(f'{table.name} has no column "{self.weight}", so its rows count equally in the scores.')
        weight = weights(table, weighted_by, ~np.isnan(observed.values)) if weighted_by else None
        rows = scored_rows(self.target, observed, weight)
        if not len(rows):
            raise OgiveError(f'{table.name} has no row with a value of "{self.target}" to score.')
        return self.scored(self.encode(table, observed, weight), rows, observed, weight)

    @staticmethod
    def scored(arrays: Arrays, rows: np.ndarray, observed: Observed, weight: np.ndarray | None) -> Examples:
        known, chosen = observed[rows].map(mapped.kept), None if weight is None else mapped.kept(weight[rows])
        return Examples(
            arrays, rows, truth=known.values, weight=chosen, censored=known.censored, exposure=known.exposure, rows=rows
        )

    def encoders(self) -> dict[str, Encoder]:
        return {"": self.encoder}

    def roles(self) -> dict[str, str]:
        return self._target_roles(self.weight) | self.encoder.roles()


def scored_rows(target: str, observed: Observed, weight: np.ndarray | None) -> np.ndarray:
    """The rows that count: those with a target, and with a weight above 0."""
    missing = np.isnan(observed.values)
    if missing.any():
        cause = " or no exposure" * (observed.exposure is not None) + " or are censored at 0" * (
            observed.censored is not None
        )
        console.warn(
            f'{int(missing.sum()):,} of {len(missing):,} rows have no value of "{target}"{cause} and are left out.'
        )
    return mapped.kept(np.flatnonzero(~missing if weight is None else ~missing & (weight > 0)))
