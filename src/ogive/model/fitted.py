"""All that training leaves behind, and what it makes of encoded examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import torch

from ogive.core.arguments import converted
from ogive.encoding import Codec, Examples
from ogive.files import Table
from ogive.heads import Discrete
from ogive.outcomes import Outcome, on_host, outcome_of
from ogive.plugin import Blueprint
from ogive.predict import Forecaster, Form, grid, valid_levels
from ogive.scoring import Chunks, Judgement, judge

_BY_ROW = ("truth", "weight", "censored", "exposure", "step", "naive_error")


@dataclass
class Fitted:
    """What a `Model` holds. The commands, the run and the report use it directly."""

    blueprint: Blueprint
    codec: Codec
    forecaster: Forecaster
    data_keys: dict[str, Any]  # the `data.` keys that describe the columns, which `init` carries over
    metrics: dict[str, Any] = field(default_factory=dict)
    unsaveable: str | None = None  # why the blueprint would not build these members again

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
            own = {name: part[rows] for name in _BY_ROW if (part := getattr(examples, name)) is not None}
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

    def predictions(self, examples: Examples, quantiles: Any, above: Any = (), below: Any = ()) -> pl.DataFrame:
        levels = list(dict.fromkeys(valid_levels(quantiles).flatten().tolist()))
        highs, lows = (
            list(dict.fromkeys(converted(x, Sequence[float], key)))
            for key, x in {"above": above, "below": below}.items()
        )
        names = ["mean", *(f"q{level}" for level in levels)]
        names += [
            f"p_{side}_{repr(x).removesuffix('.0')}"
            for side, limits in (("above", highs), ("below", lows))
            for x in limits
        ]
        points = torch.tensor([*highs, *(math.nextafter(x, -math.inf) for x in lows)], dtype=torch.float64)
        values = np.empty((len(names), self._count(examples)))
        for rows, form in self.chunks(examples):
            parts = [form.mean().unsqueeze(1), form.quantiles(torch.tensor(levels, dtype=torch.float64))]
            if len(points):
                chances = form.cdf(points.expand(len(rows), -1))
                parts += [1 - chances[:, : len(highs)], chances[:, len(highs) :]]
            values[:, rows] = torch.cat(parts, 1).T.numpy()
        predictions = pl.DataFrame(dict(zip(names, values, strict=True)))
        return predictions if examples.keys is None else beside(examples.keys, predictions)

    def evaluation(self, table: Table, by: Any) -> Any:
        """The scores of a labelled table; with `by`, a frame of them."""
        examples, names = self.codec.to_score(table), converted(by, Sequence[str], "by")
        if not names:
            return self.judge(examples).scores
        chosen = table.take(np.asarray(examples.rows)).original()
        return self.scores_by(
            examples,
            pl.DataFrame([chosen.get_column(name) for name in dict.fromkeys(table.require(x, "by") for x in names)]),
        )

    def _count(self, examples: Examples) -> int:
        if examples.cells is not None:
            return len(examples.cells)
        return len(examples.index) * self.forecaster.cells_each


def beside(inputs: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Input columns, then predictions. An input that is called `mean`, say, is kept as `mean_input`."""
    taken = {*inputs.columns, *predictions.columns}
    for name in set(inputs.columns) & set(predictions.columns):
        free = name + "_input"
        while free in taken:
            free += "_"
        inputs = inputs.rename({name: free})
    return inputs.hstack(predictions) if inputs.width else predictions
