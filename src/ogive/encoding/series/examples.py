"""The windows that cover chosen steps of a history, and which of their outputs belongs to each step."""

from dataclasses import dataclass, replace

import numpy as np

from ogive.encoding.codec import Examples
from ogive.encoding.encoder import Arrays
from ogive.encoding.series import stages
from ogive.encoding.series.encoder import SeriesEncoder
from ogive.encoding.series.events import Events
from ogive.encoding.series.history import History, overlapping_windows
from ogive.encoding.series.peers import Newcomers
from ogive.encoding.series.stand_ins import with_stand_ins


@dataclass(frozen=True, kw_only=True)
class SeriesExamples(Examples):
    """Examples whose output rows are steps of series."""

    history: History  # `history.frame(name)` is the observed target, to draw beside the forecasts
    positions: np.ndarray  # [rows] on the history's grid
    owner: np.ndarray  # [rows] the series
    ticks: np.ndarray  # [rows]
    events: Events | None = None  # with any dates that were added for this prediction
    newcomers: Newcomers | None = None  # their rows have no window: their cells are -1, and their positions 0

    def only(self, rows: np.ndarray, horizon: int) -> "SeriesExamples":
        """Keep just enough to predict those output rows of forecasts."""
        cells = np.asarray(self.cells)[rows]
        has_window = cells >= 0
        window, ahead = np.divmod(cells[has_window], horizon)
        kept_windows, renumbered = np.unique(window, return_inverse=True)
        cells[has_window] = renumbered * horizon + ahead
        newcomers = self.newcomers and self.newcomers.only(rows)
        return replace(self, index=self.index[kept_windows], cells=cells, newcomers=newcomers)


def labelling(encoder: SeriesEncoder, history: History, arrays: Arrays, positions: np.ndarray) -> SeriesExamples:
    """Cover the `positions` with overlapping windows, for a model that labels each step."""
    panel = history.panel
    anchors, cells = overlapping_windows(positions, panel.starts[panel.owner[positions]], encoder.lookback)
    return from_windows(encoder, history, arrays, positions, anchors, cells)


def back_to_back(
    encoder: SeriesEncoder, history: History, arrays: Arrays, positions: np.ndarray, begins: np.ndarray
) -> SeriesExamples:
    """Cover the `positions` with one forecast after another, from where each series `begins` [series]."""
    ahead = (positions - begins[history.panel.owner[positions]]) % encoder.horizon
    anchors, window = np.unique(positions - ahead - encoder.gap - 1, return_inverse=True)  # the last steps seen
    return from_windows(encoder, history, arrays, positions, anchors, window * encoder.horizon + ahead)


def from_windows(
    encoder: SeriesEncoder,
    history: History,
    arrays: Arrays,
    positions: np.ndarray,
    anchors: np.ndarray,
    cells: np.ndarray,
) -> SeriesExamples:
    """Use the windows at `anchors`. Each of the `positions` is at its one of the `cells` in their flattened outputs."""
    panel, horizon = history.panel, encoder.horizon
    return SeriesExamples(
        arrays=_standing_in(encoder, history, arrays, anchors) if horizon else arrays,
        index=stages.index_of(anchors, stages.ALL),
        cells=cells,
        keys=panel.keys(positions),
        step=cells % horizon + 1 if horizon else None,
        history=history,
        positions=positions,
        owner=panel.owner[positions],
        ticks=panel.ticks(positions),
        events=encoder.covariates.events,
    )


def _standing_in(encoder: SeriesEncoder, history: History, arrays: Arrays, anchors: np.ndarray) -> Arrays:
    """Add stand-ins for the unfamiliar blanks of `future` columns, within the windows at `anchors`."""
    panel, future = history.panel, encoder.encoders()["future"]
    if not (future.columns and len(anchors)):
        return arrays
    # Within a history, a step with no row has no target either, and training knows those.
    is_rowless_ahead = ~panel.has_row & ~panel.before(history.extent.end)
    blanks = encoder.covariates.unfamiliar(history.table, panel, is_rowless_ahead)
    if not blanks.any():
        return arrays
    begins = np.maximum(anchors + 1 - encoder.lookback, panel.starts[panel.owner[anchors]])
    ends = np.minimum(anchors + 1 + encoder.gap + encoder.horizon, panel.size)
    opened, closed = (np.bincount(edges, minlength=panel.size + 1)[:-1] for edges in (begins, ends))
    is_in_a_window = np.cumsum(opened - closed) > 0
    return with_stand_ins(arrays, future, panel, blanks, is_in_a_window, encoder.seasons)
