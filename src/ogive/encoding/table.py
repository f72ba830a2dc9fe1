"""A table's encoded rows, and the fitted encoders that make them."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ogive.core.contracts import Batch, Rows, Source, Spec
from ogive.core.errors import OgiveError
from ogive.encoding.codec import Codec, Examples
from ogive.encoding.columns import center_and_scale, scaled
from ogive.encoding.encoder import Encoder, hide_levels, hiding_rates
from ogive.encoding.options import targets, weights
from ogive.encoding.reading import Reading
from ogive.files import Table
from ogive.system import console


@dataclass(frozen=True)
class TargetScale:
    """Takes the target to the network's scale and back."""

    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, values: np.ndarray) -> "TargetScale":
        if values.min() == values.max():  # whatever the network says, the answer is that constant
            return cls(float(values[0]), 1e-9 * max(abs(float(values[0])), 1.0))
        return cls(*center_and_scale(values))

    def encode(self, values: np.ndarray) -> np.ndarray:
        return scaled(values, self.center, self.scale)

    def restore(self, values: Tensor) -> Tensor:
        return values.double() * self.scale + self.center


class RowSource(Source):
    """Tensors `numeric` and `categorical`, and if known, `target` and `weight`."""

    def __init__(self, tensors: dict[str, Tensor], scaling: TargetScale) -> None:
        super().__init__(tensors)
        self._scaling = scaling

    def hide_rare_levels(self, training: np.ndarray, levels: tuple[int, ...], unknown: float) -> None:
        """Have training's gathers hide each level at a rate that follows its count among the `training` rows."""
        if unknown and levels:
            codes = self.tensors["categorical"].numpy()
            counts = [np.bincount(codes[training, column], minlength=size) for column, size in enumerate(levels)]
            self.tensors["hiding"] = hiding_rates(torch.from_numpy(np.concatenate(counts)), unknown)
            self.tensors["starts"] = torch.tensor([0, *levels[:-1]]).cumsum(0)

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        def take(name: str) -> Tensor:
            return self.tensors[name].index_select(0, index)

        numeric, codes = take("numeric"), take("categorical").long()
        if salt is not None and "hiding" in self.tensors:
            codes = hide_levels(codes, index, salt, self.tensors["hiding"][codes + self.tensors["starts"]])
        target = take("target") if "target" in self.tensors else numeric.new_zeros(index.shape)
        weight = take("weight") if "weight" in self.tensors else torch.ones_like(target)
        return Batch(Rows(numeric, codes), target, weight)

    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        return self._scaling.restore(scaled)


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
    examples: int

    @property
    def spec(self) -> Spec:
        lower, upper = (
            None if bound is None else float(self.scaling.encode(np.array([bound], np.float64))[0])
            for bound in (self.lower, self.upper)
        )
        return replace(self.encoder.spec, examples=self.examples, lower=lower, upper=upper)

    def read(self, source: Any, **options: Any) -> Table:
        return self.reading.read(source, **options)

    def source(
        self,
        table: Table,
        truth: np.ndarray | None = None,
        weight: np.ndarray | None = None,
        warn: bool = True,
    ) -> RowSource:
        tensors = self.encoder.encode(table, warn)._asdict()
        if truth is not None:
            tensors["target"] = torch.from_numpy(self.scaling.encode(truth))
        if weight is not None:
            tensors["weight"] = torch.from_numpy(weight.astype(np.float32))
        return RowSource(tensors, self.scaling)

    def to_predict(self, table: Table) -> Examples:
        return Examples(self.source(table), torch.arange(table.height))

    def to_score(self, table: Table) -> Examples:
        truth = targets(table, table.require(self.target, "scoring"), self.lower, self.upper)
        weighted_by = self.weight and table.find(self.weight)
        if self.weight and not weighted_by:
            console.warn(f'{table.name} has no column "{self.weight}", so its rows count equally in the scores.')
        weight = weights(table, weighted_by, ~np.isnan(truth)) if weighted_by else None
        rows = scored_rows(self.target, truth, weight)
        if not len(rows):
            raise OgiveError(f'{table.name} has no row with a value of "{self.target}" to score.')
        return self.scored(self.source(table, truth, weight), rows, truth, weight)

    @staticmethod
    def scored(source: Source, rows: np.ndarray, truth: np.ndarray, weight: np.ndarray | None) -> Examples:
        chosen = None if weight is None else weight[rows]
        return Examples(source, torch.from_numpy(rows), truth=truth[rows], weight=chosen)

    def encoders(self) -> dict[str, Encoder]:
        return {"": self.encoder}

    def roles(self) -> dict[str, str]:
        return {self.target: "target"} | ({self.weight: "weight"} if self.weight else {}) | self.encoder.roles()

    def to_json(self) -> dict[str, Any]:
        parts = {"scaling": asdict(self.scaling), "encoder": self.encoder.to_json(), "reading": asdict(self.reading)}
        return vars(self) | parts

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "TableCodec":
        parts: dict[str, Any] = {
            "scaling": TargetScale(**saved["scaling"]),
            "encoder": Encoder.from_json(saved["encoder"]),
            "reading": Reading(**saved["reading"]),
        }
        return cls(**saved | parts)


def scored_rows(target: str, truth: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """The rows that count: those with a target, and with a weight above 0."""
    missing = np.isnan(truth)
    if missing.any():
        console.warn(f'{int(missing.sum()):,} of {len(truth):,} rows have no value of "{target}" and are left out.')
    return np.flatnonzero(~missing if weight is None else ~missing & (weight > 0))
