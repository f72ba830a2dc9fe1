"""Formats that store their own types: Parquet, Arrow, JSON and NumPy."""

import io
import json
import re
from collections.abc import Iterator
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
    with reading(name, "a folder of Parquet files"):
        files = list(_parquet_files(folder, set()))
    if not files:
        raise OgiveError(f"{folder} is a folder with no Parquet files. Name a file, or a folder of Parquet files.")
    files.sort(key=lambda file: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(file)))
    scans = {}
    for file in files:
        with reading(f"{name}/{file.relative_to(folder)}", "Parquet"):
            scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            stored = scan.collect_schema()
        # `hive_partitioning` would read `shop=07` as 7, and take keys from the folders above this one too.
        pairs = (part.partition("=") for part in file.relative_to(folder).parts[:-1])
        keys = {unquote(key): unquote(value) for key, sign, value in pairs if sign}
        added = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in keys.items()}
        if stored:  # pandas writes a file even for a frame with nothing in it
            scan = scan.drop(column for column, dtype in stored.items() if _is_row_label(column, dtype))
            more = [pl.lit(value, pl.String).alias(key) for key, value in added.items() if key not in stored]
            scans[file.relative_to(folder)] = scan.with_columns(more)
    with reading(name, "Parquet"):
        return _from_scans(name, _alike(name, scans) or [pl.LazyFrame()])


def _parquet_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """By content or by name, so that a damaged one is not passed over. Links are followed, to each folder once."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")) and "=" not in path.name:
            continue
        if path.is_dir():
            yield from () if path.resolve() in seen else _parquet_files(path, seen)
        elif path.suffix.lower() in _SUFFIXES or (path.is_file() and first_bytes(path).startswith(PARQUET)):
            yield path


def _alike(name: str, scans: dict[Path, pl.LazyFrame]) -> list[pl.LazyFrame]:
    """With types that can be joined. Polars would turn dates into numbers, if another file has numbers there."""
    schemas = {file: scan.collect_schema() for file, scan in scans.items()}
    first = next(iter(schemas), Path())
    for file, schema in schemas.items():
        if differing := {*schema} ^ {*schemas[first]}:
            raise OgiveError(
                f"the files of {name} do not have the same columns: only one of {first} and {file} has "
                f'"{min(differing)}". Keep one table in a folder.'
            )
    for column in schemas.get(first, ()):
        kinds = {file: _kind(schema[column]) for file, schema in schemas.items()}
        if len({*kinds.values()}) == 1:
            continue
        filled = [
            file
            for file in kinds
            if scans[file].select(pl.nth(schemas[file].names().index(column)).count()).collect().item()
        ] or [first]
        if other := next((file for file in filled if kinds[file] != kinds[filled[0]]), None):
            raise OgiveError(
                f'column "{column}" of {name} holds {kinds[filled[0]]} in {filled[0]}, but {kinds[other]} in {other}. '
                "Save it with one type in all the files."
            )
        for file in kinds.keys() - filled:
            scans[file] = scans[file].with_columns(pl.lit(None, schemas[filled[0]][column]).alias(column))
    return list(scans.values())


def _kind(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return f"times in {dtype.time_zone}"
    if isinstance(dtype, pl.Datetime | pl.Date):
        return "dates with no time zone"
    return f"{dtype.base_type()} values" if dtype.is_temporal() or dtype.is_nested() else "numbers or text"


def _is_row_label(column: str, dtype: pl.DataType) -> bool:
    return bool(re.fullmatch(r"__index_level_\d+__", column)) and dtype.is_integer()


def first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(8)


def _from_scans(name: str, scans: list[pl.LazyFrame]) -> RawTable:
    """Columns that stay on disk until they are asked for. The row labels that pandas stores are left out."""
    scan = pl.concat(scans, how="diagonal_relaxed")
    schema = scan.collect_schema()
    stored = [(place, column) for place, column in enumerate(schema) if not _is_row_label(column, schema[column])]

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
