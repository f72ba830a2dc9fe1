"""Reads a target of three or more unordered classes."""

import numpy as np
import polars as pl

from ogive.core import OgiveError, suggestion
from ogive.encoding.columns import Candidate, Category
from ogive.files import Table
from ogive.system import console

_MOST_CLASSES = 1000
_FEWEST_FOR_IDS, _ROWS_PER_CLASS = 20, 3  # from so many classes, fewer rows for each than this show that they are ids


def class_names(table: Table, name: str) -> tuple[str, ...]:
    """List the classes of a column, in alphabetical order, or by value if they are numbers."""
    texts = table.column(name, "text")
    count, rows = texts.drop_nulls().n_unique(), texts.count()
    if count > _MOST_CLASSES or (count >= _FEWEST_FOR_IDS and rows < _ROWS_PER_CLASS * count):
        raise OgiveError(
            f'column "{name}" of {table.name} has {count:,} different values in {rows:,} rows, so they look like ids '
            f"and not like classes, of which there may be {_MOST_CLASSES:,}. Check data.target, or group the values."
        )
    levels = Category.fit(Candidate(table, name, texts)).levels if rows else []
    if len(levels) < 3:
        raise OgiveError(
            f'data.outcome=classes needs three or more, but column "{name}" of {table.name} has {len(levels)}. '
            "For two, use data.outcome=binary."
        )
    if alike := [level for level in levels if level != level.lower() and level.lower() in levels]:
        console.warn(
            f'column "{name}": "{alike[0]}" and "{alike[0].lower()}" are two classes. Spell them alike if not.'
        )
    values = pl.Series(levels).cast(pl.Float64, strict=False)
    return tuple(levels if values.has_nulls() else pl.Series(levels).gather(values.arg_sort()))


def class_codes(table: Table, name: str, classes: tuple[str, ...]) -> np.ndarray:
    """Give each row its class's place in `classes`, or NaN where it is blank."""
    encoded = Category(name, list(classes), support=1).encode(table)
    (codes,) = encoded.outputs
    if len(unknown := np.flatnonzero((codes == 0) & ~encoded.blank)):
        held = str(encoded.values[int(unknown[0])])[:60]
        raise OgiveError(
            f'column "{name}" of {table.name} holds "{held}" in {table.where(unknown[0])}, a class that training never '
            f"saw ({len(unknown):,} such rows). Leave those out, or train a new model with them. "
            f"{suggestion(held, classes)}"
        )
    return np.where(encoded.blank, np.nan, codes - 1.0)


def named_classes(codes: np.ndarray, classes: tuple[str, ...]) -> pl.Series:
    """Undo `class_codes`. Classes that are all whole numbers come back as numbers."""
    names = pl.Series("class", classes, pl.String)
    numbers = names.cast(pl.Int64, strict=False)
    return (numbers if numbers.cast(pl.String).equals(names) else names).gather(codes.astype(np.int64))
