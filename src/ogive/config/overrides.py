"""Reads KEY=VALUE arguments, and quotes paths and column names for Hydra so that they can be typed as they are."""

import csv
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ogive.config import map_texts
from ogive.core import OgiveError

OUT_MARK = "<ogive:out>"  # stands for `${out}` until a job has its folder
PATH_KEYS = {"data.path", "data.test_path", "data.labels", "data.events", "out", "resume", "init"}


def _data_keys(*names: str) -> set[str]:
    return {f"data.{name}" for name in names}


# The values of these keys are always text, so a column called 2024 or true is not read as a number or a flag.
_TEXT_KEYS = (
    PATH_KEYS
    | {"hydra.run.dir"}
    | _data_keys("target", "weight", "time", "hour", "series", "exposure", "censored", "group")
    | _data_keys("until", "frequency", "holidays")
    | _data_keys("date_format", "decimal", "separator", "encoding", "sheet")
)
_LIST_KEYS = _data_keys("features", "drop", "categorical", "numeric", "static", "past", "future", "na_values")
_LIST_KEYS |= _data_keys("text", "ensemble", "increasing", "decreasing")
_TEXT_OR_LIST_KEYS = _data_keys("time", "target", "exposure", "censored")
_NEVER_SWEPT = {"out"} | _data_keys("decimal", "separator", "date_format")  # a comma in these is part of the value
# Keys under these need no +, since they are checked against the signature of the class that takes them.
_CHECKED_BY_SIGNATURE = ("trainer.", "optim._target_", "optim.scheduler")


class OverrideParts(NamedTuple):
    """The parts of an override such as `+optim.alpha=0.9`."""

    prefix: str  # "+" or "++" adds a key, "~" removes one, and "" sets one
    key: str
    value: str


def split(override: str) -> OverrideParts:
    """Split an override into its prefix, key and value."""
    match = re.fullmatch(r"(?P<prefix>\+{0,2}|~)(?P<key>[\w./@-]+)(?:=(?P<value>.*))?", override, re.DOTALL)
    if match is None or (match["value"] is None and match["prefix"] != "~"):
        raise OgiveError(f'"{override}" is not of the form KEY=VALUE. If a value has spaces, quote it for the shell.')
    return OverrideParts(match["prefix"], match["key"], match["value"] or "")


def value_of(overrides: Sequence[str], key: str) -> str | None:
    """Return the last value given for `key` as plain text, or None if there is none or it is null."""
    values = [unquoted(parts.value) for parts in map(split, overrides) if parts.key == key]
    return values[-1] if values and values[-1] not in ("null", "") else None


def unquoted(text: str) -> str:
    """Remove a pair of quotation marks from around the text, if it has one."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def items(text: str) -> list[str]:
    """Return the items of a list such as `[a,b c,"d,e"]`. Text with no brackets is a single item."""
    if not (text.startswith("[") and text.endswith("]")):
        return [unquoted(text)]
    quote = "'" if re.search(r"[\[,]\s*'", text) else '"'
    rows = csv.reader([text[1:-1]], quotechar=quote, skipinitialspace=True)
    return [item.strip() for item in next(rows, [])]


def comma_separated(text: str) -> list[str]:
    """Return the items of a list whose brackets may be left out, such as `64,512`."""
    return items(f"[{text.strip('[]')}]")


def escaped(value: Any) -> Any:
    """Protect every text in `value` from OmegaConf's `${...}`, and put `${out}` back in place of its mark."""

    def escape(text: str) -> str:
        protected = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # backslashes before it are doubled, and one is added
        return protected.replace(OUT_MARK, "${out}")

    return map_texts(value, escape)


def literal(value: Any) -> str:
    """Write a value in Hydra's grammar."""
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(literal, value)) + "]"
    if isinstance(value, str):
        from hydra.core.override_parser.types import Quote, QuotedString  # predicting from ONNX needs no Hydra

        return QuotedString(escaped(value), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def for_hydra(override: str, sweep: bool = False) -> str:
    """Rewrite an override as the user typed it in Hydra's grammar. In a `sweep`, commas separate values to try."""
    prefix, key, value = split(override)
    if prefix == "~" or value == "null":
        return override
    if key.startswith(_CHECKED_BY_SIGNATURE) and not prefix:
        return "++" + override
    if not is_quoted(key):
        return override
    if sweep and (choice := re.fullmatch(r"choice\((.*)\)", value)):
        value = choice[1]
    values = _lists_in(key, value, sweep) if _is_list(key, value) else _texts_in(key, value, sweep)
    return f"{prefix}{key}=" + ",".join(map(literal, values))


def is_quoted(key: str) -> bool:
    """Tell whether the key's value reaches the config as text, even if it looks like a number."""
    return key in _TEXT_KEYS | _LIST_KEYS


def _is_list(key: str, value: str) -> bool:
    if key in _TEXT_OR_LIST_KEYS:
        return bool(re.fullmatch(r"\[.+,.+\]", value))  # with no comma, [kWh] may be a column's name
    return key in _LIST_KEYS or (key == "data.series" and value.startswith("["))


def _lists_in(key: str, value: str, sweep: bool) -> Sequence[Any]:
    """Read one list, or in a sweep several, as in `[a,b],[c]`."""
    texts = re.split(r"(?<=\]),(?=\[)", value) if sweep else [value]
    if key not in _TEXT_OR_LIST_KEYS:
        return [items(text) for text in texts]
    # Such a list has an item for each target, and null for a target that has none.
    return [[None if item == "null" else item for item in items(text)] for text in texts]


def _texts_in(key: str, value: str, sweep: bool) -> Sequence[Any]:
    """Read one text, or in a sweep several. A path that exists is one, even if it holds a comma."""
    is_swept = sweep and key not in _NEVER_SWEPT and not (key in PATH_KEYS and Path(value).exists())
    return items(f"[{value}]") if is_swept else [unquoted(value)]


def resume_key(out: Path) -> str:
    """Return `resume=` for that folder as it would be typed in a shell."""
    return f"resume={shlex.quote(str(out))}"
