"""All that training leaves behind for one target, and what it makes of encoded examples."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import torch

from ogive.encoding import Codec, Examples
from ogive.ensemble import Ensemble
from ogive.outcomes import Outcome, TorchBackend, outcome_of
from ogive.plugin import Blueprint
from ogive.predict import Form, FormReader
from ogive.runtime import Columns, Dependence, beside, driver
from ogive.scoring import Chunks, Judgement, judge, raw_ensemble_scores

BY_ROW = ("truth", "weight", "censored", "exposure", "step", "naive_error", "ensemble_crps")  # scored fields


@dataclass(frozen=True)
class Fitted:
    """The model of one target."""

    blueprint: Blueprint
    codec: Codec
    ensemble: Ensemble
    data_keys: dict[str, Any]  # the `data.` keys that describe the columns, which `init` carries over
    dependence: Dependence | None  # None in a model of format 1
    metrics: dict[str, Any] = field(default_factory=dict)
    unsaveable: str | None = None  # why the blueprint would not build these members again

    @cached_property
    def outcome(self) -> Outcome:
        return outcome_of(self.codec, self.ensemble.members.networks[0].head)

    def backend(self, examples: Examples, outputs: int | None = None) -> TorchBackend:
        """What runs the model on these examples. `outputs` is the size of a larger job that they are part of."""
        return TorchBackend(self.outcome, self.ensemble.predictor(outputs or driver.output_count(self.codec, examples)))

    def chunks(self, examples: Examples) -> Chunks:
        """Positions among the examples' output rows, with their distributions, a chunk at a time."""
        return self.backend(examples).forms(examples)

    def summarised(self, examples: Examples, columns: Columns) -> pl.DataFrame:
        """Those columns, for each of the examples' output rows."""
        return driver.summarised(self.backend(examples), examples, columns)

    def judge(self, examples: Examples) -> Judgement:
        """How the model scores on labelled examples."""
        return judge(self.chunks(examples), examples)

    def scores_by(self, examples: Examples, levels: pl.DataFrame) -> pl.DataFrame:
        """The scores of each combination of `levels`, which has a row for each output row."""
        values = torch.from_numpy(driver.values(self.backend(examples), examples))
        numbered = pl.DataFrame({str(number): column for number, column in enumerate(levels)}).with_row_index("rows")
        groups = numbered.group_by(pl.exclude("rows")).all().sort(pl.exclude("rows"), nulls_last=True)
        results = []
        for group in groups["rows"]:
            rows = group.to_numpy().astype(np.int64)
            fields = {name: column[rows] for name in BY_ROW if (column := getattr(examples, name)) is not None}
            chunk = np.arange(len(rows)), self.outcome.form(values[rows])
            judged = judge([chunk], some := replace(examples, **fields))
            scores = {name: score for name, score in judged.scores.items() if "crps_step" not in name}
            observed, predicted = (np.average(x, weights=judged.weight) for x in (judged.truth, judged.predicted))
            means = {"observed": observed, "predicted": predicted}
            results.append({"rows": len(rows)} | scores | raw_ensemble_scores(some) | means)
        keys = pl.DataFrame([column.alias(name) for column, name in zip(groups, levels.columns, strict=False)])
        return beside(keys, pl.DataFrame(results, infer_schema_length=None))


@torch.inference_mode()
def summed_up(form: Form, columns: Columns) -> np.ndarray:
    """Give the values [names, rows] of those columns, for distributions that are already made."""
    return columns.read(form.values.numpy(), FormReader(form.with_values))
