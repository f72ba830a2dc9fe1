"""`ogive backtest`: one ordinary run for each fold, and their mean scores."""

import statistics
from pathlib import Path

from ogive import _console, _folder
from ogive._cli import printing
from ogive._cli.train import parse
from ogive._config import overrides as grammar
from ogive._config.job import Job
from ogive._errors import OgiveError
from ogive._run import run


def backtest(arguments: list[str]) -> None:
    request = parse(arguments)
    text = grammar.value_of(request.overrides, "folds") or "5"
    if not text.isdecimal() or int(text) < 2:
        raise OgiveError(f"folds must be a whole number of 2 or more, not {text}.")
    folds = int(text)
    config = request._replace(overrides=[o for o in request.overrides if grammar.split(o)[1] != "folds"]).config()
    if request.multirun or config.get("resume") or config["data"].get("test_path"):
        raise OgiveError("a backtest makes its own folds, so it takes none of -m, resume and data.test_path.")
    out = Path(config.get("out") or _folder.fresh_name("backtest")).expanduser()
    _folder.refuse_if_used(out)

    results = []
    for fold in range(folds):
        _console.note(f"Fold {fold + 1} of {folds}")
        if model := run(Job(config | {"out": str(out / f"fold{fold + 1}")}), (fold, folds)):
            results.append(model.metrics)
    if not results:  # not the first rank
        return

    shared = [key for key in results[0] if key.startswith(("test/", "baseline/", "val/"))]
    means = {key: statistics.fmean(r[key] for r in results) for key in shared if all(key in r for r in results)}
    each = {f"fold{fold + 1}/{key}": result[key] for fold, result in enumerate(results) for key in means}
    _folder.write_metrics(out, {"folds": folds, **means, **each})
    columns = [key for key in (*(f"test/{name}" for name in printing.SCORES), "baseline/crps") if key in means]
    labelled = [*((str(fold + 1), result) for fold, result in enumerate(results)), ("mean", means)]
    printing.table(["fold", *columns], [[label, *(result[key] for key in columns)] for label, result in labelled])
    print(f"\nScores: {out / 'metrics.json'}")
