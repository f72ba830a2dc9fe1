"""What every format is read into: named columns whose types are not yet settled."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from ogive.core import OgiveError, listing
from ogive.files._limits import check_columns
from ogive.system import console


@dataclass(frozen=True)
class RawTable:
    name: str
    columns: list[str]
    height: int
    fetch: Callable[[int], pl.Series]  # the column at a position, as stored
    row_numbers: np.ndarray | None = None  # as a spreadsheet shows them; by default 1, 2, 3...
    separator: str | None = None  # of a text file
    untyped: bool = False  # every cell is held as text
    on_disk: bool = False  # columns are read when asked for, and must not be kept
    top_rows: Sequence[Sequence[str]] = ()  # the first rows of the file, header and titles included
    fetch_rows: Callable[[int, int], pl.DataFrame] | None = None  # every column from one row up to another, from disk

    def where(self, row: int) -> str:
        return f"row {row + 1 if self.row_numbers is None else self.row_numbers[row]:,}"


def column_names(source: str, written: Sequence[object]) -> list[str]:
    """Strip the names, name the unnamed by position, and number the repeated ones."""
    check_columns(source, len(written))
    names = [tidy_name(str(name)) or f"column {place}" for place, name in enumerate(written, 1)]
    taken = set(names)
    if len(taken) == len(names):
        return names
    seen: Counter[str] = Counter()
    renamed = []
    for place, name in enumerate(names):
        seen[name] += 1
        if seen[name] > 1:
            while f"{name} ({seen[name]})" in taken:
                seen[name] += 1
            names[place] = f"{name} ({seen[name]})"
            renamed.append(f'"{names[place]}"')
    console.warn(f"{source} repeats column names; the later ones are read as {listing(renamed)}.")
    return names


def tidy_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\ufeff", "").replace("\u200b", "").replace("\n", " ")).strip()


def loose_name(name: str) -> str:
    """What is left of a name without its case, padding, comment mark and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", tidy_name(name)).casefold().lstrip("#").split())


def shown(value: object) -> str:
    """A value quoted for a message: short, on one line and free of control characters."""
    text = str(value)
    text = "".join(letter if letter.isprintable() else " " for letter in text[:60]) + ("..." if text[60:] else "")
    return f'"{text}"'


@contextmanager
def reading(name: str, form: str) -> Iterator[None]:
    """Report a library's failure on a file as a short error. Parsers raise many types, and Rust ones panic."""
    try:
        yield
    except (OgiveError, KeyboardInterrupt, SystemExit, Warning):
        raise
    except BaseException as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:160].rstrip(".")
        raise OgiveError(f"could not read {name} as {form}: {cause}. It may be damaged or cut short.") from error
