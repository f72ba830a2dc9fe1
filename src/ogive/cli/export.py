"""`ogive export`."""

from ogive.cli.use import keys, levels
from ogive.model.model import load


def export(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "output"], ["quantiles"])
    load(given["run"]).export(given["output"], levels(given))
    print(f"Wrote {given['output']}")
