"""The KEY=VALUE arguments of the commands that compose no config."""

from collections.abc import Sequence
from typing import Any

from ogive.config import overrides as grammar
from ogive.core import OgiveError, suggestion


def keys(arguments: list[str], required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, str]:
    """KEY=VALUE arguments as text. The reader's keys may keep the `data.` that its messages give them."""
    given = {key.removeprefix("data."): grammar.unquoted(value) for _, key, value in map(grammar.split, arguments)}
    for key in given:
        if key not in (*required, *optional):
            raise OgiveError(f"unknown key {key}. {suggestion(key, [*required, *optional])}")
    if missing := [f"{key}=" for key in required if not given.get(key)]:
        raise OgiveError(f"{' and '.join(missing)} must be given. Add --help for the usage.")
    return given


def levels(given: dict[str, str]) -> Any:
    return grammar.items("[" + given.get("quantiles", "0.05,0.5,0.95").strip("[]") + "]")


def numbers(given: dict[str, str], key: str) -> list[float]:
    try:
        return [float(item) for item in grammar.items("[" + given.get(key, "").strip("[]") + "]")]
    except ValueError:
        raise OgiveError(f"{key} must be a list of numbers, as in {key}=[0,100], not {given[key]}.") from None


def flag(given: dict[str, str], key: str, otherwise: bool) -> bool:
    if (text := given.get(key, str(otherwise)).lower()) not in ("true", "false"):
        raise OgiveError(f"{key} must be true or false, not {text}.")
    return text == "true"


def whole(given: dict[str, str], key: str) -> int:
    if not (text := given.get(key, "0")).isdecimal():
        raise OgiveError(f"{key} must be a whole number, not {text}.")
    return int(text)
