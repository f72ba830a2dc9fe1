"""`Model.plot`: forecasts after their history, or a table's predictions against its outcomes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from ogive.core import OgiveError, suggestion
from ogive.data import series_task_of, task_of
from ogive.drawing import FAN_LEVELS, Chart, Plot, mark, span, timeline
from ogive.encoding import Examples, SeriesCodec, SeriesExamples
from ogive.files import Table
from ogive.model.fitted import Fitted
from ogive.runtime import Columns, Query, Totals
from ogive.scoring import trust

_MOST_CHARTS, _MOST_ROWS, _MOST_STEPS = 6, 300, 1000  # more would not be legible
_WIDTH = 480  # pixels; two charts fit across a notebook
_FAN = Columns(FAN_LEVELS)
FAN_KEY = "The black line is observed. The blue one is the median, within the 50% and 90% intervals."


def plot(
    query: Query[Fitted], by: Sequence[str] | None = None, series: Sequence[Any] | None = None, steps: int | None = None
) -> Plot:
    """Draw each target's predictions. For series, `by` sums over groups, `series` names those to draw,
    and `steps` is the length of the history.
    """
    if task_of(query.first.codec.spec).is_series:
        return _over_time(query, by, series, steps)
    if (by, series, steps) != (None, None, None):
        raise OgiveError("by, series and steps choose what to draw of time series, and this model is of a table.")
    charts, notes = [], []
    for part, examples in query:
        chart, note = _of_rows(part, query.table, examples)
        charts.append((part.codec.target, chart))
        notes.append(note)
    return Plot(charts, list(dict.fromkeys(notes)))


def _of_rows(part: Fitted, table: Table, examples: Examples) -> tuple[Chart, str]:
    """Draw a table's predictions, against its outcomes if it has any. Give the chart and its caption."""
    if not table.height:
        raise OgiveError(f"{table.name} has no rows to draw.")
    target = table.find(part.codec.target)
    is_labelled = bool(target) and table.is_filled(str(target)).any()
    if is_labelled:
        examples = part.codec.to_score(table)
    if is_labelled and part.outcome.presentation.is_chance:
        return _reliability(part, examples)
    if part.codec.transform.classes:
        raise OgiveError(f'a plot of classes needs their outcomes, and {table.name} has no "{part.codec.target}".')

    count = len(examples.index)
    rows = np.sort(np.random.default_rng(0).permutation(count)[:_MOST_ROWS])
    mean, low, _, median, _, high = part.summarised(Examples(examples.arrays, examples.index[rows]), _FAN).to_numpy().T
    sampled = f"{len(rows):,} of {count:,} rows, at random. " if len(rows) < count else ""
    if not is_labelled:
        ranks = np.argsort(np.argsort(mean)) + 1
        chart = Chart(span(ranks), span(low, high), "rows, in order of the predicted mean", "predicted", width=_WIDTH)
        chart.bars(ranks, low, high, "outer")
        chart.dots(ranks, mean, "point")
        return chart, f"{sampled}There are no outcomes to draw. Points are means, and bars 90% intervals."
    truth = np.asarray(examples.truth)[rows]
    chart = Chart(span(median), span(truth, low, high), "predicted median", "observed", width=_WIDTH)
    chart.bars(median, low, high, "outer")
    chart.line(span(median, margin=0), span(median, margin=0), "ideal")
    chart.dots(median, truth, "observed")
    return chart, f"{sampled}Nine points in ten should lie on their blue bar, the 90% interval."


def _reliability(part: Fitted, examples: Examples) -> tuple[Chart, str]:
    tenths = trust.groups_of(part.judge(examples), 10)
    chart = Chart(
        (0, 1), (0, 1), "predicted chance", f"share of {part.outcome.presentation.chance_of}", "xy", width=_WIDTH
    )
    chart.line([0, 1], [0, 1], "ideal")
    chart.dots([tenth.predicted for tenth in tenths], [tenth.observed for tenth in tenths], "point")
    return chart, "Each point is a tenth of the rows. They should lie along the dashed line."


def _over_time(query: Query[Fitted], by: Sequence[str] | None, wanted: Sequence[Any] | None, steps: int | None) -> Plot:
    charts, notes = [], [FAN_KEY]
    totals = None if by is None else Totals(query, False, by)
    sums = [None] * len(query.models) if totals is None else _fans_by_target(totals, len(query.models))
    most = max(_MOST_CHARTS // len(query.models), 2)
    for (part, examples), summed in zip(query, sums, strict=True):
        timelines = _Timelines(part, cast(SeriesExamples, examples), query.table, totals, summed)
        names = timelines.names
        chosen = _of_all_sizes(timelines.sizes, most) if wanted is None else _named(names, wanted)
        if wanted is None and len(chosen) < len(names):
            notes.append(
                f"{len(chosen)} of {len(names):,} series, from the largest to the smallest. Choose others with series=."
            )
        charts += [timelines.titled_chart(group, steps) for group in chosen]
    return Plot(charts, list(dict.fromkeys(notes)))


def _fans_by_target(totals: Totals, targets: int) -> list[Any]:
    """Give each target's quantiles [groups * steps, 5] of the sums. The frame ends with each one's mean and those."""
    summaries = totals.frame(_FAN)[:, -targets * len(_FAN.names) :].to_numpy()
    return [summary[:, 1:] for summary in np.split(summaries, targets, axis=1)]


class _Timelines:
    """One target's charts over time: one for each group of series, which without `totals` is a single series."""

    def __init__(
        self, part: Fitted, examples: SeriesExamples, table: Table, totals: Totals | None, sums: np.ndarray | None
    ) -> None:
        self._part, self._examples, self._sums = part, examples, sums
        self._codec = cast(SeriesCodec, part.codec)
        ids, series = examples.history.panel.ids, np.unique(examples.owner)
        self._group_of = np.arange(len(series)) if totals is None else totals.group
        _, first_of_group = np.unique(self._group_of, return_index=True)
        self._first_series = series[first_of_group]
        labels = ids if totals is None else pl.DataFrame(totals.levels)
        self.names = ["/".join(map(str, row)) for row in _rows(labels, self._first_series)]
        self._unnamed = "all series" if ids.width else ""

        # The examples' history ends at the origin. This one has the later outcomes too, and its own numbering.
        self._whole = self._codec.history(table, labelled=bool(table.find(self._codec.target)))
        number_in_whole = {row: number for number, row in enumerate(self._whole.panel.ids.rows() or [()])}
        self._series_in_whole = np.array([number_in_whole[row] for row in _rows(ids, series)])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The sum of each group's absolute outcomes."""
        panel = self._whole.panel
        by_series = np.bincount(panel.owner, np.nan_to_num(np.abs(self._whole.recorded)), panel.count)
        return np.bincount(self._group_of, by_series[self._series_in_whole])

    def titled_chart(self, group: int, steps: int | None) -> tuple[str, Chart]:
        """Draw a group's predictions after so many steps of its history, or else as many as the task asks for."""
        task, stride, panel = series_task_of(self._codec.spec), self._codec.frequency.stride, self._whole.panel
        rows = np.flatnonzero(self._examples.owner == self._first_series[group])
        predicted_ticks, members = self._examples.ticks[rows], self._series_in_whole[self._group_of == group]
        drawn = task.history_drawn(_MOST_STEPS) if steps is None else min(steps, panel.size) + self._codec.gap
        first_tick = predicted_ticks.min() - drawn * stride
        ticks = np.arange(first_tick, predicted_ticks.max() + 1, stride)

        observed = self._whole.recorded[panel.at(members[:, None], ticks)].sum(0)
        quantiles = np.full((len(ticks), len(FAN_LEVELS)), np.nan)
        quantiles[np.searchsorted(ticks, predicted_ticks)] = self._fan(group, rows)
        times = panel.clock.single(panel.stamps_at(np.full(len(ticks), members[0]), ticks))
        begin = task.first_drawn(~np.isnan(observed) | ~np.isnan(quantiles[:, 0]), _MOST_STEPS)
        chart = timeline(times[begin:], observed[begin:], quantiles[begin:], self._codec.target, _WIDTH)
        if events := self._examples.events:
            mark(chart, events.marked(self._examples.history.panel, self._first_series[group], ticks[begin:]))
        return self.names[group] or self._unnamed, chart

    def _fan(self, group: int, rows: np.ndarray) -> np.ndarray:
        """Give the quantiles [steps, 5] of a group, whose first series has those output `rows`."""
        if self._sums is not None:
            return self._sums[group * len(rows) : (group + 1) * len(rows)]
        examples = self._examples.only(rows, task_of(self._codec.spec).outputs)
        return self._part.summarised(examples, _FAN).to_numpy()[:, 1:]  # the first column is the mean


def _rows(frame: pl.DataFrame, places: np.ndarray) -> list[tuple[Any, ...]]:
    return frame[places].rows() if frame.width else [()] * len(places)


def _of_all_sizes(sizes: np.ndarray, most: int) -> list[int]:
    """Pick at most so many groups, evenly from the largest to the smallest."""
    ranks = np.linspace(0, len(sizes) - 1, min(most, len(sizes))).round().astype(int)
    return np.argsort(-sizes, kind="stable")[ranks].tolist()


def _named(names: list[str], wanted: Sequence[Any]) -> list[int]:
    """Find the groups that a user has named, each by one id or a sequence of them."""
    given = ["/".join(map(str, each)) if isinstance(each, list | tuple) else str(each) for each in wanted]
    for name in given or [""]:
        if name not in names:
            raise OgiveError(f'there is no forecast for a series "{name}". {suggestion(name, names)}')
    return [names.index(name) for name in given]
