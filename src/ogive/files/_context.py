"""What the columns of one source share: the options, a model's habits, and what the other columns show."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property

import polars as pl

from ogive.files import _numbers, _text, _times
from ogive.files._options import ReadOptions
from ogive.files._raw import RawTable, loose_name

_SAMPLE = 500
_NEIGHBOURS = 100


class Context:
    """A column's habit is "number MARK UNIT", "time ORDER", "time FORMAT" or "text NA"."""

    def __init__(self, source: RawTable, options: ReadOptions, habits: Mapping[str, str]) -> None:
        self.source, self.options = source, options
        self.old_habits = {loose_name(name): str(habit) for name, habit in habits.items()}
        self.habits: dict[str, str] = {}
        self.codes_warned_of: set[float] = set()
        self.text_codes = {str(code).strip() for code in options.na_values}
        self.number_codes: list[float] = []
        for code in list(self.text_codes):
            with suppress(ValueError):
                self.number_codes.append(float(code.replace(",", ".")))
                self.text_codes.add(code.removesuffix(".0"))

    def over(self, source: RawTable) -> "Context":
        """For other rows or columns of the same file. What either learns of its habits, both know."""
        twin = copy.copy(self)
        twin.source = source
        return twin

    @cached_property
    def file_mark(self) -> str | None:
        """The decimal mark that the columns show, if they agree."""
        samples = self._samples
        if self.source.separator is None:  # a sheet's real numbers come with a point, whatever its author types
            samples = [cells for cells in samples if cells.str.contains(",", literal=True).any()]
        readings = [(_numbers.read_numbers(cells), len(cells)) for cells in samples]
        return _agreed(numbers.evident_mark() for numbers, count in readings if numbers.count() == count)

    @cached_property
    def file_order(self) -> str | None:
        """The order of day and month that the columns show, if they agree."""
        dated = [cells for cells in self._samples if cells.str.contains("[-/].*[-/]").any()]
        return _agreed(_agreed(_times.read_times(cells)) for cells in dated)

    @cached_property
    def _samples(self) -> list[pl.Series]:
        if not self.source.untyped:
            return []
        columns = (self.source.fetch(place) for place in range(min(len(self.source.columns), _NEIGHBOURS)))
        return [
            _text.without_missing(sample(column), self.text_codes).drop_nulls()
            for column in columns
            if column.dtype == pl.String
        ]


def sample(cells: pl.Series) -> pl.Series:
    """Cells that are not null, from all along a column."""
    present = cells.drop_nulls()
    return present.gather_every(1 + len(present) // _SAMPLE) if len(present) > _SAMPLE else present


def _agreed(found: Iterable[str | None]) -> str | None:
    choices = {choice for choice in found if choice}
    return choices.pop() if len(choices) == 1 else None
