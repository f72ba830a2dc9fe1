"""A model as users have it: a fitted model for each target, and the copula's correlation between the targets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ogive.core import OgiveError, suggestion
from ogive.core.arguments import converted
from ogive.encoding import Examples, SeriesExamples
from ogive.files import Table
from ogive.model.fitted import Fitted
from ogive.runtime import Query, beside
from ogive.scoring import raw_ensemble_scores

_MOST_VALUES, _BINS = 31, 10  # a number with more values than a month has days is put into so many bins


class Targets(Mapping[str, Fitted]):
    """By the target's name. Most models have just one.

    `correlation` is that of the targets' normal scores at one step, and `metrics` are those of the whole run.
    """

    def __init__(
        self, models: Sequence[Fitted], correlation: Sequence[Sequence[float]], metrics: dict[str, Any]
    ) -> None:
        self._models = {model.codec.target: model for model in models}
        if {len(models), len(correlation), *map(len, correlation)} != {len(self._models)}:
            raise ValueError("the targets do not match their correlations")
        self.correlation, self.metrics = correlation, metrics
        self.first = models[0]
        """It speaks for all of them in what they share: the plugin, the task, and how data is read."""

    @classmethod
    def of_one(cls, model: Fitted) -> "Targets":
        return cls([model], [[1.0]], model.metrics)

    def __getitem__(self, target: str) -> Fitted:
        return self._models[target]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def only(self, target: str) -> "Targets":
        """The model of one of the targets, whose metrics are named as if there were no other."""
        if target not in self:
            raise OgiveError(f'this model has no target "{target}". {suggestion(target, self)}')
        if len(self) == 1:
            return self
        marker = f"/{target}/"
        paths = {f"/{key}": value for key, value in self.metrics.items()}
        metrics = {path.replace(marker, "/", 1)[1:]: value for path, value in paths.items() if marker in path}
        return Targets.of_one(replace(self[target], metrics=metrics))

    def sole(self, purpose: str) -> Fitted:
        """The only target's model. If there are several, the error says that `purpose` needs one."""
        if len(self) > 1:
            target = self.first.codec.target
            raise OgiveError(
                f'{purpose} is for one target at a time. Use model["{target}"], or in a command, target={target}.'
            )
        return self.first

    def query(self, table: Table, origin: Any = None, events: Any = None) -> Query[Fitted]:
        """Encode a table for each of the targets."""
        return Query(self, self.correlation, table, origin, events)

    def evaluation(self, table: Table, by: Any) -> Any:
        """Every target's scores on a labelled table; with `by`, a frame of them."""
        names = list(dict.fromkeys(table.require(name, "by") for name in converted(by, Sequence[str], "by")))
        if names:
            return stacked({target: _scores_by(model, table, names) for target, model in self.items()})
        return by_target({target: _scores(model, model.codec.to_score(table)) for target, model in self.items()})


def _scores(model: Fitted, examples: Examples) -> dict[str, float]:
    return model.judge(examples).scores | raw_ensemble_scores(examples)


def _scores_by(model: Fitted, table: Table, names: Sequence[str]) -> pl.DataFrame:
    examples = model.codec.to_score(table)
    scored_table = examples.history.table if isinstance(examples, SeriesExamples) else table
    scored_rows = scored_table.take(np.asarray(examples.rows)).original()
    keys, levels = model.data_keys, []
    codes = [
        *keys.get("categorical", ()),
        *keys.get("static", ()),
        *getattr(model.codec, "series", ()),
        keys.get("group"),
    ]
    for column in map(scored_rows.get_column, names):
        is_measured = column.dtype.is_numeric() and column.name not in map(table.find, filter(None, codes))
        levels.append(_binned(column) if is_measured and column.n_unique() > _MOST_VALUES else column)
    scores = model.scores_by(examples, pl.DataFrame(levels))
    return scores.cast({scores.columns[at]: pl.String for at, level in enumerate(levels) if level.dtype == pl.Enum})


def _binned(numbers: pl.Series) -> pl.Series:
    """Put numbers into about ten bins of equal size, named like "18 to 24". Equal numbers share a bin."""
    values = numbers.cast(pl.Float64).fill_nan(None)
    bins = (values.rank("min").cast(pl.Int64) - 1) * _BINS // values.count()
    ends = pl.DataFrame({"bin": bins, "value": values}).drop_nulls().group_by("bin")
    rows = ends.agg(low=pl.min("value"), high=pl.max("value")).sort("bin").rows()
    for digits in range(5, 18):  # as few as tell the bins apart
        names = {at: " to ".join(dict.fromkeys(f"{end:.{digits}g}" for end in ends)) for at, *ends in rows}
        if len(set(names.values())) == len(names):
            break
    return bins.replace_strict(names, return_dtype=pl.Enum(list(names.values()))).alias(numbers.name)


def stacked(frames: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Put the targets' frames one after another. With several, a first column names the target."""
    if len(frames) == 1:
        return next(iter(frames.values()))
    parts = [beside(frame, pl.DataFrame({"target": [name] * frame.height})) for name, frame in frames.items()]
    whole = pl.concat(parts, how="diagonal_relaxed")
    return whole.select("target", pl.exclude("target"))


def by_target(scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Merge the targets' scores. With several, `test/crps` of u becomes `test/u/crps`, and `crps` becomes `u/crps`."""
    if len(scores) == 1:
        return next(iter(scores.values()))
    return {
        key.replace("/", f"/{target}/", 1) if "/" in key else f"{target}/{key}": value
        for target, target_scores in scores.items()
        for key, value in target_scores.items()
    }
