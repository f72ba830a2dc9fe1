"""One target's out-of-sample predictions with each row's errors, which is what every kind of backtest finds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import polars as pl
import torch

from ogive.drawing import FAN_LEVELS
from ogive.encoding import Codec, Examples, SeriesCodec, SeriesExamples
from ogive.files import Table
from ogive.model.fitted import BY_ROW, Fitted, summed_up
from ogive.predict import Form
from ogive.runtime import Columns, Dependence, beside
from ogive.scoring import Chunks, Judgement, judge, scorable

_ERRORS = ("crps", "mae", "coverage90", "baseline_crps", "compare_mae")


@dataclass(frozen=True)
class ScoredRows:
    """Its `frame` has a row for each prediction, and those of these columns that apply.

    - `truth`, `weight`, and `compared`, the user's own point forecast, which may be NaN;
    - `mean`, the quantiles that were asked for, and those that the report draws;
    - `predicted`, the mean or the likeliest class's chance; but for classes, `percentile` and its `normal_score`;
    - for classes, the `class_code` of the outcome, since `truth` then says whether the likeliest class is right;
    - the errors `crps`, `mae`, `coverage90`, `baseline_crps` and `compare_mae`;
    - `fold`, and `series`, which numbers the series in their order;
    - for forecasts, `step`, the time `stamp`, and `origin`, which numbers a series' forecasts in their order;
    - on a schedule, `origin_time`.
    """

    codec: Codec
    frame: pl.DataFrame
    keys: pl.DataFrame  # each row's series id and time, under the user's names; no columns for a table
    metrics: dict[str, float]
    compared: str | None = None  # the name of the user's column of forecasts
    groups: Sequence[pl.DataFrame] = ()  # each way to group the rows for alerts, as id columns
    correlation: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))  # between a forecast's steps

    @property
    def target(self) -> str:
        return self.codec.target

    @property
    def groupings(self) -> list[str]:
        """The columns by which the scores can be broken down."""
        runs = "fold" if "fold" in self.frame else "origin"
        return [name for name in ("step", runs, "series") if name in self.frame]

    @property
    def ids(self) -> pl.DataFrame:
        """The columns that name each row's series. A lone series has none."""
        return self.keys.select(pl.nth(range(len(cast(SeriesCodec, self.codec).series))))

    def __getitem__(self, column: str) -> np.ndarray:
        return self.frame[column].to_numpy()

    def of_series(self, dependence: Dependence | None) -> "ScoredRows":
        """Group the rows by series, whose steps go together as the model's `dependence` says."""
        spec = self.codec.spec
        correlation = (dependence or Dependence()).correlation(spec) if spec.horizon else self.correlation
        return replace(self, groups=[self.ids], correlation=correlation)

    def shown(self, columns: Columns) -> pl.DataFrame:
        """Return the predictions that a user asked for, and where each outcome fell, unless it is a class."""
        return self.frame[[*columns.of(self.codec).names, *([] if self.codec.transform.classes else ["percentile"])]]

    def steps(self) -> np.ndarray:
        """Return the time that each row forecasts, in steps from the earliest."""
        frequency = cast(SeriesCodec, self.codec).frequency
        ticks = frequency.ticks(self.frame["stamp"])
        return (ticks - ticks.min() + frequency.stride // 2) // frequency.stride

    def scores_by(self, grouping: str) -> pl.DataFrame:
        """Return a row for each group, with its number of rows and its mean errors."""
        _, first_rows, groups, sizes = np.unique(
            self[grouping], return_index=True, return_inverse=True, return_counts=True
        )
        scores: dict[str, np.ndarray] = {"rows": sizes}
        for name in _ERRORS:
            if name in self.frame:
                weights = np.bincount(groups, self["weight"] * ~np.isnan(self[name]))
                totals = np.bincount(groups, self["weight"] * np.nan_to_num(self[name]))
                scores[name] = totals / np.where(weights > 0, weights, np.nan)
        labels = self.ids if grouping == "series" else self.frame.select(grouping)
        return beside(labels[first_rows] if labels.width else None, pl.DataFrame(scores).fill_nan(None))


def outcome_rows(examples: Examples) -> pl.DataFrame:
    """Keep of the examples only what is needed to score their output rows, and to place a forecast's in time."""
    rows = pl.DataFrame({name: column for name in BY_ROW if (column := getattr(examples, name)) is not None})
    if isinstance(examples, SeriesExamples) and examples.step is not None:
        return rows.with_columns(stamp=examples.history.panel.stamps(examples.positions))
    return rows


def scored(
    chunks: Chunks, examples: Examples, baseline: Judgement | None, columns: Columns, codec: Codec
) -> tuple[Judgement, pl.DataFrame]:
    """Score the predictions and sum them up in one pass. The frame has the outcomes, the errors and the summary."""
    columns = Columns([*columns.levels, *FAN_LEVELS]).of(codec)
    truth = np.asarray(examples.truth)
    values, levels = np.empty((len(columns.names), len(truth))), np.empty((2, len(truth)))

    def summarised() -> Iterator[tuple[np.ndarray, Form]]:
        for rows, form in chunks:
            values[:, rows] = summed_up(form, columns)
            if not codec.transform.classes:
                levels[:, rows] = _levels(
                    form, truth[rows], None if examples.censored is None else examples.censored[rows]
                )
            yield rows, form

    judged = judge(summarised(), examples)
    _, _, weight = scorable(judged.truth, examples.censored, judged.weight)
    crps, mae = np.asarray(judged.errors)
    results = {"truth": judged.truth, "weight": weight, "crps": crps, "mae": mae, "coverage90": judged.covered}
    if baseline:
        results["baseline_crps"] = np.asarray(baseline.errors)[0]
    results["predicted"] = judged.predicted
    if codec.transform.classes:
        results["class_code"] = truth.astype(np.int64)
    else:  # an outcome on a point mass gets that mass's middle as its percentile
        results |= {"percentile": levels.mean(0), "normal_score": normal_scores(*levels)}
    return judged, pl.DataFrame(results).hstack(columns.frame(values))


def _levels(form: Form, truth: np.ndarray, censored: np.ndarray | None) -> np.ndarray:
    """Give the levels [2, rows] between which outcomes lie."""
    outcomes = torch.tensor(truth, dtype=torch.float64)
    levels = form.levels_of(outcomes, None if censored is None else torch.tensor(censored))
    return torch.stack(levels).clamp(0, 1).numpy()


def normal_scores(below: np.ndarray, up_to: np.ndarray) -> np.ndarray:
    """Draw a level between those two for each outcome, as a normal score. Right predictions give N(0, 1)."""
    drawn = below + np.random.default_rng(0).random(len(below)) * (up_to - below)
    return torch.special.ndtri(torch.from_numpy(drawn)).numpy()


def table_groups(model: Fitted, table: Table) -> list[pl.DataFrame]:
    """Give the ways to group a table's rows: by `data.group`, or else by each categorical input; and all as one."""
    names = [model.data_keys.get("group")]
    if not (names[0] and table.find(names[0])):
        names = [column.name for column in model.codec.encoders()[""].categories]
    return [*(table.original([table.require(name, "the model")]) for name in names), pl.DataFrame()]
