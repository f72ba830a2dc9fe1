"""Every backtest, top to bottom: train on each split, score, and write."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ogive.model import Model, Summary
from ogive.run import command
from ogive.run.backtesting.result import Backtest
from ogive.run.backtesting.splitter import Split, Splitter
from ogive.run.launch import launch
from ogive.system import console, ranks


def backtest(splitter: Splitter, summary: Summary, out: Path | None, like: Any = None) -> Backtest:
    """Run a backtest, and write it to `out` if that is given.

    The caller holds `out`, and a run that was begun there is carried on. The result's frames are of the same kind
    as `like`, pandas or Polars.
    """
    with console.recording() as warnings:
        models = [_trained(split, out) for split in splitter.splits()]
        findings = splitter.score(models, summary)
    result = Backtest(findings, warnings, like)
    if out and ranks.is_first():
        result.write(out)
    return result


def _trained(split: Split, out: Path | None) -> Model:
    console.note(split.note)
    if out:  # only the first rank looks at the folder
        config = ranks.agreed(command.carried_on(split.job.config, out / split.folder) if ranks.is_first() else {})
    else:
        config = split.job.config | {"out": None}
    return launch(replace(split.job, config=config), split.fold)
