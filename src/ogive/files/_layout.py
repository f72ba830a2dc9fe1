"""Finding the table in a grid of text, among titles, units, notes, totals and empty rows and columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.files._options import ReadOptions
from ogive.files._raw import RawTable, column_names, shown
from ogive.files._text import MISSING
from ogive.system import console

Row = Sequence[str]  # stripped cells; an empty cell is ""

TOP_ROWS = 1000  # the header is looked for in these
_MOST_PREAMBLE = 60
_MOST_FOOTER = 40
_NUMBER = re.compile(r"[-+\u2212($€£]{0,2}(\d[\d,' \xa0\u202f]*\.?\d*|\d[\d.]*,\d+|[.,]\d+)([eE][-+]?\d+)?[)%]?")
_TIME = re.compile(r"\d{1,4}[-/.:]\d{1,2}([-/.:]\d{1,4})?([T ][\d:.+\-Z APM]*)?|\d{1,2}[- ][A-Za-z]{3}[- ]\d{2,4}.*")
_MISSING = re.compile(MISSING)
_UNIT = re.compile(r"[(\[].*[)\]]|[%€$£]|°.?|[kcm]?m[²³23]?|[km]?g|[kM]?Wh?|\w+/[a-z]\w?|EUR|USD|GBP")
_DASHES = re.compile(r"[-\u2013\u2014]+")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|insgesamt|totaal|totale|合计|合計|итого):?")
_AXIS = re.compile(r"(?i)time|time_period|date|datetime|year|period")
_NOTE = re.compile(r"(?i)#\s|```|\*|©|(source|notes?|quelle)\s*:|\(\d+ rows?\b|end of ")


@lru_cache(maxsize=4096)
def _short_cell_kind(cell: str) -> str:
    if _MISSING.fullmatch(cell):
        return ""
    return "number" if _NUMBER.fullmatch(cell) else "time" if _TIME.fullmatch(cell) else "word"


def cell_kind(cell: str) -> str:
    """A rough "number", "time" or "word"; empty for a missing value."""
    return _short_cell_kind(cell) if len(cell) < 50 else "word"


@dataclass(frozen=True)
class Layout:
    header: int | None  # index of the row of names
    start: int  # index of the first row of data
    typed: dict[int, str] = field(default_factory=dict)  # the columns of numbers and of times
    doubt: str = ""  # what the user should know of the choice
    label: str = ""  # the first column's name, where it has a row to itself below the header


def find_layout(name: str, rows: Sequence[Row], options: ReadOptions) -> Layout:
    """Find the header and the first row of data among the top rows."""
    header_row = options.header_row
    if codes := {code for code in options.na_values if isinstance(code, str) and code}:
        rows = [["NA" if cell in codes else cell for cell in row] for row in rows]
    if header_row and (header_row > len(rows) or not any(rows[header_row - 1])):
        raise OgiveError(f"data.header_row={header_row}, but that row of {name} is empty or past its end.")
    filled = [index for index in range(max(0, (header_row or 0) - 1), len(rows)) if any(rows[index])]
    if not filled:
        raise OgiveError(f"{name} is empty.")
    used, typed = _body_columns([rows[index] for index in filled])
    if header_row == 0:
        return Layout(None, filled[0], typed)
    header, doubt = filled[0], ""
    if header_row is None:
        header, doubt = _find_header(rows, filled, used, typed)
        if _is_data(rows[header], typed):
            doubt = f'has no header, so its columns are named "0", "1"... If it has, add data.header_row={header + 1}.'
            return Layout(None, header, typed, doubt)
        if _are_loose_numbers(rows[header]):
            doubt = (
                f"has only numbers in row {header + 1}, which is taken as the header. If not, add data.header_row=0."
            )
    start = header + 1
    while start < min(header + 4, filled[-1]) and _is_subheader(rows[start], typed, rows[header + 4 : header + 100]):
        start += 1
    label = rows[start][0] if start < filled[-1] and _is_label(rows[start], rows[header], typed) else ""
    if start > header + 1:
        doubt = (
            f"has {start - header} header rows. The names are those of row {header + 1}, and the data starts on row "
            f"{start + 1}. To take the names from another row, set data.header_row."
        )
    return Layout(header, start + bool(label), typed, doubt, label)


def _body_columns(rows: Sequence[Row]) -> tuple[set[int], dict[int, str]]:
    """The columns in use, and those that hold numbers or times, judged by the later rows."""
    body = rows[len(rows) // 2 :]
    body = body[:: 1 + len(body) // 50]
    width = Counter(len(row) for row in body).most_common(1)[0][0]
    used, typed = set(), {}
    for place in range(width):
        cells = [row[place] for row in body if place < len(row) and row[place]]
        if cells:
            used.add(place)
        kinds = Counter(kind for cell in cells if (kind := cell_kind(cell)))
        if kinds and kinds["word"] <= kinds.total() / 2:
            typed[place] = "number" if kinds["number"] >= kinds["time"] else "time"
    return used, typed


def _find_header(rows: Sequence[Row], filled: list[int], used: set[int], typed: dict[int, str]) -> tuple[int, str]:
    """The first row that spans the table, unless a row of words below it has a better claim."""

    def names(index: int) -> set[str]:
        return {cell for place, cell in enumerate(rows[index]) if cell and place in used}

    def spans(index: int) -> bool:
        row = rows[index]
        named = {place for place in used if place < len(row) and row[place]}
        only_index_unnamed = bool(named) and used - named == {0}
        return len(named) > len(used) / 2 or only_index_unnamed or (bool(named) and _all_words(row, typed, 2))

    spanning = (index for index in filled if spans(index))
    header = first = next(spanning, filled[0])
    fullest, previous = len(names(header)), header
    for index in spanning:
        if index > first + _MOST_PREAMBLE or index == filled[-1]:
            break
        if rows[index] != rows[header] and _all_words(rows[index], typed, 1) and not _is_units(rows[index], typed):
            is_remark = index == previous + 1 and bool(re.search(r"^#.|:( |$)", rows[previous][0]))
            stands_apart = not any(rows[index - 1]) and len(names(index)) >= len(used) - 1
            is_sole_name = len(used) == 1 and index == header + 1 and " " in rows[header][0]
            if is_remark or stands_apart or is_sole_name or len(names(index)) > fullest:
                header = index
        fullest, previous = max(fullest, len(names(index))), index
    if sum(len(names(index)) >= min(3, len(used)) and spans(index) for index in range(first, header)) < 2:
        return header, ""
    return header, f"seems to hold another table above row {header + 1}. To read that, add data.header_row={first + 1}."


def _kinds(row: Row, typed: dict[int, str]) -> list[str]:
    """What a row holds in the columns of numbers and times, missing values aside."""
    return [kind for place in typed if place < len(row) and (kind := cell_kind(row[place]))]


def _all_words(row: Row, typed: dict[int, str], least: int) -> bool:
    kinds = _kinds(row, typed)
    return len(kinds) >= max(least, len(typed) / 2) and set(kinds) == {"word"}


def _is_units(row: Row, typed: dict[int, str]) -> bool:
    cells = [cell for cell in row if cell_kind(cell)]
    return set(_kinds(row, typed)) == {"word"} and 2 * sum(bool(_UNIT.fullmatch(c[:50])) for c in cells) > len(cells)


def _is_subheader(row: Row, typed: dict[int, str], later: Sequence[Row]) -> bool:
    """Units, a rule of dashes, or the names in another language. Words count only above a column that has none."""
    kinds = _kinds(row, typed)
    worded = [place for place in typed if place < len(row) and cell_kind(row[place]) == "word"]
    words = sum(not any(cell_kind("".join(other[place : place + 1])) == "word" for other in later) for place in worded)
    is_rule = any(row) and all(re.fullmatch(r":?[-=]{3,}:?|", cell) for cell in row)
    rest = [(place, cell) for place, cell in enumerate(row) if cell and not _DASHES.fullmatch(cell)]
    is_dashed = (
        any(map(_DASHES.fullmatch, row))
        and all(  # a dash stands for "no unit"
            (place in worded or _UNIT.fullmatch(cell[:50])) and not any(cell in other for other in later)
            for place, cell in rest
        )
    )
    is_worded = words >= max(2, len(typed) / 2) and words >= 0.8 * len(kinds)
    return is_rule or is_dashed or is_worded or _is_units(row, typed)


def _is_label(row: Row, header: Row, typed: dict[int, str]) -> bool:
    """A lone word that names the first column: above times or numbers, or below a header of them."""
    is_lone = len(header) > 1 and bool(row) and cell_kind(row[0]) == "word" and not any(row[1:])
    is_axis = header[0].casefold() in ("time", "time_period") and "word" not in map(cell_kind, header[1:])
    return is_lone and (is_axis or typed.get(0) == "time" or bool(_AXIS.fullmatch(row[0])))


def _is_data(row: Row, typed: dict[int, str]) -> bool:
    """Whether the would-be header is like the rows below. Rising numbers, such as years, are names."""
    kinds = {place: kind for place in typed if place < len(row) and (kind := cell_kind(row[place]))}
    if not kinds or any(kind != typed[place] for place, kind in kinds.items()):
        return False
    if "time" in kinds.values():
        return True
    cells = [row[place] for place in kinds]
    if all(cell.isdecimal() for cell in cells):
        return len(set(cells)) < len(cells) or any(int(a) > int(b) for a, b in pairwise(cells))
    return True


def _are_loose_numbers(row: Row) -> bool:
    """Whole numbers alone, and not a run such as 2020, 2021, 2022."""
    cells = [cell for cell in row if cell]
    return all(c.isdecimal() and len(c) < 50 for c in cells) and any(int(b) != int(a) + 1 for a, b in pairwise(cells))


def to_raw_table(name: str, rows: Sequence[Row], layout: Layout, body: pl.DataFrame, separator: str | None) -> RawTable:
    """Name and trim `body`, which holds every row from `layout.start` on as text."""
    if layout.doubt:
        console.warn(f"{name} {layout.doubt}")
    written = [str(place) for place in range(body.width)] if layout.header is None else list(rows[layout.header])
    written = (written + [""] * body.width)[: body.width]
    written[0] = layout.label or re.sub(r"^#+\s*(?!of\b)(?=\w)", "", written[0])

    keep = ~_empty_rows(body)
    filled = np.flatnonzero(keep)
    if body.width == 1 and len(filled):  # here an empty line is how a missing value is written
        keep[filled[0] : filled[-1]] = True
    if layout.header is not None:
        keep[_rows_like(body, rows[layout.header])] = False
    keep[_comment_rows(body)] = False
    keep[_footer_start(name, body, np.flatnonzero(keep), layout) :] = False
    if not keep.all():
        body = body.filter(pl.Series(keep))

    columns = body.get_columns()
    named = written if layout.header is not None else [""] * body.width
    places = [place for place, column in enumerate(columns) if named[place] or not _blank(column).all()]
    if len(places) > 1 and written[places[0]] in ("", "Unnamed: 0") and is_counter(columns[places[0]]):
        places = places[1:]
    names = column_names(name, [written[place] for place in places])
    numbers = np.flatnonzero(keep) + layout.start + 1
    return RawTable(
        name, names, body.height, lambda at: columns[places[at]], numbers, separator, untyped=True, top_rows=rows[:100]
    )


def is_counter(column: pl.Series) -> bool:
    """Whether a column only numbers the rows, from 0 or 1, as pandas and R write it."""
    numbers = column.str.strip_chars().cast(pl.Int64, strict=False)
    if numbers.is_empty() or numbers.has_nulls() or numbers[0] not in (0, 1):
        return False
    return bool((np.diff(numbers.to_numpy()) == 1).all())


def _blank(column: pl.Series) -> np.ndarray:
    return (column.str.strip_chars() == "").fill_null(True).to_numpy(writable=True)


def _empty_rows(body: pl.DataFrame) -> np.ndarray:
    empty = _blank(body.to_series(0))
    for column in body.get_columns()[1:]:
        if not empty.any():
            break
        empty[empty] = _blank(column.filter(pl.Series(empty)))
    return empty


def _rows_like(body: pl.DataFrame, header: Row) -> np.ndarray:
    """The header again, as where files were joined."""
    named = [(column, cell) for column, cell in zip(body.get_columns(), header, strict=False) if cell][:20]
    if len(named) < 2 or not any(cell_kind(cell) == "word" for _, cell in named):
        return np.empty(0, dtype=int)
    found = named[0][0].str.contains(named[0][1], literal=True).arg_true()
    for column, cell in named:
        if len(found):
            found = found.filter(column.gather(found).str.strip_chars(" \t\ufeff") == cell)
    return found.to_numpy()


def _comment_rows(body: pl.DataFrame) -> np.ndarray:
    found = body.to_series(0).str.starts_with("# ").arg_true().to_numpy()
    return found[_empty_rows(body[found, 1:])] if len(found) and body.width > 1 else found[:0]


def _footer_start(name: str, body: pl.DataFrame, filled: np.ndarray, layout: Layout) -> int:
    """Where the notes and totals below the table begin."""
    last = [int(index) for index in filled[1:][-_MOST_FOOTER:]]
    rows = {index: [(cell or "").strip() for cell in body.row(index)] for index in last}
    gaps = filled[1:][np.diff(filled) > 1]
    end = body.height
    for index in reversed(last):
        cells = [cell for cell in rows[index] if cell]
        if not cells:
            continue
        place = rows[index].index(cells[0])
        is_apart = len(gaps) > 0 and gaps[-1] <= index and gaps[-1] in rows
        is_legend = is_apart and not cell_kind(cells[0]) and cell_kind(cells[-1]) == "word"
        is_prose = (cell_kind(cells[0]) == "word" or is_legend) and set(_kinds(rows[index], layout.typed)) <= {"word"}
        is_remark = len(cells) <= 2 and is_prose and body.width > 1
        is_marked = _NOTE.match(cells[0]) and (is_remark or cells == ["```"])
        is_label = len(filled) > 2 and sum(cell_kind(cell) == "word" for cell in cells) == 1
        is_total = is_label and _TOTAL.fullmatch(cells[0]) and (body[:, place] == cells[0]).sum() <= 1
        if is_total or (is_remark and not is_marked and (is_apart or (place in layout.typed and len(cells) == 1))):
            what = "a total" if is_total else "a note"
            console.warn(f"row {layout.start + index + 1:,} of {name} ({shown(cells[0])}) is {what}, and is left out.")
        elif not is_marked:
            break
        end = index
    return end
