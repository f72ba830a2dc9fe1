"""The one reader behind every command. A file's format is told by its content, whatever its name."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.files import _bytes, _frames, _limits, _sheets, _stored
from ogive.files._delimited import read_delimited
from ogive.files._options import ReadOptions
from ogive.files._raw import RawTable
from ogive.files._table import Table
from ogive.system import forking, places

_DEFAULTS = ReadOptions()


def read(source: Any, options: ReadOptions = _DEFAULTS, habits: Mapping[str, str] | None = None) -> Table:
    """Open a table as every command does: find its header, and be ready to give each column a type.

    Args:
        source: a file, a folder of Parquet files, a Polars or pandas frame, or a matrix.
        options: the keys that settle a doubt, such as `date_format`.
        habits: how the table that a model was fitted on wrote its dates and numbers. They settle only what this source
            leaves open.

    Returns:
        A table with `columns`, `height` and `column(name)`.
    """
    if isinstance(source, Table):
        return source
    forking.refuse_if_stuck()
    return Table(_open(source, options), options, habits or {})


def _open(source: Any, options: ReadOptions) -> RawTable:
    if isinstance(source, pl.DataFrame):
        return _frames.from_polars(source)
    if isinstance(source, pl.LazyFrame):
        return _frames.from_polars(source.collect())
    if _frames.is_pandas(source):
        return _frames.from_pandas(source)
    if isinstance(source, np.ndarray):
        return _frames.from_array(source)
    if not isinstance(source, str | os.PathLike):
        raise OgiveError(
            f"the data must be a path, a Polars or pandas frame or a NumPy matrix, not a {type(source).__name__}."
        )
    if re.match(r"[a-zA-Z][a-zA-Z0-9]+://", str(source)):
        raise OgiveError(f"{source} is an address, and Ogive reads only local files. Download it first.")
    path = places.named(source)
    try:
        return _open_path(path, options)
    except FileNotFoundError:
        near = difflib.get_close_matches(path.name, [file.name for file in path.parent.glob("*")], n=1, cutoff=0.75)
        advice = f' Did you mean "{path.with_name(near[0])}"?' if near else ""
        raise OgiveError(f"{path} does not exist.{advice}") from None
    except OSError as error:
        raise OgiveError(f"could not read {path}: {error.strerror or error}.") from error


def _open_path(path: Path, options: ReadOptions) -> RawTable:
    name = path.name or str(path)
    if path.is_dir():
        return _stored.read_folder(name, path.absolute())
    if path.is_file():
        magic = _stored.first_bytes(path)
        if magic.startswith(_stored.PARQUET) or (magic.startswith(b"PAR1") and path.suffix == ".parquet"):
            return _stored.read_parquet(name, path.absolute())
        if magic.startswith(_stored.NUMPY):
            return _stored.read_numpy(name, path)
        _limits.check_size(name, path.stat().st_size, path.stat().st_size)
    elif path.is_char_device():
        raise OgiveError(f"{path} is a device. Name a file or a pipe.")
    return _open_content(name, _bytes.unpack(name, path.read_bytes()), options)


def _open_content(name: str, content: bytes, options: ReadOptions) -> RawTable:
    if content.startswith(_stored.PARQUET):
        return _stored.read_parquet(name, content)
    if content.startswith(_stored.NUMPY):
        return _stored.read_numpy(name, content)
    if content.startswith((_stored.ARROW, _stored.ARROW_STREAM)):
        return _stored.read_arrow(name, content)
    if content.startswith((_bytes.ZIP, _sheets.OLD_EXCEL)):
        return _sheets.read_workbook(name, content, options)
    if content[257:262] == b"ustar" and content[262:263] in b"\0 ":
        raise OgiveError(f"{name} is a tar archive. Unpack it and name the table inside.")
    content = _bytes.to_utf8(name, content, options.encoding)
    if re.match(rb"(?i)\s*<(!doctype|html|\?xml|table)", content[:1000]):
        raise OgiveError(f"{name} is a web page or XML, and not a table. Download or save it again as CSV or xlsx.")
    if content.startswith(b"version https://git-lfs"):
        raise OgiveError(f"{name} is only a Git LFS pointer to the data. Fetch the data with: git lfs pull")
    if _stored.JSON.match(content[:4096]):
        return _stored.read_json(name, content)
    return read_delimited(name, content, options)
