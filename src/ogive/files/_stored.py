"""Formats that store their own types: Parquet, Arrow, JSON and NumPy."""

import io
import json
import re
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.files import _limits
from ogive.files._frames import from_array, from_polars
from ogive.files._raw import RawTable, column_names, reading

PARQUET, ARROW, ARROW_STREAM, NUMPY = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff", b"\x93NUMPY"
JSON = re.compile(rb'(?:\s*(?:#|//|```)[^\n]*\n)*\s*(\[\s*)?\{\s*("(?:[^"\\\n]|\\.)*"\s*:|\})')
_SUFFIXES = (".parquet", ".parq", ".pq")
_WIDE = 100
_CELLS_AT_ONCE = 2**22


def read_parquet(name: str, file: Path | bytes) -> RawTable:
    with reading(name, "Parquet"):
        return _from_scans(name, [pl.scan_parquet(file, glob=False, hive_partitioning=False)])


def read_folder(name: str, folder: Path) -> RawTable:
    """Every Parquet file below a folder, in natural order. Subfolders named `key=value` add a column."""
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "_")) and "=" not in part for part in file.relative_to(folder).parts)
        and (file.suffix.lower() in _SUFFIXES if file.suffix else first_bytes(file).startswith(PARQUET))
    ]
    if not files:
        raise OgiveError(f"{folder} is a folder with no Parquet files. Name a file, or a folder of Parquet files.")
    files.sort(key=lambda file: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(file)))
    scans, layouts = [], {}
    for file in files:
        with reading(f"{name}/{file.relative_to(folder)}", "Parquet"):
            scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            stored = scan.collect_schema().names()
        # `hive_partitioning` would read `shop=07` as 7, and take keys from the folders above this one too.
        pairs = (part.partition("=") for part in file.relative_to(folder).parts[:-1])
        keys = {unquote(key): unquote(value) for key, sign, value in pairs if sign}
        added = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in keys.items()}
        scans.append(scan.with_columns(pl.lit(v, pl.String).alias(k) for k, v in added.items() if k not in stored))
        layouts[file] = {*stored, *keys}
        if differing := layouts[file] ^ layouts[files[0]]:
            raise OgiveError(
                f"the files of {name} do not have the same columns: only one of {files[0].relative_to(folder)} and "
                f'{file.relative_to(folder)} has "{min(differing)}". Keep one table in a folder.'
            )
    with reading(name, "Parquet"):
        return _from_scans(name, scans)


def first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(8)


def _from_scans(name: str, scans: list[pl.LazyFrame]) -> RawTable:
    """Columns that stay on disk until they are asked for. The row labels that pandas stores are left out."""
    scan = pl.concat(scans, how="diagonal_relaxed")
    schema = scan.collect_schema()
    stored = [
        (place, column)
        for place, (column, dtype) in enumerate(schema.items())
        if not (re.fullmatch(r"__index_level_\d+__", column) and dtype.is_integer())
    ]

    edges = [0, *accumulate(part.select(pl.len()).collect().item() for part in scans)]
    height = edges[-1]
    group = max(1, _CELLS_AT_ONCE // max(1, height)) if len(stored) > _WIDE else 1

    # Each read parses the whole footer, so a short, wide table is read many columns at a time.
    @lru_cache(maxsize=1 if group > 1 else 0)
    def load(start: int) -> pl.DataFrame:
        with reading(name, "Parquet"):
            return scan.select(pl.nth([place for place, _ in stored[start : start + group]])).collect()

    def fetch(at: int) -> pl.Series:
        return load(at - at % group).to_series(at % group)

    def fetch_rows(start: int, stop: int) -> pl.DataFrame:
        parts = [
            part.slice(max(start, first) - first, min(stop, end) - max(start, first))
            for part, (first, end) in zip(scans, pairwise(edges), strict=True)
            if first < stop and start < end
        ]
        with reading(name, "Parquet"):  # the empty frame gives every piece the types and order of the whole
            piece = pl.concat([pl.LazyFrame(schema=schema), *parts], how="diagonal_relaxed")
            return piece.select(pl.nth([place for place, _ in stored])).collect()

    names = column_names(name, ["index" if column == "__index_level_0__" else column for _, column in stored])
    return RawTable(name, names, height, fetch, on_disk=True, fetch_rows=fetch_rows)


def read_arrow(name: str, content: bytes) -> RawTable:
    with reading(name, "Arrow"):
        reader = pl.read_ipc if content.startswith(ARROW) else pl.read_ipc_stream
        return from_polars(reader(io.BytesIO(content)), name)


def read_numpy(name: str, file: Path | bytes) -> RawTable:
    with reading(name, "a NumPy array of numbers"):
        if isinstance(file, bytes):
            return from_array(np.load(io.BytesIO(file), allow_pickle=False), name)
        return from_array(np.load(file, mmap_mode="r", allow_pickle=False), name)


def read_json(name: str, content: bytes) -> RawTable:
    """One record on each line, or one list of records. Nested records become columns named `outer.inner`."""
    content = re.sub(rb"\n[ \t]*(?:#|//|```)[^\n]*", b"\n", b"\n" + content)[1:]
    _check_depth(name, content)
    with reading(name, "JSON records"):
        first_line = content.lstrip()[: _limits.MOST_FIELD_BYTES].partition(b"\n")[0].rstrip()
        if not (first_line.startswith(b"{") and first_line.endswith(b"}")):  # `pl.read_json` refuses NaN
            content = "\n".join(map(json.dumps, _records(name, json.loads(content)))).encode()
        try:
            frame = _read_lines(name, content)
        except pl.exceptions.PolarsError:
            frame = _read_lines(name, _strict_lines(name, content))
        while nested := [column for column, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
            frame = frame.unnest(nested, separator=".")
        if frame.height == 1 and frame.width == 1 and frame.dtypes[0] == pl.List(pl.Struct):
            frame = frame.to_series().explode().struct.unnest()
        return from_polars(frame, name)


def _read_lines(name: str, content: bytes) -> pl.DataFrame:
    scan = pl.scan_ndjson(content, infer_schema_length=None)
    _limits.check_cells(name, content.count(b"\n"), len(scan.collect_schema()), len(content))
    return scan.collect()


def _records(name: str, document: object) -> list[dict[str, object]]:
    lists = [value for value in document.values() if isinstance(value, list)] if isinstance(document, dict) else []
    records = lists[0] if len(lists) == 1 else document
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise OgiveError(f"{name} is JSON, but not a list of records. Write one record for each row.")
    return records


def _strict_lines(name: str, content: bytes) -> bytes:
    """Rewrite the NaN and Infinity that Python writes, and find the line of any real fault."""
    lines = []
    for number, line in enumerate(content.split(b"\n"), 1):
        try:
            if line.strip():
                lines.append(json.dumps(json.loads(line, parse_constant=str)))
        except ValueError as error:
            raise OgiveError(f"line {number:,} of {name} is not valid JSON: {getattr(error, 'msg', error)}.") from None
    return "\n".join(lines).encode()


def _check_depth(name: str, content: bytes) -> None:
    """Deep nesting would overflow the parser's stack."""
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in content else content
    marks = np.frombuffer(unescaped.translate(None, bytes(set(range(256)) - set(b'"[]{}'))), dtype=np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(is_quote | np.logical_xor.accumulate(is_quote))]
    if np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0) > _limits.MOST_JSON_DEPTH:
        raise OgiveError(f"{name} is nested more than {_limits.MOST_JSON_DEPTH} deep, or has unclosed brackets.")
