"""The commands that use what is there: `predict`, `evaluate`, `export` and `plugins`."""

import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl

from ogive import files
from ogive.api.loading import load, opened
from ogive.cli import printing
from ogive.config import overrides as grammar
from ogive.core import OgiveError, suggestion
from ogive.model import Fitted, beside
from ogive.plugin import registry
from ogive.system import places

_READING = [field.name for field in fields(files.ReadOptions)]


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


def _numbers(given: dict[str, str], key: str) -> list[float]:
    try:
        return [float(item) for item in grammar.items("[" + given.get(key, "").strip("[]") + "]")]
    except ValueError:
        raise OgiveError(f"{key} must be a list of numbers, as in {key}=[0,100], not {given[key]}.") from None


def _opened(given: dict[str, str]) -> tuple[Fitted, files.Table]:
    options: dict[str, Any] = {key: given[key] for key in _READING if key in given}
    if "na_values" in options:
        options["na_values"] = grammar.items(options["na_values"])
    if "header_row" in options:
        if not options["header_row"].isdecimal():
            raise OgiveError(f"header_row must be a line's number, not {options['header_row']}.")
        options["header_row"] = int(options["header_row"])
    model = opened(given["run"], given.get("device", "cpu"))
    return model, model.codec.read(given["input"], **options)


def _check_output(given: dict[str, str]) -> Path:
    source, output = (places.named(given[key]) for key in ("input", "output"))
    if output.exists() and source.exists() and output.samefile(source):
        raise OgiveError("output is the input file, which would be lost. Choose another name.")
    files.check_writable(output)
    return output


def predict(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "input", "output"], ["quantiles", "above", "below", "escape", "device", *_READING])
    escape = given.get("escape", "true").lower()
    if escape not in ("true", "false"):
        raise OgiveError(f"escape must be true or false, not {escape}.")
    output = _check_output(given)
    model, table = _opened(given)
    examples = model.codec.to_predict(table)
    predictions = model.predictions(examples, levels(given), *(_numbers(given, key) for key in ("above", "below")))
    if examples.keys is None:
        predictions = beside(table.original(), predictions)
    files.write(predictions, output, escape=escape == "true")
    print(f"Wrote {predictions.height:,} rows to {output}")


def evaluate(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "input"], ["by", "output", "device", *_READING])
    if "output" in given:
        _check_output(given)
    model, table = _opened(given)
    found = model.evaluation(table, grammar.items(given["by"]) if given.get("by") else None)
    if "output" in given:
        files.write(pl.DataFrame([found]) if isinstance(found, dict) else found, given["output"])
    if isinstance(found, dict):
        print(json.dumps(found, indent=1))
    else:
        printing.table(found.columns, found.rows())


def plugins(arguments: list[str]) -> None:
    if arguments:
        raise OgiveError("`ogive plugins` takes no arguments.")
    catalog = registry.discover()
    rows = [
        [plugin.name, "head" if plugin.group == "head" else f"{plugin.cls.kind} {plugin.group}", plugin.origin]
        for plugin in catalog.plugins
    ]
    printing.table(["name", "kind", "from"], sorted(rows, key=lambda row: (row[1] == "head", row[1], row[0])))
    catalog.warn()


def export(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "output"], ["quantiles"])
    load(given["run"]).export(given["output"], levels(given))
    print(f"Wrote {given['output']}")
