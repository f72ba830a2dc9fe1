"""The forecasts of series that have no history: for which times, and from what."""

from dataclasses import dataclass

import numpy as np

from ogive.encoding.series.panel import Panel
from ogive.encoding.series.peers import Peers


@dataclass(frozen=True)
class Newcomers:
    """What forecasts the series with no history. Each array has one value for each of their output rows."""

    peers: Peers
    rows: np.ndarray  # among all the output rows
    middle: np.ndarray  # see `Peers.likely`
    stretch: np.ndarray
    steps: np.ndarray
    exposure: np.ndarray

    def only(self, rows: np.ndarray) -> "Newcomers":
        """Returns the newcomers among these output rows, numbered as they are there."""
        places = np.flatnonzero(np.isin(rows, self.rows))
        at = np.searchsorted(self.rows, rows[places])
        return Newcomers(self.peers, places, self.middle[at], self.stretch[at], self.steps[at], self.exposure[at])

    def sample(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns outcomes in the target's units and their weights, both [rows, samples], for a part of the rows."""
        values, weights = self.peers.sample(self.middle[part], self.stretch[part], self.steps[part])
        return values * self.exposure[part, None], weights


def first_steps(panel: Panel, others: np.ndarray, trained: int | None, horizon: int) -> np.ndarray:
    """Returns for each series how many steps after its first row a newcomer's forecast begins.

    Rows that span one horizon are the times asked for. Otherwise it joins the `others`, whose forecasts begin at
    those ticks, unless it starts later. Alone, it begins at the tick after training, or as near as its rows allow.
    """
    first, end = panel.extent(panel.has_row)
    spare_steps = end - first - horizon

    def steps_to(tick: int) -> np.ndarray:
        rounded_up = -((panel.first_tick - tick) // panel.frequency.stride)
        return rounded_up.clip(0)

    if len(others):
        median_tick = int(np.sort(others)[len(others) // 2])
        return np.where(spare_steps == 0, 0, steps_to(median_tick))
    return np.minimum(0 if trained is None else steps_to(trained), spare_steps.clip(0))
