"""The commands that use what is there: `predict`, `explain`, `evaluate`, `effects`, `export` and `plugins`."""

import json
import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ogive import files, runtime
from ogive.cli import printing
from ogive.cli.keys import flag, keys, levels, numbers, whole
from ogive.config import overrides as grammar
from ogive.core import OgiveError
from ogive.runtime import Columns, beside
from ogive.system import places
from ogive.system.importing import importing

if TYPE_CHECKING:
    from ogive.model import Targets

READING = [field.name for field in fields(files.ReadOptions)]
_ASKING = ["origin", "events", "target", "seed", "escape", "device", *READING]


def reading(given: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {key: given[key] for key in READING if key in given}
    if "na_values" in options:
        options["na_values"] = grammar.items(options["na_values"])
    if "header_row" in options:
        if not options["header_row"].isdecimal():
            raise OgiveError(f"header_row must be a line's number, not {options['header_row']}.")
        options["header_row"] = int(options["header_row"])
    return options


def _opened(given: dict[str, str], purpose: str) -> tuple["Targets", files.Table]:
    options, model = reading(given), opened_model(given, purpose)
    return model, model.first.codec.read(given["input"], **options)


def opened_model(given: dict[str, str], purpose: str) -> "Targets":
    if places.is_exported(run := places.named(given["run"])):
        raise runtime.refusal(purpose, run)
    if not places.is_checkpoint(run):
        places.model_folder(run)
    if "input" in given and not os.path.exists(places.named(given["input"])):  # noqa: PTH110 (never raises)
        files.read(given["input"])  # which says why not
    with importing():
        from ogive.api.loading import opened

    model = opened(run, given.get("device", "cpu"))
    return model.only(given["target"]) if "target" in given else model


def _check_output(given: dict[str, str]) -> Path:
    source, output = (places.named(given[key]) for key in ("input", "output"))
    if output.exists() and source.exists() and output.samefile(source):
        raise OgiveError("output is the input file, which would be lost. Choose another name.")
    files.check_writable(output)
    return output


def predict(arguments: list[str]) -> None:
    given = keys(
        arguments,
        ["run", "input", "output"],
        [*_ASKING, "quantiles", "above", "below", "total", "by", "paths", "plot", "series", "steps"],
    )
    escape, total = flag(given, "escape", True), flag(given, "total", False)
    paths, seed = whole(given, "paths"), whole(given, "seed")
    by, series = (grammar.items(given[key]) if key in given else None for key in ("by", "series"))
    limits = [numbers(given, key) for key in ("above", "below")]
    columns, output, picture = Columns(levels(given), *limits), _check_output(given), None
    if "plot" in given:
        from ogive.drawing import Plot

        Plot.checked(places.named(given["plot"]))
    elif series or "steps" in given:
        raise OgiveError(f"{'series' if series else 'steps'}= chooses what to draw, so add plot=FILE.")
    steps = whole(given, "steps") if "steps" in given else None
    beyond = {"plot=": "plot" in given, "device=": given.get("device", "cpu") != "cpu"}
    purpose = next((key for key, is_asked in beyond.items() if is_asked), "")
    if places.is_exported(places.named(given["run"])) and not purpose:
        query, exported_levels = _served(given)
        columns = columns if "quantiles" in given else Columns(exported_levels, *limits)
    else:
        query = _query(given, purpose)
    if total or by is not None:
        pieces = iter([runtime.Totals(query, total, by).frame(columns, paths, seed)])
    else:
        pieces = runtime.in_pieces(query, columns, paths, seed)
    if "plot" in given:
        from ogive.model import plot

        picture = plot(query, by, series, steps)
    print(f"Wrote {files.write_pieces(pieces, output, escape=escape):,} rows to {output}")
    if picture:
        picture.save(given["plot"])
        print(f"Wrote {given['plot']}")


def _query(given: dict[str, str], purpose: str) -> runtime.Query:
    model, table = _opened(given, purpose)
    return model.query(table, given.get("origin"), given.get("events"))


def _served(given: dict[str, str]) -> tuple[runtime.Query, list[float]]:
    """Put the input before an exported model. Also give the levels that it was exported with."""
    with importing():
        options, model = reading(given), runtime.load(given["run"])
    model = model[given["target"]] if "target" in given else model
    table = model.codec.read(given["input"], **options)
    return runtime.query_of(model, table, given.get("origin"), given.get("events")), model.quantiles


def explain(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "input", "output"], _ASKING)
    escape, seed, output = flag(given, "escape", True), whole(given, "seed"), _check_output(given)
    query = _query(given, "`ogive explain`")
    from ogive.model import explained

    parts = beside(query.table.original() if query.follows_rows else None, explained(query, seed))
    files.write(parts, output, escape=escape)
    print(f"Wrote {parts.height:,} rows to {output}")


def evaluate(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "input"], ["by", "output", "target", "device", *READING])
    if "output" in given:
        _check_output(given)
    model, table = _opened(given, "`ogive evaluate`")
    scores = model.evaluation(table, grammar.items(given["by"]) if given.get("by") else None)
    if "output" in given:
        files.write(pl.DataFrame([scores]) if isinstance(scores, dict) else scores, given["output"])
    if isinstance(scores, dict):
        print(json.dumps(scores, indent=1))
    else:
        printing.table(scores.columns, scores.rows())


def effects(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "input", "column"], ["output", "target", "device", *READING])
    if "output" in given:
        _check_output(given)
    targets, table = _opened(given, "`ogive effects`")
    from ogive import model

    frame = model.effects(targets.sole("effects"), table, given["column"])
    if "output" in given:
        files.write(frame, given["output"])
    printing.table(frame.columns, frame.rows())


def plugins(arguments: list[str]) -> None:
    if arguments:
        raise OgiveError("`ogive plugins` takes no arguments.")
    with importing():
        from ogive.plugin import registry

    catalog = registry.discover()
    rows = [
        [plugin.name, "head" if plugin.group == "head" else f"{plugin.kind} {plugin.group}", plugin.origin]
        for plugin in catalog.plugins
    ]
    printing.table(["name", "kind", "from"], sorted(rows, key=lambda row: (row[1] == "head", row[1], row[0])))
    catalog.warn()


def export(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "output"], ["quantiles", "target"])
    targets = opened_model(given, "`ogive export`")
    from ogive import model

    model.export(targets, places.named(given["output"]), levels(given))
    print(f"Wrote {given['output']}")
