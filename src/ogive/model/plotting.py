"""`Model.plot`: forecasts after their history, or a table's predictions against its outcomes."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from ogive.core import OgiveError, suggestion
from ogive.data import series_task_of, task_of
from ogive.drawing import FAN_LEVELS, Chart, Plot, span, timeline
from ogive.encoding import Examples, SeriesCodec, SeriesExamples
from ogive.files import Table
from ogive.model.fitted import Fitted
from ogive.model.question import Question
from ogive.model.summary import Summary
from ogive.model.totals import Totals
from ogive.scoring import trust

_MOST_CHARTS, _MOST_ROWS, _LONGEST = 6, 300, 1000
_FAN = Summary(FAN_LEVELS)
FAN_KEY = "The black line is observed. The blue one is the median, within the 50% and 90% intervals."


def plot(question: Question, by: Sequence[str] | None = None, series: Sequence[Any] | None = None) -> Plot:
    if task_of(question.fitted.codec.spec).is_series:
        return _over_time(question, by, series)
    if by is not None or series is not None:
        raise OgiveError("by and series choose what to draw of time series, and this model is of a table.")
    drawn = [
        _of_rows(part, question.table, examples)
        for part, examples in zip(question.parts.values(), question.examples, strict=True)
    ]
    return Plot(
        [(name, chart) for name, (chart, _) in zip(question.parts, drawn, strict=True)],
        list(dict.fromkeys(note for _, note in drawn)),
    )


def _of_rows(part: Fitted, table: Table, examples: Examples) -> tuple[Chart, str]:
    if not table.height:
        raise OgiveError(f"{table.name} has no rows to draw.")
    target = table.find(part.codec.target)
    is_labelled = bool(target) and table.is_filled(str(target)).any()
    examples = part.codec.to_score(table) if is_labelled else examples
    if is_labelled and part.codec.transform.kind == "binary":
        predicted, observed = np.array([group[:2] for group in trust.groups_of(part.judge(examples), 10)]).T
        chart = Chart((0, 1), (0, 1), "predicted chance", "share of yes", "xy", width=480)
        chart.line([0, 1], [0, 1], "ideal")
        chart.dots(predicted, observed, "point")
        return chart, "For yes or no, each point is a tenth of the rows. They should lie along the dashed line."
    count = len(examples.index)
    rows = np.sort(np.random.default_rng(0).permutation(count)[:_MOST_ROWS])
    mean, low, _, median, _, high = part.summarised(Examples(examples.arrays, examples.index[rows]), _FAN).to_numpy().T
    some = f"{len(rows):,} of {count:,} rows, at random. " * (len(rows) < count)
    if not is_labelled:
        places = np.argsort(np.argsort(mean)) + 1
        chart = Chart(span(places), span(low, high), "rows, in order of the predicted mean", "predicted", width=480)
        chart.bars(places, low, high, "outer")
        chart.dots(places, mean, "point")
        return chart, f"{some}There are no outcomes to draw. Points are means, and bars 90% intervals."
    truth = np.asarray(examples.truth)[rows]
    chart = Chart(span(median), span(truth, low, high), "predicted median", "observed", width=480)
    chart.bars(median, low, high, "outer")
    chart.line(span(median, margin=0), span(median, margin=0), "ideal")
    chart.dots(median, truth, "observed")
    return chart, f"{some}Nine points in ten should lie on their blue bar, the 90% interval."


def _over_time(question: Question, by: Sequence[str] | None, wanted: Sequence[Any] | None) -> Plot:
    charts, notes = [], [FAN_KEY]
    totals = None if by is None else Totals(question, False, by)
    sums = None if totals is None else totals.frame(_FAN)
    for place, ((target, part), found) in enumerate(zip(question.parts.items(), question.examples, strict=True)):
        codec, examples = cast(SeriesCodec, part.codec), cast(SeriesExamples, found)
        ids, owners = examples.history.panel.ids, np.unique(examples.owner)
        group = np.arange(len(owners)) if totals is None else totals.group
        levels = ids if totals is None else pl.DataFrame(totals.levels)
        heads = owners[np.unique(group, return_index=True)[1]]
        names = ["/".join(map(str, row)) for row in _rows(levels, heads)]
        whole = codec.history(question.table, labelled=bool(question.table.find(codec.target)))
        known = {row: own for own, row in enumerate(whole.panel.ids.rows() or [()])}
        twins = np.array([known[row] for row in _rows(ids, owners)])  # the same series, with later outcomes
        sizes = np.bincount(whole.panel.owner, np.nan_to_num(np.abs(whole.recorded)), whole.panel.count)
        chosen = _chosen(names, wanted, np.bincount(group, sizes[twins]), max(_MOST_CHARTS // len(question.parts), 2))
        if wanted is None and len(chosen) < len(names):
            notes.append(
                f"{len(chosen)} of {len(names):,} series, from the largest to the smallest. Choose others with series=."
            )
        for own in chosen:
            rows = np.flatnonzero(examples.owner == heads[own])
            ticks = examples.ticks[rows]
            if sums is None:
                fan = part.summarised(examples.only(rows, part.forecaster.cells_each), _FAN).to_numpy()[:, 1:]
            else:
                first = sums.width - len(_FAN.names) * (len(question.parts) - place)
                fan = sums[own * len(rows) : (own + 1) * len(rows), first + 1 : first + len(_FAN.names)].to_numpy()
            task = series_task_of(codec.spec)
            back = task.history_drawn(_LONGEST)
            shown = np.arange(ticks.min() - back * codec.frequency.stride, ticks.max() + 1, codec.frequency.stride)
            observed = whole.recorded[whole.panel.at(twins[group == own, None], shown)].sum(0)
            quantiles = np.full((len(shown), len(FAN_LEVELS)), np.nan)
            quantiles[np.searchsorted(shown, ticks)] = fan
            begin = task.first_drawn(~np.isnan(observed) | ~np.isnan(quantiles[:, 0]), _LONGEST)
            times = whole.panel.clock.single(whole.panel.stamps_at(np.full(len(shown), twins[group == own][0]), shown))[
                begin:
            ]
            charts.append(
                (
                    names[own] or "all series" * bool(ids.width),
                    timeline(times, observed[begin:], quantiles[begin:], target),
                )
            )
    return Plot(charts, list(dict.fromkeys(notes)))


def _rows(frame: pl.DataFrame, places: np.ndarray) -> list[tuple[Any, ...]]:
    return frame[places].rows() if frame.width else [()] * len(places)


def _chosen(names: list[str], wanted: Sequence[Any] | None, sizes: np.ndarray, most: int) -> list[int]:
    if wanted is None:
        return np.argsort(-sizes, kind="stable")[
            np.linspace(0, len(names) - 1, min(most, len(names))).round().astype(int)
        ].tolist()
    given = ["/".join(map(str, each)) if isinstance(each, list | tuple) else str(each) for each in wanted]
    for name in given or [""]:
        if name not in names:
            raise OgiveError(f'there is no forecast for a series "{name}". {suggestion(name, names)}')
    return [names.index(name) for name in given]
