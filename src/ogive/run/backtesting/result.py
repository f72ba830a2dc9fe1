"""What every backtest returns and writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ogive import files
from ogive.model import ScoredRows, stacked
from ogive.report import backtest_page
from ogive.run import folder
from ogive.run.backtesting.splitter import Findings
from ogive.system import atomic, places


class Backtest:
    """The result of `ogive.backtest`.

    Attributes:
        predictions: a frame with each prediction beside its outcome.
        metrics: a dict of the scores, as in `metrics.json`.
        by_step: a frame of the scores at each step ahead, or None if the model does not forecast.
        by_series: a frame of the scores of each series, or None for a table.
    """

    def __init__(self, findings: Findings, warnings: Sequence[str], like: Any) -> None:
        frames = {
            "predictions": findings.predictions,
            "by_step": _scores_by("step", findings.targets),
            "by_series": _scores_by("series", findings.targets),
        }
        self._frames = {name: frame for name, frame in frames.items() if frame is not None}
        self._page = backtest_page(findings.targets, findings.description, warnings)

        for_the_user = {name: files.like(frame, like) for name, frame in self._frames.items()}
        self.metrics = findings.metrics
        self.predictions = for_the_user["predictions"]
        self.by_step: Any = for_the_user.get("by_step")
        self.by_series: Any = for_the_user.get("by_series")

    def __repr__(self) -> str:
        unit = "folds" if "folds" in self.metrics else "origins"
        return f"<ogive backtest from {self.metrics[unit]:,} {unit}: see .metrics, .predictions and .report(path)>"

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report, which is one HTML file."""
        atomic.write(places.named(path), self._page)

    def write(self, out: Path) -> None:
        """Write the frames, the report and the scores into a folder."""
        for name, frame in self._frames.items():
            files.write(frame, out / f"{name}.csv")
        self.report(out / "report.html")
        folder.write_metrics(out, self.metrics)


def _scores_by(grouping: str, targets: Sequence[ScoredRows]) -> pl.DataFrame | None:
    scores = {rows.target: rows.scores_by(grouping) for rows in targets if grouping in rows.groupings}
    return stacked(scores) if scores else None
