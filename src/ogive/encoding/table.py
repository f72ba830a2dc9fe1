"""What a table model keeps from its training data, and how it meets new data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ogive.core import OgiveError, Spec
from ogive.core.arguments import Whole
from ogive.encoding.codec import Codec, Examples
from ogive.encoding.columns import Forecasts
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.learned import Learned
from ogive.encoding.observing import observe
from ogive.encoding.options import Reading, weights
from ogive.encoding.target import Observed, TargetScale, Transform
from ogive.files import Table
from ogive.system import console, mapped

_ENCODED = 4  # bytes a slot, as float32 or int32
_WORKING = 60  # bytes a row, to read one column and to score


@dataclass(frozen=True)
class TableCodec(Codec):
    """All that a table model needs to meet new data."""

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
    learned: Learned | None = None  # None in models of earlier formats

    @cached_property
    def spec(self) -> Spec:
        spec = self._with_outcome(self.encoder.spec)
        return replace(spec, examples=self.examples, lower=self._scaled(spec.lower), upper=self._scaled(spec.upper))

    def _scaled(self, bound: float | None) -> float | None:
        return None if bound is None else float(self.scaling.encode(np.array([bound], np.float64))[0])

    def read(self, source: Any, **options: Any) -> Table:
        return self.reading.read(source, **options)

    def extended(self, table: Table) -> "TableCodec":
        return replace(self, encoder=self.encoder.extended(table))

    def encode(self, table: Table, observed: Observed, weight: np.ndarray | None = None, warn: bool = True) -> Arrays:
        """Make the arrays from which batches are gathered, on disk if they are too large for memory."""
        size = _ENCODED * table.height * sum(self.encoder.widths.values())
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
        weighted_by = self._weight_in(table, self.weight)
        weight = weights(table, weighted_by, ~np.isnan(observed.values)) if weighted_by else None
        rows = scored_rows(self.target, observed, weight)
        if not len(rows):
            raise OgiveError(f'{table.name} has no row with a value of "{self.target}" to score.')
        return self.scored(table, self.encode(table, observed, weight), rows, observed, weight)

    def scored(
        self, table: Table, arrays: Arrays, rows: np.ndarray, observed: Observed, weight: np.ndarray | None
    ) -> Examples:
        """Make examples of those `rows` of a table that is already encoded."""
        outcomes = observed[rows].map(mapped.kept)
        forecasts = [] if self.transform.rules.is_labelled else self.encoder.columns  # members forecast a number
        ensemble = next((column for column in forecasts if isinstance(column, Forecasts)), None)
        return Examples(
            arrays=arrays,
            index=rows,
            truth=outcomes.values,
            weight=None if weight is None else mapped.kept(weight[rows]),
            censored=outcomes.censored,
            exposure=outcomes.exposure,
            rows=rows,
            ensemble_crps=ensemble.crps(table.take(rows), outcomes.values) if ensemble else None,
        )

    def encoders(self) -> dict[str, Encoder]:
        return {"": self.encoder}

    def roles(self) -> dict[str, str]:
        return self._target_roles(self.weight) | self.encoder.roles()


def scored_rows(target: str, observed: Observed, weight: np.ndarray | None) -> np.ndarray:
    """Find the rows that count: those with a target, and with a weight above 0."""
    is_missing = np.isnan(observed.values)
    if is_missing.any():
        cause = f'have no value of "{target}"'
        if observed.exposure is not None:
            cause += " or no exposure"
        if observed.censored is not None:
            cause += " or are censored at 0"
        console.warn(f"{int(is_missing.sum()):,} of {len(is_missing):,} rows {cause} and are left out.")
    counts = ~is_missing if weight is None else ~is_missing & (weight > 0)
    return mapped.kept(np.flatnonzero(counts))
