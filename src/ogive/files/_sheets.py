"""Workbooks. Cells are taken as text, so that a sheet is laid out and typed as its CSV export would be."""

import io
import re
import zipfile
from typing import Any

import polars as pl

from ogive.core import OgiveError, listing, suggestion
from ogive.files import _limits
from ogive.files._bytes import ZIP
from ogive.files._layout import TOP_ROWS, find_layout, to_raw_table
from ogive.files._options import ReadOptions
from ogive.files._raw import RawTable, loose_name, reading, shown
from ogive.system import console

OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_TOP_CELLS = 100_000


def read_workbook(name: str, content: bytes, options: ReadOptions) -> RawTable:
    import fastexcel

    with reading(name, "a workbook"):
        if content.startswith(ZIP):
            _check_archive(name, content)
        book = fastexcel.read_excel(content)
        sheet = _choose_sheet(name, book, options.sheet)
        grid = _grid(book, sheet)
    count = min(options.header_row or 0, grid.height) + min(TOP_ROWS, max(12, _TOP_CELLS // max(1, grid.width)))
    rows = [[(cell or "").strip() for cell in row] for row in grid.head(count).iter_rows()]
    layout = find_layout(name, rows, options)
    if layout.header is not None:
        rows[layout.header] = [cell.removesuffix(" 00:00:00") for cell in rows[layout.header]]
    body = pl.DataFrame([_as_displayed(column) for column in grid.slice(layout.start)])
    return to_raw_table(name, rows, layout, body, None)


def _check_archive(name: str, content: bytes) -> None:
    """The parser holds a sheet as a full grid, so one far-off cell would cost gigabytes."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    _limits.check_size(name, sum(member.file_size for member in archive.infolist()), len(content))
    for member in archive.infolist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
            xml = archive.read(member)
            corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', xml[:4096])
            if corner and _column_number(corner[1]) * int(corner[2]) <= _limits.ANY_SPARSITY_CELLS:
                continue
            rows = columns = 0
            for cell in re.finditer(rb'<c r="([A-Z]+)(\d+)"[^<>]*(?<!/)>', xml):
                rows, columns = max(rows, int(cell[2])), max(columns, _column_number(cell[1]))
            _limits.check_cells(name, rows, columns, len(xml))


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:4])))


def _choose_sheet(name: str, book: Any, wanted: str | None) -> str:
    sheets: list[str] = book.sheet_names
    if wanted is not None:
        matches = [sheet for sheet in sheets if loose_name(sheet) == loose_name(wanted)]
        if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(sheets):
            return sheets[int(wanted) - 1]
        if not matches:
            raise OgiveError(f"{name} has no sheet {shown(wanted)} (data.sheet). {suggestion(wanted, sheets)}")
        return matches[0]
    if len(sheets) == 1:
        return sheets[0]
    sizes = {}
    for sheet in sheets:
        loaded = book.load_sheet(sheet, header_row=None, dtypes="string")
        if loaded.visible == "visible" and loaded.height:
            sizes[sheet] = loaded.height * loaded.width
    if not sizes:
        raise OgiveError(f"{name} has no visible sheet with data. Choose one with data.sheet: {listing(sheets)}.")
    largest = max(sizes, key=sizes.__getitem__)
    if len(sizes) > 1:
        console.warn(
            f"{name} has several sheets, and the largest, {shown(largest)}, is read. "
            f"Choose with data.sheet: {listing(sizes)}."
        )
    return largest


def _grid(book: Any, sheet: str) -> pl.DataFrame:
    """Every cell as text, from row 1. The parser rounds numbers that it turns into text, so those are read again."""
    texts, numbers = (
        pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype))
        for dtype in ("string", "float")
    )
    columns = []
    for text, exact in zip(texts, numbers, strict=True):
        is_rounded = (text.cast(pl.Float64, strict=False) != exact).fill_null(False)
        columns.append(exact.cast(pl.String).zip_with(is_rounded, text) if is_rounded.any() else text)
    return pl.DataFrame(columns)


def _as_displayed(cells: pl.Series) -> pl.Series:
    """A workbook stores dates with a time, and times of day with a date."""
    stamps = cells.filter(cells.str.contains(r"^\d{4}-\d\d-\d\d \d\d:"))
    if stamps.is_empty():
        return cells
    if stamps.str.starts_with("1899-12-3").all():
        return cells.str.replace(r"^1899-12-3\d ", "")
    return cells.str.strip_suffix(" 00:00:00") if stamps.str.ends_with(" 00:00:00").all() else cells
