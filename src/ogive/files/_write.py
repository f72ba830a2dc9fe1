"""Frames to files: CSV, TSV, Parquet and xlsx."""

import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from queue import Full, Queue
from typing import Any

import polars as pl

from ogive.core import OgiveError
from ogive.files._text import as_text
from ogive.system import places
from ogive.system.atomic import replacing

_GROUP_CELLS = 2**24  # of a Parquet row group. Until the end, the writer holds some 3 KB for each column of each
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_SEPARATORS, ".parquet", ".xlsx")
_FORMULA = r"^(?:\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r])"
_HARMLESS = r"^\s*(?:[-+][$€£]?[0-9.,][0-9.,' \xa0\u202f]*(?:[eE][-+]?[0-9]+)?[%€]?|-+)\s*$"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS, _CELL_DIGITS = 1_048_575, 16_384, 32_767, 15


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write` would, before the work is done."""
    file = places.named(path)
    if os.path.isdir(file):  # noqa: PTH112 (the Path method raises for a name that is too long)
        raise OgiveError(f"{file} is a folder. Name a file, such as {file / 'predictions.csv'}.")
    if file.suffix.lower() not in _SUFFIXES:
        raise OgiveError(f"cannot tell which format to write {file} in. End its name with {', '.join(_SUFFIXES)}.")
    folder = next(parent for parent in file.absolute().parents if os.path.exists(parent))  # noqa: PTH110
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OgiveError(f"cannot write {file}: {folder} is not a folder that you may write in.")


def write(frame: pl.DataFrame, path: str | os.PathLike[str], escape: bool = True) -> None:
    """Write the whole file or nothing. With `escape`, CSV text that a spreadsheet would run gets an apostrophe."""
    write_pieces([frame], path, escape)


def write_pieces(pieces: Iterable[pl.DataFrame], path: str | os.PathLike[str], escape: bool = True) -> int:
    """As `write`, for one or more frames of the same types. Only a sheet holds them all at once. Returns the rows."""
    check_writable(path)
    file, rows = places.named(path), 0

    def counting() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for piece in pieces:
            rows += piece.height
            yield piece

    suffix, counted = file.suffix.lower(), counting()
    with replacing(file) as scratch, scratch.open("wb") as stream:
        try:
            if suffix == ".parquet":
                _write_parquet(counted, stream)
            elif suffix == ".xlsx":
                _write_workbook(counted, stream)
            else:
                for place, piece in enumerate(counted):
                    _write_text(None if place else piece.columns, _flat(piece), stream, _SEPARATORS[suffix], escape)
        except pl.exceptions.PolarsError as error:  # which is how Polars can report a full disk
            raise OSError(str(error).splitlines()[0]) from error
    return rows


def _write_parquet(pieces: Iterator[pl.DataFrame], stream: Any) -> None:
    """Polars cannot append, but can drain a source. It does so on another thread, so that this one hears signals."""
    waiting: Queue[pl.DataFrame | None] = Queue(1)
    early = list(islice(pieces, 2))
    if len(early) == 1:
        early[0].write_parquet(stream)
        return

    def arriving(*_: object) -> Iterator[pl.DataFrame]:
        while (piece := waiting.get()) is not None:
            yield piece

    from polars.io.plugins import register_io_source  # Polars calls it unstable, so nothing else must depend on it

    source = register_io_source(arriving, schema=early[0].schema)
    with ThreadPoolExecutor(1) as other:
        writing = other.submit(source.sink_parquet, stream, row_group_size=max(1, _GROUP_CELLS // early[0].width))

        def hand_over(piece: pl.DataFrame | None) -> None:
            while not writing.done():
                with suppress(Full):
                    return waiting.put(piece, timeout=0.1)
            with suppress(Full):  # the source may still be listening
                waiting.put_nowait(None)
            writing.result()

        try:
            while early:
                hand_over(early.pop(0))
            for piece in pieces:
                hand_over(piece)
        finally:
            hand_over(None)
        writing.result()


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Text in place of the types that a cell cannot hold.

    Polars takes a name such as `^a$` for a pattern, so the columns are named by position.
    """
    plain, columns = (pl.Boolean, pl.Date, pl.Datetime, pl.String), (c.alias(str(at)) for at, c in enumerate(frame))
    return pl.DataFrame([c if c.dtype.is_numeric() or c.dtype in plain else as_text(c) for c in columns])


def _write_text(names: list[str] | None, frame: pl.DataFrame, stream: Any, separator: str, escape: bool) -> None:
    columns = [as_text(column) if column.dtype == pl.Datetime else column for column in frame]
    if escape:
        columns = [_escaped(column) if column.dtype == pl.String else column for column in columns]
    if names is not None:
        names = _escaped(pl.Series(names, dtype=pl.String)).to_list() if escape else names
        pl.DataFrame([names], orient="row").write_csv(stream, separator=separator, include_header=False)
    pl.DataFrame(columns).write_csv(stream, separator=separator, include_header=False)


def _escaped(cells: pl.Series) -> pl.Series:
    runs = (cells.str.contains(_FORMULA) & ~cells.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + cells).zip_with(runs, cells).alias(cells.name) if runs.any() else cells


def _write_workbook(pieces: Iterator[pl.DataFrame], stream: Any) -> None:
    """Polars' `write_excel` writes no rows if two names differ only in case, and holds every cell in memory."""
    import xlsxwriter

    held, height = [], 0
    for piece in pieces:
        if (height := height + piece.height) > _SHEET_ROWS or piece.width > _SHEET_COLUMNS:
            raise OgiveError(
                f"a sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns, but there are "
                f"{height + sum(rest.height for rest in pieces):,} and {piece.width:,}. Write .csv or .parquet."
            )
        held.append(piece)
    names, frame = held[0].columns, pl.DataFrame([_for_sheet(column) for column in _flat(pl.concat(held))])
    try:
        with xlsxwriter.Workbook(stream, {"constant_memory": True}) as book:
            sheet = book.add_worksheet()
            sheet.add_write_handler(str, _write_string)
            sheet.add_write_handler(float, _write_float)
            sheet.freeze_panes(1, 0)
            for place, dtype in enumerate(frame.dtypes):
                width, form = (20, "yyyy-mm-dd hh:mm:ss") if dtype == pl.Datetime else (12, "yyyy-mm-dd")
                style = book.add_format({"num_format": form}) if dtype.is_temporal() else None
                sheet.set_column(place, place, width, style)
            for number, row in enumerate(chain([names], frame.iter_rows())):
                sheet.write_row(number, 0, row)
    except xlsxwriter.exceptions.XlsxFileError as error:
        raise OSError(str(error)) from error


def _for_sheet(column: pl.Series) -> pl.Series:
    """Text in place of what a sheet would change: long ids, zones, and dates before its calendar."""
    dtype = column.dtype
    if dtype == pl.String and (column.str.len_chars() > _CELL_LETTERS).any():
        raise OgiveError(f"a cell of a sheet holds {_CELL_LETTERS:,} characters at most. Write .csv or .parquet.")
    is_long = dtype.is_integer() and (column.cast(pl.Float64).abs() >= 10**_CELL_DIGITS).any()
    is_early = dtype.is_temporal() and (~column.dt.year().is_between(1901, 9999)).any()
    if is_long or is_early or getattr(dtype, "time_zone", None):
        return as_text(column)
    return column.cast(pl.String).cast(pl.Float64) if dtype == pl.Float32 or dtype.is_decimal() else column


def _write_string(sheet: Any, row: int, place: int, text: str, _style: None = None) -> int:
    """Text is never taken for a formula or a link."""
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy this into the file as XML
        return sheet.write_rich_string(row, place, text[0], text[1], text[2:])
    return sheet.write_string(row, place, text)


def _write_float(sheet: Any, row: int, place: int, value: float, _style: None = None) -> int | None:
    """Infinities become text, and NaN an empty cell. None leaves the number to XlsxWriter."""
    return None if math.isfinite(value) else sheet.write(row, place, str(value) if math.isinf(value) else None)
