"""One reader behind every command."""

from pathlib import Path
from typing import Any

import polars as pl

from ogive.files._options import ReadOptions
from ogive.files._table import Table


def read(source: Any, options: ReadOptions = ReadOptions(), habits: dict[str, str] | None = None) -> Table:  # noqa: B008
    if isinstance(source, Table):
        return source
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        if path.suffix == ".parquet":
            return Table(path.name, pl.read_parquet(path, glob=False))
        return Table(path.name, pl.read_csv(path, glob=False, try_parse_dates=True, infer_schema_length=None))
    return Table("the frame", source if isinstance(source, pl.DataFrame) else pl.from_pandas(source))
