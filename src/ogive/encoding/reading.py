"""Remembers how the training file was read, so that later files are read the same way."""

from dataclasses import dataclass, field
from typing import Any

from ogive import files
from ogive.encoding.options import DataOptions


@dataclass(frozen=True)
class Reading:
    """What a value means carries over to later files. A file's layout (separator, sheet) is found anew."""

    na_values: list[str | float]
    habits: dict[str, str]
    hours: dict[str, str] = field(default_factory=dict)  # a column of dates: the column that holds their hours

    @classmethod
    def of(cls, table: files.Table, options: DataOptions) -> "Reading":
        """Note how a training table was read. Call it once its columns have been, since they show its habits."""
        hours = {str(options.time): options.hour} if options.hour else {}
        return cls(list(options.na_values), table.habits(), hours)

    def read(self, source: Any, **options: Any) -> files.Table:
        missing = [*self.na_values, *options.pop("na_values", ())]
        table = files.read(source, files.ReadOptions(na_values=missing, **options), self.habits)
        for dates, hours in self.hours.items():
            table.add_hours(dates, hours)
        return table
