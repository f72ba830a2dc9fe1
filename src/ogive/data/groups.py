"""Rows that must stay together in every split: the user's groups, and copies of one row."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.files import Table
from ogive.system import console, mapped

_FEWEST_COPIES = 0.02  # of the rows; fewer change no score


def named(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """[rows] each one's group, counted from 0."""
    values = table.column(name, "text").gather(rows)
    if values.has_nulls():
        raise OgiveError(
            f'column "{name}" of {table.name} is data.group, but {table.where(int(rows[values.is_null().arg_max()]))} '
            f"has no value ({values.null_count():,} such rows). Fill them in, or remove them."
        )
    return mapped.kept(values.rank("dense").to_numpy().astype(np.int64) - 1)


def copies(
    table: Table, inputs: Sequence[str], categorical: Sequence[str], truth: np.ndarray, rows: np.ndarray
) -> np.ndarray | None:
    """As `named`, for rows that are the same in every input and the target. None if chance explains them.

    Rows of a few codes agree by chance, and so will new ones. Two signs tell them from copies: such rows agree about as
    often with their columns shuffled, and others share their inputs but not their target.
    """
    # Equal rows have equal targets, which for most tables settles it before any input is read.
    random, is_read = np.random.default_rng(0), False
    whole, shuffled, kept = mapped.zeros((3, len(rows)), np.uint64)
    whole[:] = shuffled[:] = pl.Series(truth[rows]).hash().to_numpy()
    random.shuffle(shuffled)
    for name in inputs:
        if _repeats(whole) < _FEWEST_COPIES * len(rows):
            return None
        values = table.column(name, "text" if name in categorical else None)
        if (
            values.dtype == pl.String or (values.dtype.is_integer() and values.is_sorted())
        ) and values.n_unique() == table.height:
            continue  # a row's id, which a copy need not share
        hashes, is_read = values.hash().to_numpy()[rows], True
        _join(whole, hashes)
        _join(kept, hashes)
        random.shuffle(hashes)
        _join(shuffled, hashes)
    count = _repeats(whole)
    if not is_read or count < max(_FEWEST_COPIES * len(rows), 3 * _repeats(shuffled)):
        return None
    if _repeats(kept) - count > 0.05 * (len(rows) - count):
        return None
    console.warn(
        f"{count:,} of the {len(rows):,} rows of {table.name} are copies of another. They are kept together in every "
        "split, so that scores hold for new rows. If new rows will repeat these too, set data.copies=false."
    )
    _, first, groups = np.unique(whole, return_index=True, return_inverse=True)
    return mapped.kept(first.argsort().argsort()[groups])  # in order of appearance, as hashes differ between versions


def _repeats(hashes: np.ndarray) -> int:
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _join(hashes: np.ndarray, more: np.ndarray) -> None:
    hashes *= np.uint64(0x9E3779B97F4A7C15)
    hashes += more
