"""A table whose columns are typed on demand."""

import numpy as np
import polars as pl

from ogive._errors import OgiveError, suggestion
from ogive.files._options import Kind


class Table:
    def __init__(self, name: str, frame: pl.DataFrame, rows: np.ndarray | None = None) -> None:
        self.name, self._frame, self._rows = name, frame, rows
        self.columns = frame.columns
        self.height = frame.height if rows is None else len(rows)

    def find(self, name: str) -> str | None:
        return name if name in self.columns else None

    def require(self, name: str, key: str) -> str:
        if name not in self.columns:
            raise OgiveError(f'{self.name} has no column "{name}" ({key}). {suggestion(name, self.columns)}')
        return name

    def column(self, name: str, kind: Kind | None = None) -> pl.Series:
        values = self._frame[name]
        if values.dtype.is_float():
            values = values.fill_nan(None)
        if kind == "text" or values.dtype in (pl.Categorical, pl.Enum):
            values = values.cast(pl.String)
        elif values.dtype == pl.Boolean:
            values = values.cast(pl.Int8)
        return values if self._rows is None else values.gather(self._rows)

    def where(self, row: int) -> str:
        return f"row {(row if self._rows is None else self._rows[row]) + 1:,}"

    def take(self, rows: np.ndarray) -> "Table":
        return Table(self.name, self._frame, rows if self._rows is None else self._rows[rows])

    def original(self) -> pl.DataFrame:
        return self._frame if self._rows is None else self._frame[self._rows]

    def habits(self) -> dict[str, str]:
        return {}
