"""Lets paths and column names be typed as they are, by quoting them for Hydra's grammar."""

import csv
import re
import shlex
from pathlib import Path
from typing import Any

from ogive.config import mapped
from ogive.core import OgiveError

OUT = "<ogive:out>"  # stands for `${out}` until a job has its folder
PATHS = {"data.path", "data.test_path", "data.labels", "out", "resume", "init"}
_TEXTS = {"hydra.run.dir", *PATHS} | {f"data.{key}" for key in ("target", "weight", "time", "hour", "series")}
_TEXTS |= {f"data.{key}" for key in ("exposure", "censored", "group", "until", "frequency", "holidays")}
_TEXTS |= {f"data.{key}" for key in ("date_format", "decimal", "separator", "encoding", "sheet")}
_LISTS = {f"data.{key}" for key in ("features", "drop", "categorical", "numeric", "static", "past", "future")}
_LISTS |= {"data.na_values"}
_MAY_BE_LISTS = {"data.time", "data.target", "data.exposure", "data.censored"}
_NEVER_SWEPT = {"out", "data.decimal", "data.separator", "data.date_format"}


def split(override: str) -> tuple[str, str, str]:
    """An override's prefix (+, ++ or ~), key and value."""
    match = re.fullmatch(r"(\+{0,2}|~)([\w./@-]+)(?:=(.*))?", override, re.DOTALL)
    if match is None or (match[3] is None and match[1] != "~"):
        raise OgiveError(f'"{override}" is not of the form KEY=VALUE. If a value has spaces, quote it for the shell.')
    return match[1], match[2], match[3] or ""


def value_of(overrides: list[str], key: str) -> str | None:
    """The last value given for `key`, as plain text."""
    values = [unquoted(value) for _, name, value in map(split, overrides) if name == key]
    return values[-1] if values and values[-1] not in ("null", "") else None


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def items(text: str) -> list[str]:
    """The items of `[a,b c,"d,e"]`. Text with no brackets is a single item."""
    if not (text.startswith("[") and text.endswith("]")):
        return [unquoted(text)]
    quote = "'" if re.search(r"[\[,]\s*'", text) else '"'
    return [item.strip() for item in next(csv.reader([text[1:-1]], quotechar=quote, skipinitialspace=True), [])]


def escaped(value: Any) -> Any:
    """The same data, safe from OmegaConf's `${...}`, and with `${out}` back where it was."""
    return mapped(value, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text).replace(OUT, "${out}"))


def literal(value: Any) -> str:
    """A value in Hydra's grammar."""
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(literal, value)) + "]"
    if isinstance(value, str):
        from hydra.core.override_parser.types import Quote, QuotedString  # `ogive predict` needs no Hydra

        return QuotedString(escaped(value), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def for_hydra(override: str, sweep: bool = False) -> str:
    prefix, key, value = split(override)
    if prefix == "~" or value == "null":
        return override
    if key.startswith(("trainer.", "optim._target_", "optim.scheduler")) and not prefix:  # these are checked later
        return "++" + override
    if sweep and key in _LISTS | _TEXTS and (choice := re.fullmatch(r"choice\((.*)\)", value)):
        value = choice[1]
    is_listed = key in _MAY_BE_LISTS and re.fullmatch(r"\[.+,.+\]", value)  # [kWh] may be a column's name
    if key in _LISTS or (key == "data.series" and value.startswith("[")) or is_listed:
        options = re.split(r"(?<=\]),(?=\[)", value) if sweep else [value]
        lists = ([None if is_listed and item == "null" else item for item in items(option)] for option in options)
        return f"{prefix}{key}=" + ",".join(map(literal, lists))
    if key in _TEXTS:
        is_swept = sweep and key not in _NEVER_SWEPT and not (key in PATHS and Path(value).exists())
        return f"{prefix}{key}=" + ",".join(map(literal, items(f"[{value}]") if is_swept else [unquoted(value)]))
    return override


def resume_key(out: Path) -> str:
    """`resume=` as it would be typed in a shell."""
    return f"resume={shlex.quote(str(out))}"
