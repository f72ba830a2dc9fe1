"""A backtest of a model that is fitted already: the weekly check. It trains nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.encoding import SeriesCodec, TableCodec, times_of
from ogive.model import Fitted, ScoredRows, Targets, by_target, new_rows, outcome_rows, scored, table_groups
from ogive.run import folds
from ogive.run.backtesting.loop import Findings, Split, Splitter
from ogive.run.backtesting.on_schedule import findings_on_schedule
from ogive.run.backtesting.timetable import timetable_of
from ogive.runtime import Columns
from ogive.system import console

_FLATTERED = "so the model has seen some of these outcomes, and the scores flatter it"


class InService(Splitter):
    """Scores a fitted model on what has come since. The arguments are those of `Model.backtest`."""

    def __init__(self, targets: Targets, table: files.Table, start: Any, every: Any, compare: Any, events: Any) -> None:
        models = [replace(model, codec=model.codec.with_events(events)) for model in targets.values()]
        self._targets = Targets(models, targets.correlation, targets.metrics)
        self._table, self._start, self._every, self._compare = table, start, every, compare

    def splits(self) -> list[Split]:
        return []

    def score(self, models: Sequence[Targets], columns: Columns) -> Findings:
        codec = self._targets.first.codec
        if isinstance(codec, TableCodec):
            return self._of_table(codec, columns)
        codec = cast(SeriesCodec, codec)
        if not (codec.horizon and codec.trained_until is not None):
            raise OgiveError("a backtest of series needs a model that forecasts, with data.time. Use evaluate.")
        timetable = timetable_of(codec, self._table, self._start, self._every, takes_a_part=True)
        if timetable.ticks[0] < codec.trained_until:
            console.warn(f"training ran to {timetable.time_of(codec.trained_until)}, {_FLATTERED}.")
        return findings_on_schedule(timetable, [self._targets], [timetable.ticks], self._compare, columns, fits=0)

    def _of_table(self, codec: TableCodec, columns: Columns) -> Findings:
        if self._every is not None or self._compare is not None:
            raise OgiveError("every and compare are for forecasts. A table's rows are each predicted once.")
        is_new = is_scored = new_rows(codec, self._table)
        if self._start is not None:
            if not codec.time:
                raise OgiveError("start is a time, and this model has no data.time. Give only the rows to check.")
            start = files.read(pl.DataFrame({"start": [str(self._start)]}), habits=codec.reading.habits)
            is_scored = times_of(self._table, codec.time) > times_of(start, "start")[0]
            if (is_scored & ~is_new).any():
                console.warn(f"start={self._start} is within the training data, {_FLATTERED}.")
        if not is_scored.any():
            raise OgiveError(f"{self._table.name} has no rows to check that come after training, or after start.")

        targets, frames = [], {}
        for target, model in self._targets.items():
            rows, frames[target] = self._scored(model, np.flatnonzero(is_scored), columns)
            targets.append(rows)
        metrics = by_target({rows.target: rows.metrics for rows in targets}) | {"rows": int(is_scored.sum()), "fits": 0}
        description = f"{is_scored.sum():,} rows of {self._table.name}, predicted by the model as it is."
        return Findings(folds.of_all_targets(frames), metrics, targets, description)

    def _scored(self, model: Fitted, places: np.ndarray, columns: Columns) -> tuple[ScoredRows, pl.DataFrame]:
        table = self._table.take(places)
        examples = model.codec.to_score(table)
        judged, results = scored(model.chunks(examples), examples, None, columns, model.codec)
        metrics = {f"test/{name}": score for name, score in judged.scores.items()}
        frame, groups = outcome_rows(examples).with_columns(*results), table_groups(model, table.take(examples.index))
        rows = ScoredRows(model.codec, frame, pl.DataFrame(), metrics, groups=groups)
        numbered = replace(examples, index=places[examples.index])
        return rows, folds.beside_outcomes(numbered, model.codec, rows.shown(columns))
