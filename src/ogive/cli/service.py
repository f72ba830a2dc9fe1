"""The commands that keep a saved model in service: `ogive update`, and `ogive backtest run=`."""

from ogive.cli import printing
from ogive.cli.keys import keys, levels
from ogive.cli.use import READING, opened_model, reading
from ogive.config import overrides as grammar
from ogive.model import store, updated
from ogive.run import backtesting, folder
from ogive.runtime import Columns
from ogive.system import places


def update(arguments: list[str]) -> None:
    given = keys(arguments, ["run", "input", "out"], ["events", "target", *READING])
    model, out = opened_model(given, "`ogive update`"), places.named(given["out"])
    with folder.held(out):
        folder.refuse_if_used(out)
        new = updated(model, given["input"], given.get("events"), **reading(given))
        store.save(new, out / "model")
        folder.write_metrics(out, new.metrics)
    printing.each_target(new.metrics, printing.update_summary)
    print(f"\nModel: {out / 'model'}")


def check(arguments: list[str]) -> None:
    optional = ["out", "start", "every", "compare", "events", "quantiles", "target", "device", *READING]
    given = keys(arguments, ["run", "input"], optional)
    model, out = opened_model(given, "`ogive backtest`"), places.named(given.get("out") or folder.fresh_name("check"))
    table = model.first.codec.read(given["input"], **reading(given))
    compare = grammar.items(given["compare"]) if "compare" in given else None
    splitter = backtesting.InService(model, table, given.get("start"), given.get("every"), compare, given.get("events"))
    with folder.held(out):
        folder.refuse_if_used(out)
        result = backtesting.backtest(splitter, Columns(levels(given)), out)
    printing.each_target(result.metrics, printing.scores_beside_baseline)
    printing.backtest_files(result.alerts.height, out)
