"""Sums over the horizon and over groups of series, from joint paths that are drawn a few series at a time."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ogive.core import OgiveError, listing
from ogive.encoding import SeriesCodec, SeriesExamples, covariates
from ogive.model.question import Question
from ogive.model.summary import Summary, path_names, side_by_side
from ogive.predict import Draws
from ogive.system import console

_FEWEST_DRAWS, _MOST_DRAWS, _WORK = 1000, 10_000, 40_000_000
_FEWEST_STRETCHES = 5


class Totals:
    """One sum for each group, and for each step too unless `total`. With no `by`, each series is a group."""

    def __init__(self, question: Question, total: bool, by: Sequence[str] | None) -> None:
        self._question, self._horizon = question, question.fitted.codec.spec.horizon
        if not self._horizon:
            raise OgiveError(
                "total and by add up the steps and series of a forecast, and this model forecasts no steps ahead. "
                "For a sum of rows whose errors are unrelated, add up distribution(frame).paths()."
            )
        question.copula.check()
        self._steps, examples = 1 if total else self._horizon, cast(SeriesExamples, question.examples[0])
        table, panel, keys = examples.history.table, examples.history.panel, cast(pl.DataFrame, examples.keys)
        names = panel.ids.columns if by is None else list(dict.fromkeys(table.require(name, "by") for name in by))
        self.levels = [covariates.levels(table, panel, name, "by") for name in names]  # of the panel's series
        codes = [np.zeros(panel.count, np.int64), *map(covariates.codes, self.levels)]
        codes = [np.arange(panel.count)] if by is None else codes
        _, heads, self.group = np.unique(np.stack(codes, 1)[question.series], True, True, axis=0)
        self.keys = pl.DataFrame([level.gather(question.series[heads].repeat(self._steps)) for level in self.levels])
        if not total:
            self.keys = pl.DataFrame([*self.keys, *keys[self._rows(heads)].get_columns()[panel.ids.width :]])
        if len(heads) < len(self.group):
            self._check(examples, heads, names)

    def _rows(self, forecasts: np.ndarray) -> np.ndarray:
        return (forecasts[:, None] * self._horizon + np.arange(self._horizon)).ravel()

    def _check(self, examples: SeriesExamples, heads: np.ndarray, names: list[str]) -> None:
        panel, series, fitted = examples.history.panel, self._question.series, self._question.fitted
        begins = panel.clock.single(panel.stamps_at(series, ticks := examples.ticks[:: self._horizon]))
        if len(odd := np.flatnonzero(ticks != ticks[heads[self.group]])):
            one, other = (
                f"{panel.name(series[at])} is forecast from {begins[int(at)]}"
                for at in (heads[self.group[odd[0]]], odd[0])
            )
            raise OgiveError(
                f"series that end at different times cannot be added up: {one}, and {other}. Give origin=, the last "
                "known time, to forecast all from there."
            )
        if unknown := [name for name in names if name not in cast(SeriesCodec, fitted.codec).grouping()]:
            console.warn(
                f"training did not see {listing(unknown)}, so shocks that its groups share were not learned, and the "
                "totals' intervals may be too narrow. Train with it in data.static."
            )
        if fitted.dependence and 0 < fitted.dependence.stretches < _FEWEST_STRETCHES:
            console.warn(
                f"how far the series move together was learned from only {fitted.dependence.stretches} held-out "
                "horizons, so the totals' intervals are rough. Add history."
            )

    def frame(self, summary: Summary, paths: int = 0, seed: int = 0) -> pl.DataFrame:
        """With that many of the draws themselves, as `path1` and so on."""
        question, copula, count = self._question, self._question.copula, (self.group.max() + 1) * self._steps
        copula.require_room(count, paths)
        draws = max(paths, int(np.clip(_WORK // (len(self.group) * self._horizon), _FEWEST_DRAWS, _MOST_DRAWS)))
        means, order = self._means(), np.argsort(self.group, kind="stable")
        values = np.empty((len(question.parts), len(summary.names) + paths, count))
        carried: Tensor | float = 0.0  # the sum so far of the group that the last chunk left open
        with console.progress("Drawing paths", len(order)) as show:
            for start in range(0, len(order), size := copula.at_once(draws)):
                group = self.group[chosen := order[start : start + size]]
                sums = torch.zeros(len(values), group[-1] - group[0] + 1, self._steps, draws, dtype=torch.float64)
                sums[:, 0] = carried
                sums.index_add_(1, torch.from_numpy(group - group[0]), self._paths(chosen, draws, seed))
                is_open = start + size < len(order) and self.group[order[start + size]] == group[-1]
                carried, done = (sums[:, -1], sums[:, :-1]) if is_open else (0.0, sums)
                rows = slice(group[0] * self._steps, (group[0] + done.shape[1]) * self._steps)
                for own, mean, drawn in zip(values, means, done.flatten(1, 2), strict=True):
                    own[:, rows] = np.vstack(
                        [
                            summary.of(Draws(torch.from_numpy(np.sort(drawn.numpy())), mean[rows])),
                            drawn[:, :paths].T.numpy(),
                        ]
                    )
                show(start + size)
        names = [*summary.names, *path_names(paths)]
        frames = {
            name: pl.DataFrame(dict(zip(names, own, strict=True)))
            for name, own in zip(question.parts, values, strict=True)
        }
        return side_by_side(frames, [self.keys] * len(frames))

    def _means(self) -> Tensor:
        """[targets, sums], from the very numbers that `predict` gives for each step."""
        question = self._question
        pairs = zip(question.parts.values(), question.examples, strict=True)
        each = torch.stack([part.summarised(examples, Summary(()))["mean"].to_torch() for part, examples in pairs])
        each = each.view(len(each), len(self.group), self._steps, -1).sum(-1)
        sums = each.new_zeros(len(each), self.group.max() + 1, self._steps)
        return sums.index_add_(1, torch.from_numpy(self.group), each).flatten(1)

    def _paths(self, chosen: np.ndarray, draws: int, seed: int) -> Tensor:
        """[targets, chosen, steps, draws]"""
        question, found = self._question, []
        scores = question.copula.scores(chosen, draws, seed)
        for part, examples, own in zip(question.parts.values(), question.examples, scores, strict=True):
            form = part.form(cast(SeriesExamples, examples).only(self._rows(chosen), self._horizon))
            found.append(form.drawn(own).view(len(chosen), self._steps, -1, draws).sum(2))
        return torch.stack(found)
