"""The contract between the loop of a backtest and a way of splitting the data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from ogive.config.job import Job
from ogive.core import OgiveError
from ogive.data import Prepared
from ogive.model import Model, ScoredRows, Summary
from ogive.run.preparing import prepare
from ogive.system import console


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

    def __init__(self, job: Job) -> None:
        if job.config["data"].get("test_path") is not None:
            raise OgiveError("a backtest makes its own test sets, so leave out data.test_path.")

    @abstractmethod
    def splits(self) -> list[Split]:
        """Return the runs to train, in order."""

    @abstractmethod
    def score(self, models: Sequence[Model], summary: Summary) -> Findings:
        """Score the models, one for each split. `summary` says which columns the predictions have."""


def prepared(job: Job, fold: tuple[int, int] | None = None) -> Prepared:
    """Read, split and encode the data exactly as the run of one target does, but without a word."""
    with console.silenced():
        return prepare(job, fold).data
