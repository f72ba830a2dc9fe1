"""The codec of a series model, which joins its encoder to the ways of choosing examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ogive import files
from ogive.encoding.encoder import Arrays
from ogive.encoding.series import scoring
from ogive.encoding.series.encoder import SeriesEncoder
from ogive.encoding.series.examples import SeriesExamples, labelling
from ogive.encoding.series.forecasting import to_forecast
from ogive.encoding.series.history import History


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
        return scoring.after_training(self, table)

    def scored(self, history: History, arrays: Arrays, begins: np.ndarray, ends: np.ndarray) -> SeriesExamples | None:
        """Score each step from where each series `begins` to where it `ends`. Gives `None` if no step counts."""
        return scoring.stretches(self, history, arrays, begins, ends)

    def from_origins(self, history: History, ticks: np.ndarray) -> tuple[SeriesExamples, np.ndarray] | None:
        """Score each series' whole forecasts from those ticks. Also gives the place in `ticks` of each output row."""
        return scoring.from_origins(self, history, ticks)

    def continued(self, history: History, later: files.Table) -> SeriesExamples | None:
        """Score the table `later`, which carries on from the last observed targets of `history`."""
        return scoring.continued(self, history, later)
