"""Rows that must stay together in every split: the user's groups, and copies of one row."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.files import Table
from ogive.system import console, mapped

_FEWEST_COPIES = 0.02  # of the rows; fewer change no score
_OVER_CHANCE = 3  # copies are at least so many times as common as rows that agree once their columns are shuffled
_MOST_TWINS = 0.05  # the share of distinct rows that may have another's inputs; more shows that inputs agree by chance
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # large and odd, so that the order of the columns counts


def named(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """Give each of the `rows` its group in the column `name`, counted from 0."""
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
    """Group the `rows` that are the same in every input and the target. Give None if chance explains them.

    Rows of a few codes agree by chance, and so will new ones. Two signs tell them from copies: such rows agree about as
    often with their columns shuffled, and others share their inputs but not their target.
    """
    random, fewest, has_inputs = np.random.default_rng(0), _FEWEST_COPIES * len(rows), False
    # Each row gets three hashes: of all its values, of values shuffled within each column, and of its inputs alone.
    whole_hashes, shuffled_hashes, input_hashes = mapped.zeros((3, len(rows)), np.uint64)
    whole_hashes[:] = shuffled_hashes[:] = pl.Series(truth[rows]).hash().to_numpy()
    random.shuffle(shuffled_hashes)
    for name in inputs:
        if _repeats(whole_hashes) < fewest:  # for most tables the target settles it, before any input is read
            return None
        values = table.column(name, "text" if name in categorical else None)
        if _is_row_id(values):  # which a copy need not share
            continue
        hashes, has_inputs = values.hash().to_numpy()[rows], True
        _mix_in(whole_hashes, hashes)
        _mix_in(input_hashes, hashes)
        random.shuffle(hashes)
        _mix_in(shuffled_hashes, hashes)

    count = _repeats(whole_hashes)
    if not has_inputs or count < max(fewest, _OVER_CHANCE * _repeats(shuffled_hashes)):
        return None
    if _repeats(input_hashes) - count > _MOST_TWINS * (len(rows) - count):
        return None
    console.warn(
        f"{count:,} of the {len(rows):,} rows of {table.name} are copies of another. They are kept together in every "
        "split, so that scores hold for new rows. If new rows will repeat these too, set data.copies=false."
    )
    _, first, groups = np.unique(whole_hashes, return_index=True, return_inverse=True)
    return mapped.kept(first.argsort().argsort()[groups])  # in order of appearance, as hashes differ between versions


def _is_row_id(values: pl.Series) -> bool:
    looks_like_id = values.dtype == pl.String or (values.dtype.is_integer() and values.is_sorted())
    return looks_like_id and values.n_unique() == len(values)


def _repeats(hashes: np.ndarray) -> int:
    """Count the hashes that equal an earlier one."""
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _mix_in(hashes: np.ndarray, more: np.ndarray) -> None:
    hashes *= _HASH_FACTOR
    hashes += more
