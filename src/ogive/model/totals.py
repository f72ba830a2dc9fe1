"""Sums over the horizon and over groups of series, from joint paths that are drawn a few series at a time."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ogive.core import OgiveError, listing
from ogive.encoding import SeriesCodec, SeriesExamples, covariates
from ogive.model.fitted import summed_up
from ogive.model.query import Query, path_names
from ogive.predict import Draws
from ogive.runtime import Columns, side_by_side
from ogive.system import console

_FEWEST_DRAWS, _MOST_DRAWS = 1000, 10_000  # paths: enough for a 5% quantile, and as many as improve it
_WORK = 40_000_000  # numbers that are drawn, within those limits: about a second's worth
_FEWEST_STRETCHES = 5  # held out, below which shared shocks are hardly known


class Totals:
    """One sum for each group, and for each step too unless `total`. With no `by`, each series is a group."""

    def __init__(self, query: Query, total: bool, by: Sequence[str] | None) -> None:
        self._query, self._horizon = query, query.targets.first.codec.spec.horizon
        if not self._horizon:
            raise OgiveError(
                "total and by add up the steps and series of a forecast, and this model forecasts no steps ahead. "
                "For a sum of rows whose errors are unrelated, add up distribution(frame).paths()."
            )
        query.copula.check()
        self._steps = 1 if total else self._horizon  # the sums of each group
        examples = cast(SeriesExamples, query.first_examples)
        table, panel = examples.history.table, examples.history.panel

        names = panel.ids.columns if by is None else list(dict.fromkeys(table.require(name, "by") for name in by))
        self.levels = [covariates.levels(table, panel, name, "by") for name in names]
        """For each of those columns, the level of each of the panel's series."""
        if by is None:
            codes = [np.arange(panel.count)]
        else:  # with the zeros, `by=[]` makes one group
            codes = [np.zeros(panel.count, np.int64), *map(covariates.codes, self.levels)]
        _, leaders, self.group = np.unique(
            np.stack(codes, 1)[query.series], return_index=True, return_inverse=True, axis=0
        )

        key_columns = [level.gather(query.series[leaders].repeat(self._steps)) for level in self.levels]
        if not total:
            leaders_keys = cast(pl.DataFrame, examples.keys)[self._rows(leaders)]
            key_columns += leaders_keys.get_columns()[panel.ids.width :]  # the time
        self.keys = pl.DataFrame(key_columns)
        if len(leaders) < len(self.group):
            self._require_one_origin(examples, leaders)
            self._warn_of_unknown_shocks(names)

    def frame(self, columns: Columns, paths: int = 0, seed: int = 0) -> pl.DataFrame:
        """Those columns, and that many of the draws themselves as `path1` and so on."""
        targets, count = self._query.targets, (self.group.max() + 1) * self._steps
        self._query.copula.require_room(count, paths)
        draws = max(paths, int(np.clip(_WORK // (len(self.group) * self._horizon), _FEWEST_DRAWS, _MOST_DRAWS)))
        names, means = [*columns.names, *path_names(paths)], self._means()
        results = np.empty((len(targets), len(names), count))
        for rows, sums in self._drawn_sums(draws, seed):
            for target, drawn in enumerate(sums):
                summary = summed_up(Draws(torch.from_numpy(np.sort(drawn.numpy())), means[target, rows]), columns)
                results[target, :, rows] = np.vstack([summary, drawn[:, :paths].T.numpy()])
        frames = {
            target: pl.DataFrame(dict(zip(names, values, strict=True)))
            for target, values in zip(targets, results, strict=True)
        }
        return side_by_side(frames, [self.keys] * len(frames))

    def _drawn_sums(self, draws: int, seed: int) -> Iterator[tuple[slice, Tensor]]:
        """Output rows, with their draws [targets, rows, draws], as each group is completed."""
        order, size = np.argsort(self.group, kind="stable"), self._query.copula.at_once(draws)
        carried: Tensor | float = 0.0  # the sum so far of the group that the last chunk left open
        with console.progress("Drawing paths", len(order)) as show:
            for start in range(0, len(order), size):
                chosen, stop = order[start : start + size], start + size
                groups = self.group[chosen]
                first, last = groups[0], groups[-1]
                sums = torch.zeros(len(self._query.targets), last - first + 1, self._steps, draws, dtype=torch.float64)
                sums[:, 0] = carried
                sums.index_add_(1, torch.from_numpy(groups - first), self._paths(chosen, draws, seed))
                is_open = stop < len(order) and self.group[order[stop]] == last
                carried, completed = (sums[:, -1], sums[:, :-1]) if is_open else (0.0, sums)
                yield slice(first * self._steps, (first + completed.shape[1]) * self._steps), completed.flatten(1, 2)
                show(stop)

    def _rows(self, forecasts: np.ndarray) -> np.ndarray:
        """The output rows of those forecasts' steps."""
        return (forecasts[:, None] * self._horizon + np.arange(self._horizon)).ravel()

    def _means(self) -> Tensor:
        """[targets, sums], from the very numbers that `predict` gives for each step."""
        only_the_mean = Columns(())
        means = torch.stack([model.summarised(each, only_the_mean)["mean"].to_torch() for model, each in self._query])
        by_forecast = means.view(len(means), len(self.group), self._steps, -1).sum(-1)
        sums = means.new_zeros(len(means), self.group.max() + 1, self._steps)
        return sums.index_add_(1, torch.from_numpy(self.group), by_forecast).flatten(1)

    def _paths(self, chosen: np.ndarray, draws: int, seed: int) -> Tensor:
        """[targets, chosen, steps, draws] joint draws for the chosen forecasts."""
        paths, all_outputs = [], len(self.group) * self._horizon
        for (model, examples), scores in zip(self._query, self._query.copula.scores(chosen, draws, seed), strict=True):
            form = model.form(cast(SeriesExamples, examples).only(self._rows(chosen), self._horizon), all_outputs)
            paths.append(form.drawn(scores).view(len(chosen), self._steps, -1, draws).sum(2))
        return torch.stack(paths)

    def _require_one_origin(self, examples: SeriesExamples, leaders: np.ndarray) -> None:
        """Each forecast must begin when the first of its group does."""
        panel, series = examples.history.panel, self._query.series
        ticks, leader_of = examples.ticks[:: self._horizon], leaders[self.group]
        if len(strays := np.flatnonzero(ticks != ticks[leader_of])):
            begins = panel.clock.single(panel.stamps_at(series, ticks))
            one, other = (
                f"{panel.name(series[forecast])} is forecast from {begins[int(forecast)]}"
                for forecast in (leader_of[strays[0]], strays[0])
            )
            raise OgiveError(
                f"series that end at different times cannot be added up: {one}, and {other}. Give origin=, the last "
                "known time, to forecast all from there."
            )

    def _warn_of_unknown_shocks(self, names: list[str]) -> None:
        model = self._query.targets.first
        if unseen := [name for name in names if name not in cast(SeriesCodec, model.codec).grouping()]:
            console.warn(
                f"training did not see {listing(unseen)}, so shocks that its groups share were not learned, and the "
                "totals' intervals may be too narrow. Train with it in data.static."
            )
        if model.dependence and 0 < model.dependence.stretches < _FEWEST_STRETCHES:
            console.warn(
                f"how far the series move together was learned from only {model.dependence.stretches} held-out "
                "horizons, so the totals' intervals are rough. Add history."
            )
