"""What a user can say about a file, where its content does not settle how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ogive.core import OgiveError

Kind = Literal["number", "text", "time"]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_NAMES = {"separator": _SEPARATOR_NAMES, "decimal": {"point": ".", "comma": ","}}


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

    def __post_init__(self) -> None:
        codes = self.na_values if self.na_values is not None else ()
        keys = ("date_format", "decimal", "separator", "encoding", "sheet")
        texts = {key: str(value) for key in keys if (value := getattr(self, key)) is not None}
        vars(self).update({key: _NAMES.get(key, {}).get(text, text) for key, text in texts.items()})
        vars(self).update(na_values=(codes,) if isinstance(codes, str | int | float) else tuple(codes))
        if self.decimal not in (None, ".", ","):
            raise OgiveError(f'data.decimal must be point or comma, not "{self.decimal}".')
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise OgiveError(
                f'data.separator must be tab, comma, semicolon, pipe, space or one character, not "{self.separator}".'
            )
        if self.header_row is not None and (type(self.header_row) is not int or self.header_row < 0):
            raise OgiveError(f"data.header_row must be a row number, or 0 for no header, not {self.header_row!r}.")
