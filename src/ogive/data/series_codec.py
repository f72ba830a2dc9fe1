"""Fits the codec of series that no model has seen: the outcome, the cycles, the lookback and the scaling."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ogive import files
from ogive.core import OgiveError, Spec
from ogive.data.series.reader import SeriesReader
from ogive.data.series.splits import Cuts
from ogive.data.tasks import SeriesTask, series_task_of
from ogive.encoding import (
    Breaks,
    History,
    Learner,
    SeriesCodec,
    SeriesOptions,
    TargetScale,
    Transform,
    WindowScale,
    covariates,
    infer,
    is_in_words,
    resolve,
    seasons,
    spans_magnitudes,
)
from ogive.system import console

# A lookback beyond both of these is almost all padding, and so surely a mistake.
_LOOKBACK_IN_SERIES, _LOOKBACK_IN_STEPS = 100, 10_000
_SERIES_SAMPLED = 100  # enough to tell what most series are like
# Zeros and ones are yes and no if there are many ones, or if counts would all but surely have shown a 2.
_MOST_ONES = 1 / 3  # of the steps
_MOST_MISSING_TWOS = 10  # that are expected; none comes by chance once in 22,000 times

Cutter = Callable[[SeriesTask, History, bool], Cuts]  # the flag says whether there is a time column


def fit_codec(
    source: Any, reader: SeriesReader, options: SeriesOptions, learner: Learner, cut: Cutter
) -> tuple[SeriesCodec, History, Cuts]:
    """Read the series, cut them, and fit a codec on what comes before the test."""
    default_horizon = 1 if options.labels is None else 0
    shape = Spec(gap=options.gap, horizon=default_horizon if options.horizon is None else options.horizon)
    task = series_task_of(shape)

    table, options = reader.long(source, task.forecasts)
    target = table.require(options.target, "data.target")
    series = resolve(table, options.series, "data.series")
    weight = options.weight and table.require(options.weight, "data.weight")
    panel = reader.panel(table, series, options)
    table, time = panel.table, panel.time if options.time else None

    transform = infer(table, target, options, learner, task.forecasts)
    if transform.classes:
        raise OgiveError(f'column "{target}" holds classes, which only a table model predicts, such as bernstein.')
    if task.forecasts:  # its windows are clamped at the bound, with no hurdle
        transform = replace(transform, floor=0.0, kind="real" if transform.floor < 0 else transform.kind)
    taken = {"target": target, "time": time, "weight": weight}
    taken |= {"exposure": transform.exposure, "censored": transform.censored}
    covariate_names = covariates.assign(table, options, series, taken)
    if not time:
        _warn_of_unnamed_time(table, covariate_names["past"])

    history = History.of(panel, target, weight, (options.lower, options.upper), transform)
    may_count = task.forecasts and options.outcome == "auto" and "count" in learner.kinds and options.upper != 1
    if may_count and transform.rules.is_labelled and not is_in_words(table, target) and _could_be_counts(history):
        transform = replace(transform, kind="count")
    masks_wild = task.forecasts and options.wild == "mask"
    if masks_wild:
        history = history.tamed()
    if history.masked and transform.rules.may_span_magnitudes:  # perhaps only a wild value made them span magnitudes
        tame = infer(table.take(history.observed[panel.positions]), target, options, learner, task.forecasts)
        transform = tame if tame.rules.is_default else transform

    # The cuts need a lookback, while the best lookback depends on the cycles before the cuts.
    first_lookback = options.lookback or seasons.default_lookback((), task.reach, int(np.diff(panel.starts).max()))
    task = series_task_of(replace(shape, lookback=first_lookback))
    cuts = cut(task, history, bool(time))
    task = _with_cycles(task, history, cuts, options, learner)

    is_training = panel.before(cuts.tested)
    training_rows = np.flatnonzero(is_training[panel.positions])
    training_rows = training_rows[np.argsort(panel.positions[training_rows], kind="stable")]
    is_learned = is_training & history.observed
    _check_target(history.values[is_learned], target, table)
    transform, scaling, window_scale = _scaling(task, history, is_learned, transform, options, learner)
    fitted_covariates = covariates.Covariates.fit(history, training_rows, covariate_names, options)
    is_amount = window_scale and history.values[is_learned].min() >= 0  # for any other target, a factor means nothing
    transform = replace(transform, has_events=bool(fitted_covariates.events and is_amount))

    codec = SeriesCodec(
        target=target,
        series=series,
        time=time,
        weight=weight,
        lower=options.lower,
        upper=options.upper,
        lookback=task.spec.lookback,
        gap=task.spec.gap,
        horizon=task.spec.horizon,
        seasons=list(task.spec.seasons),
        examples=int(is_learned.sum()),
        trained_until=cuts.last_trained_tick(history) if time else None,
        frequency=panel.frequency,
        covariates=fitted_covariates,
        scaling=scaling,
        window_scale=window_scale,
        wide=reader.layout,
        reading=reader.reading(table),
        transform=transform,
        masks_wild=masks_wild,
        clock=reader.clock,
        fill=options.fill,
        filled_too=list(options.other_targets),
        filled_until=None if options.fill is None else history.last_tick,
        ended=options.ended,
        breaks=Breaks.fit(panel, task.spec.seasons) if window_scale else None,
        never_negative=bool(
            transform.rules.is_default and options.lower is None and history.values[is_learned].min() >= 0
        ),
        revision=2,
    )
    return codec, history, cuts


def _could_be_counts(history: History) -> bool:
    """Tell whether zeros and ones could be Poisson counts, as the sales of a slow item are, that never came to 2."""
    values = history.values

    def expected_twos(steps: np.ndarray) -> float:
        zeros, count = np.sum(steps == 0), np.sum(~np.isnan(steps))
        return count - zeros * (1 + np.log(count / zeros)) if zeros else count

    # A state that lasts or recurs has a high rate one step or one cycle after a 1, however rare it is overall.
    for lag in (1, *history.panel.frequency.seasons()):
        later, follows_one = values[lag:], values[:-lag] == 1
        if expected_twos(later[follows_one]) + expected_twos(later[~follows_one]) > _MOST_MISSING_TWOS:
            return False
    return bool(np.nanmean(values) <= _MOST_ONES)


def _with_cycles(
    task: SeriesTask, history: History, cuts: Cuts, options: SeriesOptions, learner: Learner
) -> SeriesTask:
    """Give a forecast its cycles, and a lookback that covers them. Check the window against the series' lengths."""
    first, _ = history.extent
    longest, shape = int((cuts.tested - first).max()), task.spec
    if task.forecasts:
        cycles = _cycles(history, cuts, options, longest)
        lookback = options.lookback or seasons.default_lookback(cycles, task.reach, longest, learner.pretrained)
        shape = replace(shape, seasons=cycles, lookback=lookback)
    if shape.lookback > max(_LOOKBACK_IN_SERIES * longest, _LOOKBACK_IN_STEPS):
        raise OgiveError(f"data.lookback={shape.lookback:,} is far beyond the longest series, of {longest:,} steps.")
    if shape.horizon > 2 * longest and not learner.trains:
        console.warn(
            f"a history of {longest:,} steps says little of {shape.horizon:,} ahead. The far steps are a guess."
        )
    return series_task_of(shape)


def _cycles(history: History, cuts: Cuts, options: SeriesOptions, longest: int) -> tuple[int, ...]:
    """Give the cycles that the user states, or else the calendar's; with no calendar, those that the values show."""
    if options.seasons is not None:
        return tuple(sorted(set(options.seasons) - {1}))
    panel = history.panel
    calendar_cycles = panel.frequency.seasons()
    usable = seasons.usable(calendar_cycles, longest)
    if not panel.time_type.is_temporal():
        return seasons.detect(history.values, history.extent[0], cuts.tested) or usable
    for cycle in calendar_cycles[len(usable) :]:
        if 2 * cycle <= longest and seasons.shows(history.values, panel.owner, cycle, max(usable, default=cycle // 3)):
            keys = ",".join(map(str, (*usable, cycle)))
            console.warn(
                f"the series repeat every {cycle:,} steps, but a cycle so long is left out, as it slows training. "
                f"Use it with data.seasons=[{keys}], or aggregate the series to a longer step."
            )
            break
    return usable


def _check_target(values: np.ndarray, target: str, table: files.Table) -> None:
    if not len(values):
        raise OgiveError(
            f'{table.name} leaves no value of "{target}" before the test. Add history, or set data.test=0.'
        )
    if values.min() == values.max() and len(values) > 1:
        console.warn(f'the target "{target}" is constant: every training step holds {values[0]:g}.')


def _scaling(
    task: SeriesTask,
    history: History,
    is_learned: np.ndarray,
    transform: Transform,
    options: SeriesOptions,
    learner: Learner,
) -> tuple[Transform, TargetScale, WindowScale | None]:
    """Fit how the target reaches the network's scale, overall and by window, on the steps marked by `is_learned`."""
    outcomes, series = history.outcomes[is_learned], history.panel.owner[is_learned]
    is_scaled = ((options.scale and learner.scaled) or learner.pretrained) and not transform.rules.is_labelled
    may_take_log = is_scaled
    if is_scaled and task.forecasts:
        may_take_log = transform.rules.may_span_magnitudes and _most_span_magnitudes(history.values[is_learned], series)
    transform = transform.fitted(outcomes, forecasts=task.forecasts, scaled=may_take_log)
    if not is_scaled:
        return transform, TargetScale(), None
    overall = transform.scaling(outcomes)
    if not task.forecasts:
        return transform, overall, None
    span = min(task.spec.lookback, seasons.scaling_span(task.spec.seasons, task.reach))
    by_window = WindowScale.fit(transform.learned(outcomes), series, max(span, 2))  # one value has no spread
    return transform, overall, by_window


def _most_span_magnitudes(values: np.ndarray, series: np.ndarray) -> bool:
    """Tell whether most series span orders of magnitude within themselves. Each window's scale takes care of less."""
    by_series = np.split(values, np.flatnonzero(np.diff(series)) + 1)
    sample = by_series[:: len(by_series) // _SERIES_SAMPLED + 1]
    return bool(values.min() > 0 and np.mean([spans_magnitudes(one_series) for one_series in sample]) > 0.5)


def _warn_of_unnamed_time(table: files.Table, names: list[str]) -> None:
    for name in names:
        if table.column(name).dtype.is_temporal():
            console.warn(f'data.time is not set, so rows are taken as steps, in order. Should it be "{name}"?')
            return
