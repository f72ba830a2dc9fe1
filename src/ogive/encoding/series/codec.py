"""The codec of a series model: which steps of a table are predicted or scored, and their true outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.encoding.encoder import Arrays
from ogive.encoding.series import origins
from ogive.encoding.series.covariates import GROUPS
from ogive.encoding.series.encoder import SeriesEncoder
from ogive.encoding.series.examples import SeriesExamples, back_to_back, from_windows, labelling
from ogive.encoding.series.forecasting import to_forecast
from ogive.encoding.series.frequency import is_offset
from ogive.encoding.series.history import History
from ogive.system import console


@dataclass(frozen=True)
class SeriesCodec(SeriesEncoder):
    """All that a series model needs to meet new data. Its fields are those of `SeriesEncoder`."""

    def to_predict(self, table: files.Table, origin: Any = None, others: Sequence[str] = ()) -> SeriesExamples:
        if self.horizon:
            return to_forecast(self, table, origin, others)
        history = self.history(table, labelled=False)
        return labelling(self, history, self.encode(history), history.panel.positions)

    def to_score(self, table: files.Table) -> SeriesExamples:
        """Score what comes after the training period, or everything if nothing does."""
        history = self.history(table, weighted=True)
        history.warn_of_wild(self.target)
        begins, ends = history.extent
        if self.trained_until is not None:
            later = np.maximum(history.panel.after(self.trained_until), begins)
            if (later < ends).any():
                begins = later
            elif history.extent.is_any.any():
                console.warn(f"{table.name} ends within the training period, so its scores may flatter the model.")
        examples = self.scored(history, self.encode(history), begins, ends)
        if examples is None:
            needs = " after some history" if self.horizon else ""
            raise OgiveError(f'{table.name} has no value of "{self.target}" to score{needs}.')
        return examples

    def scored(self, history: History, arrays: Arrays, begins: np.ndarray, ends: np.ndarray) -> SeriesExamples | None:
        """Score each step from where each series `begins` to where it `ends`. Gives `None` if no step counts."""
        if self.horizon:  # a series with nothing before its stretch gives up to half of itself as history
            first = history.extent.first
            warm_up = np.minimum(self.lookback, (ends - first) // 2)
            begins = np.where(begins > first, begins, first + warm_up)
            begins = np.maximum(begins, first + 1 + self.gap)
        positions = history.between(begins, ends)
        if not len(positions):
            return None
        if self.horizon:
            return self._with_truth(back_to_back(self, history, arrays, positions, begins), begins)
        return self._with_truth(labelling(self, history, arrays, positions), begins)

    def from_origins(
        self, history: History, ticks: np.ndarray, least_steps: int
    ) -> tuple[SeriesExamples, np.ndarray] | None:
        """Score each series' forecasts from those ticks, if at least `least_steps` of their steps have passed.

        Also gives the place in `ticks` of each output row. The panel must have room for the steps that have not passed.
        """
        panel, gap, horizon = history.panel, self.gap, self.horizon
        latest_observed = np.maximum.accumulate(np.where(history.observed, np.arange(panel.size), 0))
        anchors = np.stack([panel.after(tick) - 1 for tick in ticks.tolist()])  # [ticks, series]
        has_history = latest_observed[anchors] >= np.maximum(panel.starts[:-1], anchors + 1 - self.lookback)
        is_scored = has_history & (anchors + gap + least_steps < history.extent.end)
        places, _ = is_scored.nonzero()
        anchors = anchors[is_scored]
        positions = (anchors[:, None] + 1 + gap + np.arange(horizon)).ravel()
        cells = np.flatnonzero(history.counted[positions])
        if not len(cells):
            return None
        examples = from_windows(self, history, self.encode(history), positions[cells], anchors, cells)
        return self._with_truth(examples, panel.after(int(ticks[0]))), places[cells // horizon]

    def continued(self, history: History, later: files.Table) -> SeriesExamples | None:
        """Score the table `later`, which carries on from the last observed targets of `history`."""
        is_observed_yet = history.panel.before(history.extent.end)
        earlier = history.table.take(np.flatnonzero(is_observed_yet[history.panel.positions]))
        whole = self.history(self._joined(earlier, later), weighted=True)
        panel = whole.panel
        is_later = panel.spread(np.arange(whole.table.height) >= earlier.height, False)
        tested, trained = panel.extent(is_later), panel.extent(panel.has_row & ~is_later)
        if (tested.is_any & (trained.end > tested.first)).any():
            raise OgiveError(f"data.test_path must come after the training data, but {later.name} goes back into it.")
        whole.warn_of_wild(self.target, since=np.where(tested.is_any, tested.first, panel.size))
        return self.scored(whole, self.encode(whole), tested.first, tested.end)

    def _joined(self, earlier: files.Table, later: files.Table) -> files.Table:
        """Put one table after the other. Each is read by itself first, since they may be written differently."""
        head, tail, time = self._model_columns(earlier), self._model_columns(later), self.time
        if time and head[time].dtype.is_temporal() and tail[time].dtype.is_temporal():
            if is_offset(self.frequency.zone):  # a bare offset gives way to whatever zone the later times have
                head = head.with_columns(origins.comparable(head[time], tail[time].dtype))
            else:
                tail = tail.with_columns(origins.comparable(tail[time], head[time].dtype))
        self.history(later, weighted=True)  # so that a fault in it is shown with the numbers of its rows
        joined = files.read(pl.concat([head, tail], how="vertical_relaxed"))
        joined.name = f"{earlier.name} followed by {later.name}"
        return joined

    def _model_columns(self, table: files.Table) -> pl.DataFrame:
        """Read every column that the model uses, under the model's name for it."""
        transform = self.transform
        read_as: dict[str | None, Any] = {
            self.time: "time",
            self.weight: "number",
            transform.exposure: "number",
            self.target: "text" if transform.labels else "number",
            transform.censored: "text",
        } | dict.fromkeys(self.series, "text")
        columns = {name: table.column(table.require(name, "scoring"), kind) for name, kind in read_as.items() if name}
        for group in GROUPS:
            for name, kind in self.covariates.read_as(group).items():
                columns[name] = table.column(table.require(name, "the model"), kind)
        return pl.DataFrame(columns)

    def _with_truth(self, examples: SeriesExamples, begins: np.ndarray) -> SeriesExamples:
        """Add all that scores need. The naive forecast's error is measured before each series `begins` to be scored."""
        history, positions = examples.history, examples.positions
        outcomes, naive_error = history.outcomes[positions], None
        if self.horizon:
            seasonal_error = history.naive_error(self.seasons[0] if self.seasons else 1, begins)
            naive_error = np.where(seasonal_error > 0, seasonal_error, history.naive_error(1, begins))[examples.owner]
            if outcomes.exposure is not None:
                naive_error *= outcomes.exposure
        return replace(
            examples,
            truth=history.recorded[positions],
            weight=None if history.weights is None else history.weights[positions],
            censored=outcomes.censored,
            exposure=outcomes.exposure,
            rows=history.panel.row[positions],
            naive_error=naive_error,
        )
