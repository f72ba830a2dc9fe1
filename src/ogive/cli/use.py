"""The commands that use what is there: `predict`, `explain`, `evaluate`, `export` and `plugins`."""

import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl

from ogive import files
from ogive.api.loading import opened
from ogive.cli import printing
from ogive.config import overrides as grammar
from ogive.core import OgiveError, suggestion
from ogive.drawing import Plot
from ogive.model import Fitted, Model, Question, Summary, Totals, beside, explained, plot, streaming
from ogive.plugin import registry
from ogive.system import places

_READING = [field.name for field in fields(files.ReadOptions)]
_ASKING = ["origin", "target", "seed", "escape", "device", *_READING]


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
    model = _model(given)
    return model, model.codec.read(given["input"], **options)


def _model(given: dict[str, str]) -> Fitted:
    model = opened(given["run"], given.get("device", "cpu"))
    return model.alone(given["target"]) if "target" in given else model


def _check_output(given: dict[str, str]) -> Path:
    source, output = (places.named(given[key]) for key in ("input", "output"))
    if output.exists() and source.exists() and output.samefile(source):
        raise OgiveError("output is the input file, which would be lost. Choose another name.")
    files.check_writable(output)
    return output


def _flag(given: dict[str, str], key: str, otherwise: bool) -> bool:
    if (text := given.get(key, str(otherwise)).lower()) not in ("true", "false"):
        raise OgiveError(f"{key} must be true or false, not {text}.")
    return text == "true"


def _whole(given: dict[str, str], key: str) -> int:
    if not (text := given.get(key, "0")).isdecimal():
        raise OgiveError(f"{key} must be a whole number, not {text}.")
    return int(text)


def predict(arguments: list[str]) -> None:
    given = keys(
        arguments,
        ["run", "input", "output"],
        [*_ASKING, "quantiles", "above", "below", "total", "by", "paths", "plot", "series"],
    )
    escape, total, paths, seed = (
        _flag(given, "escape", True),
        _flag(given, "total", False),
        _whole(given, "paths"),
        _whole(given, "seed"),
    )
    by, series = (grammar.items(given[key]) if key in given else None for key in ("by", "series"))
    summary, output = (
        Summary(levels(given), *(_numbers(given, key) for key in ("above", "below"))),
        _check_output(given),
    )
    if "plot" in given:
        Plot.checked(places.named(given["plot"]))
    elif series:
        raise OgiveError("series= chooses what to draw, so add plot=FILE.")
    question = Question(*_opened(given), given.get("origin"))
    if total or by is not None:
        pieces = iter([Totals(question, total, by).frame(summary, paths, seed)])
    else:
        pieces = streaming.in_pieces(question, summary, paths, seed)
    picture = plot(question, by, series) if "plot" in given else None
    rows = files.write_pieces(pieces, output, escape=escape)
    print(f"Wrote {rows:,} rows to {output}")
    if picture:
        picture.save(given["plot"])
        print(f"Wrote {given['plot']}")


def explain(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "input", "output"], _ASKING)
    escape, seed, output = _flag(given, "escape", True), _whole(given, "seed"), _check_output(given)
    question = Question(*_opened(given), given.get("origin"))
    parts = _beside_input(question, explained(question, seed))
    files.write(parts, output, escape=escape)
    print(f"Wrote {parts.height:,} rows to {output}")


def _beside_input(question: Question, found: pl.DataFrame) -> pl.DataFrame:
    return beside(question.table.original(), found) if question.examples[0].keys is None else found


def evaluate(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "input"], ["by", "output", "target", "device", *_READING])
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
    given = keys(arguments, ["run", "output"], ["quantiles", "target"])
    Model(_model(given)).export(given["output"], levels(given))
    print(f"Wrote {given['output']}")
