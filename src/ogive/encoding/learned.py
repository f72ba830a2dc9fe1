"""Tells a table's new rows from those that a model was trained on."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.core.arguments import Whole
from ogive.encoding.encoder import Arrays
from ogive.files import Table

_HASHED_ROWS, _HASH_RANGE = 64, 2**42 - 11
# Beyond what chance would give, this share and this number of the hashed rows must lie in their places.
_IN_ORDER, _FEWEST_MATCHES = 0.8, 8
_MOST_COPIES = 100  # of a hashed row, that are tried as its new place
_DISTINCTIVE = 0.98  # the share of a table's rows that must differ, for a match of hashes to mean anything
_MOST_MATCHES = 0.25  # the share of the hashed rows that a table of new rows may have


@dataclass(frozen=True)
class Learned:
    """How to tell the rows that a model has learned from, without keeping them."""

    rows: Whole  # in the table that it was trained on
    hashes: list[tuple[Whole, Whole]]  # a few of those rows, each with the hash of its encoded values
    until: float | None = None  # the last time of training, if there is `data.time`; dates are in microseconds

    @classmethod
    def of(cls, table: Table, arrays: Arrays, training: np.ndarray, time: str | None) -> "Learned":
        sample = np.unique(training[np.linspace(0, len(training) - 1, _HASHED_ROWS).astype(np.int64)])
        hashes = list(zip(sample.tolist(), _hashes(arrays, sample).tolist(), strict=True))
        return cls(table.height, hashes, float(times_of(table, time)[training].max()) if time else None)

    def is_new(self, table: Table, arrays: Arrays, time: str | None) -> np.ndarray:
        """Find the rows that come after training's: in time, or else in the table, if it has training's."""
        if time and self.until is not None:
            return times_of(table, time) > self.until
        hashes, (rows, saved) = _hashes(arrays, np.arange(table.height)), np.array(self.hashes).T
        if (shift := _shift(hashes, rows, saved)) is not None:
            return np.arange(table.height) >= self.rows + shift
        are_distinctive = len(np.unique(hashes)) > _DISTINCTIVE * len(hashes)  # otherwise new rows match by chance
        if are_distinctive and np.isin(saved, hashes).mean() > _MOST_MATCHES:
            raise OgiveError(
                f"{table.name} has rows that the model has learned from, among any others. Give only the new rows, "
                "or add them at the end of the table that it last learned from."
            )
        return np.ones(table.height, bool)


def _shift(hashes: np.ndarray, rows: np.ndarray, saved: np.ndarray) -> int | None:
    """Find how far training's `rows`, whose hashes were `saved`, have moved in a table that has them in their order.

    Rows may have been added before them, or the earliest dropped.
    """
    copies = [np.flatnonzero(hashes == each) for each in saved]
    chances = np.array([max(len(places) - 1, 0) for places in copies]) / len(hashes)  # of a match by accident
    moves = [places[:_MOST_COPIES] - row for row, places in zip(rows, copies, strict=True)]
    shifts, counts = np.unique(np.concatenate([[0], *moves]), return_counts=True)
    for shift in (0, int(shifts[counts.argmax()])):
        is_inside = (rows + shift >= 0) & (rows + shift < len(hashes))
        matches = np.sum(hashes[rows[is_inside] + shift] == saved[is_inside])
        by_chance = chances[is_inside].sum()
        if matches - by_chance >= max(_IN_ORDER * (is_inside.sum() - by_chance), min(_FEWEST_MATCHES, len(rows))):
            return shift
    return None


def times_of(table: Table, name: str) -> np.ndarray:
    """Read a column of times as numbers, with NaN for a blank."""
    times = table.column(table.require(name, "the model's time"), "time")
    numbers = times.dt.epoch("us") if times.dtype in (pl.Date, pl.Datetime) else times.to_physical()
    return numbers.cast(pl.Float64).to_numpy()


def _hashes(arrays: Arrays, rows: np.ndarray) -> np.ndarray:
    """Hash rows alike on every machine and in every version, which Polars does not promise."""
    hashes = np.zeros(len(rows), np.int64)
    outcomes = arrays["marks"][rows, 0] if "marks" in arrays else arrays["target"][rows]  # a count's target has noise
    for column in (*arrays["numeric"][rows].T * 4096, *arrays["categorical"][rows].T, outcomes * 4096):
        hashes = (hashes * 1_000_003 + (column.astype(np.float64).round() % _HASH_RANGE).astype(np.int64)) % _HASH_RANGE
    return hashes
