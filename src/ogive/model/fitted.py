"""All that training leaves behind, and what it makes of encoded examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import torch

from ogive.core import OgiveError, suggestion
from ogive.core.arguments import converted
from ogive.data import Prepared, Sampler
from ogive.encoding import Codec, Examples, SeriesExamples
from ogive.files import Table
from ogive.heads import Discrete
from ogive.model.residuals import dependence_of
from ogive.model.summary import Summary, beside, by_target, stacked
from ogive.outcomes import Calibrate, Outcome, on_host, outcome_of
from ogive.plugin import Blueprint
from ogive.predict import Dependence, Forecaster, Form, grid
from ogive.scoring import Chunks, Judgement, judge

BY_ROW = ("truth", "weight", "censored", "exposure", "step", "naive_error")


@dataclass
class Fitted:
    """What a `Model` holds. The commands, the run and the report use it directly."""

    blueprint: Blueprint
    codec: Codec
    forecaster: Forecaster
    data_keys: dict[str, Any]  # the `data.` keys that describe the columns, which `init` carries over
    metrics: dict[str, Any] = field(default_factory=dict)
    unsaveable: str | None = None  # why the blueprint would not build these members again
    dependence: Dependence | None = None
    siblings: Sequence["Fitted"] = ()  # for the further targets; all else here is the first one's
    between: Sequence[Sequence[float]] = ((1.0,),)  # the correlation of the targets' normal scores

    @property
    def parts(self) -> dict[str, "Fitted"]:
        """By target."""
        return {part.codec.target: part for part in (self, *self.siblings)}

    def alone(self, target: str) -> "Fitted":
        if target not in self.parts:
            raise OgiveError(f'this model has no target "{target}". {suggestion(target, self.parts)}')
        own = {
            f"/{key}".replace(f"/{target}/", "/", 1)[1:]: x
            for key, x in self.metrics.items()
            if f"/{target}/" in f"/{key}"
        }
        return replace(self.parts[target], siblings=(), between=((1.0,),), metrics=own) if self.siblings else self

    def sole(self, purpose: str) -> "Fitted":
        if self.siblings:
            target = self.codec.target
            raise OgiveError(
                f'{purpose} is for one target at a time. Use model["{target}"], or in a command, target={target}.'
            )
        return self

    def calibrate(self, data: Prepared, sampler: Sampler, how: Calibrate) -> Judgement | None:
        """Learn the calibration, and then how its errors go together. Returns how held-out examples score."""
        judged = self.outcome.calibrate(self.forecaster, data, sampler, how)
        self.dependence = dependence_of(self.outcome, self.forecaster, data, sampler)
        return judged

    @cached_property
    def outcome(self) -> Outcome:
        return outcome_of(self.codec, self.forecaster.networks[0].head)

    def chunks(self, examples: Examples) -> Chunks:
        return self.outcome.chunks(on_host(self.forecaster), examples, self.forecaster.at_once)

    def judge(self, examples: Examples) -> Judgement:
        return judge(self.chunks(examples), examples)

    def scores_by(self, examples: Examples, levels: pl.DataFrame) -> pl.DataFrame:
        """One row for each combination of `levels`, which has a row for each output row."""
        values, found = self.form(examples).values, []
        groups = pl.DataFrame({f"{at}": column for at, column in enumerate(levels)}).with_row_index("rows")
        groups = groups.group_by(pl.exclude("rows")).all().sort(pl.exclude("rows"), nulls_last=True)
        for rows in (part.to_numpy().astype(np.int64) for part in groups["rows"]):
            own = {name: part[rows] for name in BY_ROW if (part := getattr(examples, name)) is not None}
            scores = judge([(np.arange(len(rows)), self.outcome.form(values[rows]))], replace(examples, **own)).scores
            found.append(
                {"rows": len(rows)} | {name: x for name, x in scores.items() if not name.startswith("crps_step")}
            )
        names = pl.DataFrame([column.alias(name) for column, name in zip(groups, levels.columns, strict=False)])
        return beside(names, pl.DataFrame(found, infer_schema_length=None))

    def form(self, examples: Examples) -> Form:
        others = self.outcome.others
        width = others if isinstance(self.forecaster.networks[0].head, Discrete) else len(grid.LEVELS) + others
        values = torch.empty(self._count(examples), width, dtype=torch.float64)
        for rows, part in self.chunks(examples):
            values[rows] = part.values
        return self.outcome.form(values)

    def summarised(self, examples: Examples, summary: Summary) -> pl.DataFrame:
        values = np.empty((len(summary.names), self._count(examples)))
        for rows, form in self.chunks(examples):
            values[:, rows] = summary.of(form)
        return summary.frame(values)

    def evaluation(self, table: Table, by: Any) -> Any:
        """Every target's scores on a labelled table; with `by`, a frame of them."""
        names = list(dict.fromkeys(table.require(x, "by") for x in converted(by, Sequence[str], "by")))
        found: dict[str, Any] = {}
        for target, part in self.parts.items():
            examples = part.codec.to_score(table)
            if names:
                scored = examples.history.table if isinstance(examples, SeriesExamples) else table
                chosen = scored.take(np.asarray(examples.rows)).original()
                found[target] = part.scores_by(examples, pl.DataFrame([chosen.get_column(name) for name in names]))
            else:
                found[target] = part.judge(examples).scores
        return stacked(found) if names else by_target(found)

    def _count(self, examples: Examples) -> int:
        if examples.cells is not None:
            return len(examples.cells)
        return len(examples.index) * self.forecaster.cells_each
