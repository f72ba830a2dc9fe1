"""Reads the KEY=VALUE arguments of the commands that compose no config."""

from collections.abc import Sequence
from typing import Any

from ogive.config import overrides as grammar
from ogive.core import OgiveError, suggestion


def keys(arguments: list[str], required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, str]:
    """Return the arguments' texts by key. A key may begin with `data.`, as the file reader's messages write it."""
    given = {key.removeprefix("data."): grammar.unquoted(value) for _, key, value in map(grammar.split, arguments)}
    valid_keys = [*required, *optional]
    for key in given:
        if key not in valid_keys:
            raise OgiveError(f"unknown key {key}. {suggestion(key, valid_keys)}")
    if missing := [f"{key}=" for key in required if not given.get(key)]:
        raise OgiveError(f"{' and '.join(missing)} must be given. Add --help for the usage.")
    return given


def levels(given: dict[str, str]) -> Any:
    """Return the items of `quantiles=` as texts, for the code that takes levels to check."""
    return grammar.comma_separated(given.get("quantiles", "0.05,0.5,0.95"))


def numbers(given: dict[str, str], key: str) -> list[float]:
    """Read a list of numbers, which is empty if the key is absent."""
    try:
        return [float(item) for item in grammar.comma_separated(given.get(key, ""))]
    except ValueError:
        raise OgiveError(f"{key} must be a list of numbers, as in {key}=[0,100], not {given[key]}.") from None


def flag(given: dict[str, str], key: str, default: bool) -> bool:
    """Read true or false."""
    text = given.get(key, str(default)).lower()
    if text not in ("true", "false"):
        raise OgiveError(f"{key} must be true or false, not {text}.")
    return text == "true"


def whole(given: dict[str, str], key: str) -> int:
    """Read a whole number, which is 0 if the key is absent."""
    text = given.get(key, "0")
    if not text.isdecimal():
        raise OgiveError(f"{key} must be a whole number, not {text}.")
    return int(text)
