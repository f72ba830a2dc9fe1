"""What a user can say about a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "text", "time"]


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the `data.` config key of the same name."""

    na_values: Sequence[str | float] = ()
    date_format: str | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
