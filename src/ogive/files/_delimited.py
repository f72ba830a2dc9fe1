"""CSV and its relatives. Polars splits regular text; Python's more forgiving parser takes the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.files import _limits
from ogive.files._layout import TOP_ROWS, Layout, Row, cell_kind, find_layout, is_counter, to_raw_table
from ogive.files._options import ReadOptions
from ogive.files._raw import RawTable, shown
from ogive.system import console

_SEPARATORS = "\t;|,"  # a tie goes to the earlier, since commas are also found inside numbers
_NO_SEPARATOR = "\x1f"
_BLOCK_BYTES = 2**25
_BLOCK_CELLS = 2**20
_SAMPLE_BYTES = 2**18
_QUOTE = ord('"')


def read_delimited(name: str, content: bytes, options: ReadOptions) -> RawTable:
    """Read UTF-8 text whose lines end in a line feed, keeping every cell as text."""
    separator = options.separator
    if hint := re.match(rb'(?i)"?sep=([\t -~])"?[,;\t]*(?=\n)', content):
        separator, content = separator or hint[1].decode(), content[hint.end() :]
    with _long_fields(name):
        lines = _top_lines(name, content, options.header_row or 0)
        separator = separator or _find_separator(name, lines, options)
        rows, ends = _split_sample(lines, separator)
        layout = find_layout(name, rows, options)
        offset = sum(len(line.encode()) for line in lines[: ends[layout.start - 1]]) if layout.start else 0
        header = list(rows[layout.start if layout.header is None else layout.header])
        width = max(len(header), _usual_width(rows[layout.start :]))
        _limits.check_cells(name, content.count(b"\n"), width, len(content))
        body = _Splitter(name, separator, width, layout).split(content, offset)
    if width > len(header) and layout.header is not None:
        if width == len(header) + 1 and is_counter(body.to_series(0)) and body.to_series(width - 1).count():
            rows[layout.header] = ["", *header]  # R leaves its row names out of the header
        else:
            _refuse_unnamed_fields(name, body, len(header), layout)
    source = to_raw_table(name, rows, layout, body, separator)
    _warn_of_short_rows(source, content, offset, separator, width)
    return source


@contextmanager
def _long_fields(name: str) -> Iterator[None]:
    before = csv.field_size_limit(_limits.MOST_FIELD_BYTES)
    try:
        yield
    except csv.Error as error:
        raise _limits.field_too_long(name) from error
    finally:
        csv.field_size_limit(before)


def _top_lines(name: str, content: bytes, header_row: int) -> list[str]:
    """Enough lines to find the header in: fewer where they are long."""
    lines, size = [], 0
    for line in islice(io.BytesIO(content), min(header_row, len(content)) + TOP_ROWS):
        if len(line) > 2 * _limits.MOST_FIELD_BYTES:
            raise _limits.field_too_long(name)
        if len(line) > _limits.MOST_COLUMNS and b'"' not in line:
            _limits.check_columns(name, max(line.count(mark.encode()) for mark in _SEPARATORS) + 1)
        lines.append(line.decode())
        size += min(len(line), _SAMPLE_BYTES // 12)
        if size > _SAMPLE_BYTES and len(lines) > header_row + 10:
            break
    return lines


def _split_sample(lines: Sequence[str], separator: str) -> tuple[list[Row], list[int]]:
    """The rows, and how many lines have been used at the end of each."""
    reader = csv.reader(_trimmed(lines, separator), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    ends = []
    for row in reader:
        rows.append([cell.strip() for cell in row])
        ends.append(reader.line_num)
    return rows, ends


def _trimmed(lines: Sequence[str] | io.StringIO, separator: str) -> Iterator[str]:
    """Where spaces separate, tabs do too, and neither counts at the ends of a line."""
    if separator != " ":
        return iter(lines)
    return (re.sub(r"^#\s+", "#", line.replace("\t", " ").strip()) + "\n" for line in lines)


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _find_separator(name: str, lines: Sequence[str], options: ReadOptions) -> str:
    """The separator under which most rows fit below a header."""
    text = "".join(lines)
    splits = {mark: _split_sample(lines, mark)[0] for mark in _SEPARATORS if mark in text}
    scores = {mark: _fit(name, rows, options) for mark, rows in splits.items()}
    best = max(scores, key=scores.__getitem__, default=None)
    filled = [line.strip() for line in lines if line.strip()]
    commas_are_decimal = (
        len(filled) > 1 and "," not in filled[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in filled[1:])
    )
    if best is not None and scores[best] > 0 and not commas_are_decimal:
        return best
    spaced = [row for row in _split_sample(lines, " ")[0] if any(row)]
    body = spaced[len(spaced) // 2 :]
    width = _usual_width(body)
    is_regular = width > 1 and all(len(row) == width and "number" in map(cell_kind, row) for row in body)
    if is_regular and any(len(row) in (width, width - 1) and len(row) > 1 for row in spaced[: len(spaced) // 2]):
        return " "
    return next((mark for mark, rows in splits.items() if len(next(filter(any, rows), [])) > 1), _NO_SEPARATOR)


def _fit(name: str, rows: Sequence[Row], options: ReadOptions) -> float:
    filled = [row for row in rows if any(row)]
    if _usual_width(filled[len(filled) // 2 :]) < 2:
        return 0
    try:
        layout = find_layout(name, rows, options)
    except OgiveError:
        return 0
    table = [row for row in rows[layout.start if layout.header is None else layout.header :] if any(row)]
    width = len(table[0])
    fitting = sum(len(row) > 1 and not any(row[width:]) for row in table)
    return max(0.1, 2 * fitting - len(table) + 0.5 * bool(layout.typed) * (layout.header is not None))


class _Splitter:
    """Splits the rows below the header into `width` columns of text, one row of the result for each of the file."""

    def __init__(self, name: str, separator: str, width: int, layout: Layout) -> None:
        self.name, self.separator, self.width = name, separator, width
        self.schema = dict.fromkeys(map(str, range(width)), pl.String)
        self.rows_done = layout.start

    def split(self, content: bytes, start: int) -> pl.DataFrame:
        parts = []
        with console.progress(f"Reading {self.name}", len(content) // _BLOCK_BYTES) as advance:
            while start < len(content):
                end = _block_end(content, start)
                block = content[start:end]
                part = self._split_regular(block)
                if part is None:
                    end = end if b'"' not in block or self._quotes_are_regular(block) else len(content)
                    part = self._split_irregular(content[start:end].decode())
                elif len(block) > _limits.MOST_FIELD_BYTES and _has_long_field(block, part):
                    raise _limits.field_too_long(self.name)
                parts.append(part)
                self.rows_done += part.height
                start = end
                advance(start // _BLOCK_BYTES)
        return pl.concat(parts, rechunk=False) if parts else pl.DataFrame(schema=self.schema)

    def _split_regular(self, block: bytes) -> pl.DataFrame | None:
        if self.separator == " " or (b'"' in block and not self._quotes_are_regular(block)):
            return None
        # Under a header of our own, Polars neither skips empty first lines nor takes the width from a short one.
        header = self.separator.join(f'"{name}"' for name in self.schema).encode() + b"\n"
        try:
            return pl.read_csv(header + block, separator=self.separator, infer_schema=False)
        except pl.exceptions.PolarsError:
            return None

    def _quotes_are_regular(self, block: bytes) -> bool:
        """Whether quotes only enclose whole fields. Polars can merge rows without a word where they do not."""
        codes = np.frombuffer(b"\n" + block + b"\n", dtype=np.uint8)
        quotes = np.flatnonzero(codes == _QUOTE)
        is_edge = np.zeros(256, dtype=bool)
        is_edge[[ord(self.separator), ord("\n"), _QUOTE]] = True
        opens, closes = quotes[0::2], quotes[1::2]
        return len(opens) == len(closes) and bool(is_edge[codes[opens - 1]].all() and is_edge[codes[closes + 1]].all())

    def _split_irregular(self, text: str) -> pl.DataFrame:
        rows, parts = self._irregular_rows(text), []
        while batch := list(islice(rows, 1 + _BLOCK_CELLS // self.width)):
            parts.append(pl.DataFrame(dict(zip(self.schema, zip(*batch, strict=True), strict=True)), self.schema))
        return pl.concat(parts) if parts else pl.DataFrame(schema=self.schema)

    def _irregular_rows(self, text: str) -> Iterator[list[str | None]]:
        lines = list(_trimmed(io.StringIO(text if text.endswith("\n") else text + "\n"), self.separator))
        escape = "\\" if re.search(r'\\"[^\s,;|"]', text) else None
        dialect = {"delimiter": self.separator, "skipinitialspace": True, "escapechar": escape}
        reader = csv.reader(lines, **dialect)  # type: ignore[arg-type]
        used = 0
        for number, row in enumerate(reader, self.rows_done + 1):
            if reader.line_num > used + 1 or (row and row[-1].endswith("\n")):
                try:
                    next(csv.reader(lines[used : reader.line_num], strict=True, **dialect))  # type: ignore[arg-type]
                except csv.Error:
                    raise OgiveError(
                        f"row {number:,} of {self.name} opens a quote that is not closed: {shown(lines[used].strip())}."
                        ' Close it, and write a quote inside a quoted field as "".'
                    ) from None
            used = reader.line_num
            if len(row) > self.width and "".join(row[self.width :]).strip():
                if row[0].startswith("#"):
                    row = []
                elif any(line.strip() for line in lines[used : used + 10]) or "number" in map(cell_kind, row):
                    raise _too_many_fields(self.name, number, len(row), self.width)
                else:  # prose at the very end, with separators of its own
                    row = [" ".join(row)]
            yield [cell or None for cell in row[: self.width]] + [None] * (self.width - len(row))


def _block_end(content: bytes, start: int) -> int:
    """A line end about a block on, outside quotes if there is one within a field's length."""
    end = first = content.find(b"\n", start + _BLOCK_BYTES) + 1 or len(content)
    quotes = content.count(b'"', start, end) if content.find(b'"', start, end) >= 0 else 0
    while quotes % 2 and end < min(len(content), first + _limits.MOST_FIELD_BYTES):
        following = content.find(b"\n", end) + 1 or len(content)
        quotes += content.count(b'"', end, following)
        end = following
    return end


def _has_long_field(block: bytes, part: pl.DataFrame) -> bool:
    if len(block) - part.height * part.width < _limits.MOST_FIELD_BYTES:
        return False
    return max(length or 0 for length in part.select(pl.all().str.len_bytes().max()).row(0)) > _limits.MOST_FIELD_BYTES


def _too_many_fields(name: str, row: int, found: int, width: int) -> OgiveError:
    return OgiveError(
        f"row {row:,} of {name} has {found:,} fields, but the header has {width:,}. Put quotes around values that "
        "hold the separator, or set data.separator or data.header_row if either was misjudged."
    )


def _refuse_unnamed_fields(name: str, body: pl.DataFrame, named: int, layout: Layout) -> None:
    for column in body.get_columns()[named:]:
        rows = (column.str.strip_chars() != "").arg_true()
        if len(rows):
            raise _too_many_fields(name, layout.start + rows[0] + 1, body.width, named)


def _warn_of_short_rows(source: RawTable, content: bytes, offset: int, separator: str, width: int) -> None:
    """Some programs leave out empty last fields, but a lost field looks the same, so the user is told."""
    if len(source.columns) < 2 or not 0 < source.fetch(len(source.columns) - 1).null_count() < source.height:
        return
    if separator == " ":
        raise OgiveError(
            f"{source.where(source.fetch(len(source.columns) - 1).is_null().arg_true()[0])} of {source.name} has too "
            "few fields. Where spaces separate them, write NA for a missing value."
        )
    if content.count(separator.encode(), offset) < source.height * (min(width, len(source.columns)) - 1):
        console.warn(f"some rows of {source.name} have fewer fields than its header; their last columns are missing.")
