"""What a user can say about a file, where its content does not settle how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ogive.core import OgiveError

Kind = Literal["number", "text", "time"]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_DECIMAL_NAMES = {"point": ".", "comma": ","}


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
        self._set("na_values", (codes,) if isinstance(codes, str | int | float) else tuple(codes))
        for key in ("date_format", "encoding", "sheet"):
            if getattr(self, key) is not None:
                self._set(key, str(getattr(self, key)))
        if self.decimal is not None:
            self._set("decimal", _DECIMAL_NAMES.get(str(self.decimal), self.decimal))
            if self.decimal not in (".", ","):
                raise OgiveError(f'data.decimal must be point or comma, not "{self.decimal}".')
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(str(self.separator), str(self.separator))
            if len(separator.encode()) != 1 or separator in '"\r\n':
                raise OgiveError(
                    f'data.separator must be tab, comma, semicolon, pipe, space or one character, not "{separator}".'
                )
            self._set("separator", separator)
        if self.header_row is not None and (type(self.header_row) is not int or self.header_row < 0):
            raise OgiveError(f"data.header_row must be a row number, or 0 for no header, not {self.header_row!r}.")

    def _set(self, key: str, value: object) -> None:
        object.__setattr__(self, key, value)
