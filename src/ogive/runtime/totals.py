"""Sums over the horizon and over groups of series, from joint paths that are drawn a few series at a time."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import polars as pl

from ogive.core import OgiveError, listing
from ogive.encoding import SeriesCodec, SeriesExamples, static
from ogive.runtime import driver
from ogive.runtime.columns import Columns, side_by_side
from ogive.runtime.query import Query, path_names
from ogive.system import console

_FEWEST_DRAWS, _MOST_DRAWS = 1000, 10_000  # paths: enough for a 5% quantile, and as many as improve it
_WORK = 40_000_000  # numbers that are drawn, within those limits: about a second's worth
_FEWEST_STRETCHES = 5  # held out, below which shared shocks are hardly known


class _SortedDraws:
    """Reads rows of sorted draws, whose `means` are known exactly. Every quantile is one of the draws."""

    def __init__(self, means: np.ndarray) -> None:
        self._means = means

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._means

    def quantiles(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return values[:, (levels * values.shape[1]).astype(np.int64)]

    def cdf(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        return (values[..., None] <= points[:, None]).mean(1)


class Totals:
    """One sum for each group, and for each step too unless `total`. With no `by`, each series is a group."""

    def __init__(self, query: Query, total: bool, by: Sequence[str] | None) -> None:
        self._query, self._horizon = query, query.first.codec.spec.horizon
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
        self.levels = [static.levels(table, panel, name, "by") for name in names]
        """For each of those columns, the level of each of the panel's series."""
        if by is None:
            codes = [np.arange(panel.count)]
        else:  # with the zeros, `by=[]` makes one group
            codes = [np.zeros(panel.count, np.int64), *map(static.codes, self.levels)]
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
        targets, count = self._query.models, (self.group.max() + 1) * self._steps
        self._query.copula.require_room(count, paths)
        draws = max(paths, int(np.clip(_WORK // (len(self.group) * self._horizon), _FEWEST_DRAWS, _MOST_DRAWS)))
        names, means = [*columns.names, *path_names(paths)], self._means()
        results = np.empty((len(targets), len(names), count))
        for rows, sums in self._drawn_sums(draws, seed):
            for target, drawn in enumerate(sums):
                summary = columns.read(np.sort(drawn), _SortedDraws(means[target, rows]))
                results[target, :, rows] = np.vstack([summary, drawn[:, :paths].T])
        frames = {
            target: pl.DataFrame(dict(zip(names, values, strict=True)))
            for target, values in zip(targets, results, strict=True)
        }
        return side_by_side(frames, [self.keys] * len(frames))

    def _drawn_sums(self, draws: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Output rows, with their draws [targets, rows, draws], as each group is completed."""
        order, size = np.argsort(self.group, kind="stable"), self._query.copula.at_once(draws)
        carried: np.ndarray | float = 0.0  # the sum so far of the group that the last chunk left open
        with console.progress("Drawing paths", len(order)) as show:
            for start in range(0, len(order), size):
                chosen, stop = order[start : start + size], start + size
                groups = self.group[chosen]
                first, last = groups[0], groups[-1]
                sums = np.zeros((len(self._query.models), last - first + 1, self._steps, draws))
                sums[:, 0] = carried
                for group, paths in zip(groups - first, self._paths(chosen, draws, seed).swapaxes(0, 1), strict=True):
                    sums[:, group] += paths
                is_open = stop < len(order) and self.group[order[stop]] == last
                carried, completed = (sums[:, -1], sums[:, :-1]) if is_open else (0.0, sums)
                rows = slice(first * self._steps, (first + completed.shape[1]) * self._steps)
                yield rows, completed.reshape(len(sums), -1, draws)
                show(stop)

    def _rows(self, forecasts: np.ndarray) -> np.ndarray:
        """The output rows of those forecasts' steps."""
        return (forecasts[:, None] * self._horizon + np.arange(self._horizon)).ravel()

    def _means(self) -> np.ndarray:
        """[targets, sums], from the very numbers that `predict` gives for each step."""
        only_the_mean = Columns(())
        means = np.array([driver.summarised(model.backend(x), x, only_the_mean)["mean"] for model, x in self._query])
        by_forecast = means.reshape(len(means), len(self.group), self._steps, -1).sum(-1)
        sums = np.zeros((self.group.max() + 1, len(means), self._steps))
        np.add.at(sums, self.group, by_forecast.swapaxes(0, 1))
        return sums.swapaxes(0, 1).reshape(len(means), -1)

    def _paths(self, chosen: np.ndarray, draws: int, seed: int) -> np.ndarray:
        """[targets, chosen, steps, draws] joint draws for the chosen forecasts."""
        paths, all_outputs = [], len(self.group) * self._horizon
        for (model, examples), scores in zip(self._query, self._query.copula.scores(chosen, draws, seed), strict=True):
            some = cast(SeriesExamples, examples).only(self._rows(chosen), self._horizon)
            backend = model.backend(some, all_outputs)
            drawn = backend.reader.drawn(driver.values(backend, some), scores)
            paths.append(drawn.reshape(len(chosen), self._steps, -1, draws).sum(2))
        return np.stack(paths)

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
        model = self._query.first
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
