"""What every backtest shares: the contract of a splitter, the result, and the loop that trains, scores and writes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from ogive import files
from ogive.config.job import Job
from ogive.core import OgiveError, listing
from ogive.data import Prepared
from ogive.model import ScoredRows, Targets, alerts_of, stacked
from ogive.report import alert_names, backtest_page, backtest_summary
from ogive.run import command, folder
from ogive.run.launch import launch
from ogive.run.preparing import prepare
from ogive.runtime import Columns
from ogive.system import atomic, console, places, ranks


class Split(NamedTuple):
    """One ordinary run that a backtest needs."""

    job: Job
    folder: str  # its name within the backtest's folder
    note: str  # said as its training begins
    fold: tuple[int, int] | None = None  # which of how many folds it is tested on


class Findings(NamedTuple):
    """How the models did on the rows that they had not seen."""

    predictions: pl.DataFrame
    metrics: dict[str, Any]
    targets: Sequence[ScoredRows]
    description: str  # a sentence or two for the top of the report


class Splitter(ABC):
    """Decides what each model of a backtest learns from, and what it is scored on.

    Making one checks its arguments, so that a mistake shows before any training.
    """

    @abstractmethod
    def splits(self) -> list[Split]:
        """Return the runs to train, in order."""

    @abstractmethod
    def score(self, models: Sequence[Targets], columns: Columns) -> Findings:
        """Score the models, one for each split. The predictions have those `columns`."""


def refuse_test_path(job: Job) -> None:
    if job.config["data"].get("test_path") is not None:
        raise OgiveError("a backtest makes its own test sets, so leave out data.test_path.")


def prepared(job: Job, fold: tuple[int, int] | None = None) -> Prepared:
    """Read, split and encode the data exactly as the run of one target does, but without a word."""
    with console.silenced():
        return prepare(job, fold).data


class Backtest:
    """The result of `ogive.backtest`, and of `Model.backtest`.

    Attributes:
        predictions: a frame with each prediction beside its outcome, and the `percentile`, from 0 to 1, at which
            that outcome fell.
        alerts: a frame of the series, or a table's groups, whose bias or coverage is beyond chance. It is empty when
            all is well.
        metrics: a dict of the scores, as in `metrics.json`.
        by_step: a frame of the scores at each step ahead, or None if the model does not forecast.
        by_series: a frame of the scores of each series, or None for a table.
    """

    def __init__(self, findings: Findings, alerts: dict[str, pl.DataFrame], warnings: Sequence[str], like: Any) -> None:
        frames = {
            "predictions": findings.predictions,
            "alerts": stacked(alerts),
            "by_step": _scores_by("step", findings.targets),
            "by_series": _scores_by("series", findings.targets),
        }
        self._frames = {name: frame for name, frame in frames.items() if frame is not None}
        self._page = backtest_page(findings.targets, alerts, findings.description, warnings)
        self._summary = backtest_summary(findings.description, findings.metrics, alerts)

        for_the_user = {name: files.like(frame, like) for name, frame in self._frames.items()}
        self.metrics = findings.metrics
        self.predictions = for_the_user["predictions"]
        self.alerts = for_the_user["alerts"]
        self.by_step: Any = for_the_user.get("by_step")
        self.by_series: Any = for_the_user.get("by_series")

    def __repr__(self) -> str:
        unit = next(unit for unit in ("folds", "origins", "rows") if unit in self.metrics)
        parts = ".metrics, .alerts, .predictions and .report(path)"
        return f"<ogive backtest from {self.metrics[unit]:,} {unit}: see {parts}>"

    def _repr_html_(self) -> str:
        return self._summary

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report, which leads with the alerts.

        Args:
            path: the HTML file to write.
        """
        atomic.write(places.named(path), self._page)

    def write(self, out: Path) -> None:
        """Write the frames as CSV files, the report and `metrics.json`.

        Args:
            out: the folder to write them in.
        """
        for name, frame in self._frames.items():
            files.write(frame, out / f"{name}.csv")
        self.report(out / "report.html")
        folder.write_metrics(out, self.metrics)


def _scores_by(grouping: str, targets: Sequence[ScoredRows]) -> pl.DataFrame | None:
    scores = {rows.target: rows.scores_by(grouping) for rows in targets if grouping in rows.groupings}
    return stacked(scores) if scores else None


def backtest(splitter: Splitter, columns: Columns, out: Path | None, like: Any = None) -> Backtest:
    """Run a backtest, and write it to `out` if that is given.

    The caller holds `out`, and a run that was begun there is carried on. The result's frames are of the same kind
    as `like`, pandas or Polars.
    """
    with console.recording() as warnings:
        models = [_trained(split, out) for split in splitter.splits()]
        findings = splitter.score(models, columns)
    alerts = {rows.target: alerts_of(rows) for rows in findings.targets}
    for target, frame in alerts.items():
        _warn_of_alerts(target, frame)
    result = Backtest(findings, alerts, warnings, like)
    if out and ranks.is_first():
        result.write(out)
    return result


def _warn_of_alerts(target: str, alerts: pl.DataFrame) -> None:
    if alerts.height:
        names = [f"{name} ({fault})" for name, fault in zip(alert_names(alerts), alerts["fault"], strict=True)]
        console.warn(f'the outcomes of "{target}" are off by more than chance for {listing(names, 5)}. See the alerts.')


def _trained(split: Split, out: Path | None) -> Targets:
    console.note(split.note)
    if out:  # only the first rank looks at the folder
        config = ranks.agreed(command.carried_on(split.job.config, out / split.folder) if ranks.is_first() else {})
    else:
        config = split.job.config | {"out": None}
    return launch(replace(split.job, config=config), split.fold)
