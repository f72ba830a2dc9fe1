"""One column's cells. Careful parsing is done once for each distinct cell, then spread over the rows."""

import json
from functools import cached_property

import polars as pl

from ogive.core import OgiveError
from ogive.files import _text
from ogive.files._context import Context
from ogive.files._options import Kind
from ogive.files._raw import loose_name, shown


class Cells:
    def __init__(self, context: Context, name: str, values: pl.Series) -> None:
        self.context, self.name, self.values = context, name, values

    @property
    def title(self) -> str:
        return f"column {shown(self.name)} of {self.context.source.name}"

    def habit(self, kind: Kind) -> str | None:
        """How this column was written when the model was fitted, if it was of this kind."""
        known, _, habit = self.context.old_habits.get(loose_name(self.name), "").partition(" ")
        return habit if known == kind else None

    def remember(self, kind: Kind, habit: str) -> None:
        self.context.habits[self.name] = f"{kind} {habit}"

    def nulls(self, dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series(dtype=dtype).clear(len(self.values))

    @cached_property
    def distinct(self) -> pl.Series:
        """The cells that are not missing, stripped, once for each spelling and in order of appearance."""
        return self.spellings["cell"].drop_nulls()

    @cached_property
    def spellings(self) -> pl.DataFrame:
        """Each distinct cell as `written`, and as a stripped `cell` that is null if it means missing."""
        written = self.values.unique(maintain_order=True).drop_nulls()
        return pl.DataFrame({"written": written, "cell": _text.without_missing(written, self.context.text_codes)})

    @cached_property
    def plain(self) -> tuple[pl.Series, pl.Series] | None:
        """The quick way, where every cell is missing or a number as programs write it: the numbers, and the rest."""
        head = self.values.head(20)
        floats = head.cast(pl.Float64, strict=False).count()
        if floats < head.count() / 2:
            return None
        is_whole = head.cast(pl.Int64, strict=False).count() == floats
        for dtype in (pl.Int64, pl.Float64) if is_whole else (pl.Float64,):
            numbers, rest = self.values.cast(dtype, strict=False), head.clear()
            if numbers.null_count() > self.values.null_count():
                rest = self.values.filter(numbers.is_null() & self.values.is_not_null())
                if not self._all_mean_missing(rest.head(100)) or not self._all_mean_missing(rest := rest.unique()):
                    continue
            return _text.without_nan(numbers), rest
        return None

    def _all_mean_missing(self, cells: pl.Series) -> bool:
        return not _text.without_missing(cells, self.context.text_codes).count()

    def spread(self, read: pl.Series, expected: str, otherwise: str) -> pl.Series:
        """From a value for each distinct cell to one for each row. A null is a cell that is not what was `expected`."""
        if not read.has_nulls():
            return self.by_row(read)
        rows = self.by_row(read.is_null()).arg_true()
        value = self.distinct.filter(read.is_null())[0]
        count = f" ({len(rows):,} such rows)" if len(rows) > 1 else ""
        raise OgiveError(
            f"{self.title} is not {expected}: {self.context.source.where(rows[0])} holds {shown(value)}{count}. "
            f"If that means missing, add data.na_values={listed(value)}; {otherwise}."
        )

    def by_row(self, read: pl.Series) -> pl.Series:
        if len(read) == len(self.values):
            return read
        written = self.spellings.drop_nulls()["written"]
        return self.values.replace_strict(written, read, default=None, return_dtype=read.dtype)

    def located(self, cell: str) -> str:
        """A cell and its first row, for a message."""
        return f"{shown(cell)} ({self.context.source.where((_text.stripped(self.values) == cell).arg_true()[0])})"


def listed(text: str) -> str:
    """A list of one item, as the command line takes it."""
    return json.dumps([text[:60]], ensure_ascii=False)
