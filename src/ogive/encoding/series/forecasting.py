"""Chooses what to forecast from a table: where each series' history ends, and whether the steps ahead are there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError, listing
from ogive.encoding.series import origins, wild
from ogive.encoding.series.encoder import SeriesEncoder
from ogive.encoding.series.examples import SeriesExamples, back_to_back
from ogive.encoding.series.history import History
from ogive.encoding.series.panel import Panel, name_series
from ogive.encoding.series.peers import Newcomers, Peers
from ogive.system import console

_STEPS_SHOWN = 4  # in a warning
# A series may have ended once it has had no value for longer than the horizon, taken within these limits in steps.
_SHORTEST_SILENCE, _LONGEST_SILENCE = 3, 14  # less is a late report, and more is long at any horizon


class _NewSeries(NamedTuple):
    """The series that have no history, but that their peers can forecast."""

    series: np.ndarray  # [new]
    ticks: np.ndarray  # [new, H] the times to forecast
    exposure: np.ndarray  # [new, H]


def to_forecast(encoder: SeriesEncoder, table: files.Table, origin: Any, others: Sequence[str]) -> SeriesExamples:
    """Forecast each series from `origin`, or else from its last value of the target or of the `others`."""
    target, ahead = encoder.target, encoder.gap + encoder.horizon
    is_labelled = bool(table.find(target)) or not encoder.peers  # new series need no column for the target
    if origin is None:
        history = _to_its_end(encoder, table, is_labelled, others)
    else:
        history = _as_of(encoder, table, origin, others)
    panel, extent = history.panel, history.extent
    if not is_labelled and np.diff(panel.starts).max() > 2 * ahead:  # a history, whose target was left out
        history.table.require(target, "the model's target")
    history.warn_of_wild(target)
    if (flags := encoder.transform.censored) and extent.is_any.any() and not table.find(flags):
        console.warn(f'{table.name} has no column "{flags}" (data.censored), so every "{target}" is taken as exact.')
    values_read = np.where(history.informative(encoder.seasons), history.values, np.nan)
    if len(leaping := wild.last_leaps(values_read, panel.owner, extent.end)):
        console.warn(
            f'the latest "{target}" of {name_series(panel, leaping)} leaps far beyond any earlier change, and '
            "the forecast may take it for a new level. If it is wrong or not yet complete, leave it empty."
        )

    new = _new_series(encoder, history)
    if not extent.is_any.any() and not len(new.series):
        raise OgiveError(f'{history.table.name} has no value of "{target}" to forecast from. Include the history.')
    if len(empty := np.setdiff1d(np.flatnonzero(~extent.is_any), new.series)):
        console.warn(f'no forecast for {name_series(panel, empty)}: there is no value of "{target}".')

    begins = extent.end + encoder.gap
    positions = (begins[extent.is_any, None] + np.arange(encoder.horizon)).ravel()
    arrays = {}
    if len(positions):
        _check_steps_ahead(encoder, history, positions)
        arrays = encoder.encode(history, recent=~panel.before(extent.end - encoder.horizon)[panel.positions])
    examples = back_to_back(encoder, history, arrays, positions, begins)
    return _with_new_series(encoder, examples, new) if len(new.series) else examples


def _to_its_end(encoder: SeriesEncoder, table: files.Table, is_labelled: bool, others: Sequence[str]) -> History:
    """Give the whole history, with room for the forecasts after each series' last value of any target."""
    history = encoder.history(table, labelled=is_labelled, panel=encoder.panel(table, encoder.gap + encoder.horizon))
    panel = history.panel
    if others:
        is_filled = [panel.table.is_filled(table.require(name, "the model's target")) for name in others]
        others_extent = panel.extent(panel.spread(np.any(is_filled, 0), False))
        history = replace(history, ends=np.maximum(history.extent.end, others_extent.end))
    if not history.extent.is_any.any():
        return history
    if encoder.ended and (is_over := _silent_steps(history, history.last_tick) >= encoder.ended).any():
        return _to_its_end(encoder, _without(panel, is_over), is_labelled, others)
    steps_unobserved = history.extent.end - panel.extent(history.observed).end
    if len(stale := np.flatnonzero(steps_unobserved >= encoder.lookback)):
        console.warn(
            f'there is no "{encoder.target}" within the lookback for {name_series(panel, stale)}, so its forecast is '
            "a guess."
        )
    if encoder.time:
        _warn_of_early_ends(history, encoder.target)
    if encoder.fill is not None:
        _warn_of_unknown_origin(encoder, history, table.height)
    _warn_of_unread_columns(encoder, panel, history.extent.end)
    return history


def _silent_steps(history: History, tick: int) -> np.ndarray:
    """Count the steps [series] after each one's last value, up to that tick. A series with no value has none."""
    panel, extent = history.panel, history.extent
    return np.where(extent.is_any, (tick - panel.ticks(extent.end - 1)) // panel.frequency.stride, 0)


def _without(panel: Panel, is_left_out: np.ndarray) -> files.Table:
    """Give the panel's table, less the rows of those series."""
    return panel.table.take(~is_left_out[panel.owner[panel.positions]])


def _as_origin(panel: Panel, tick: int) -> str:
    return panel.clock.shown(panel.latest(tick)).replace(" ", "T")


def _warn_of_early_ends(history: History, target: str) -> None:
    panel = history.panel
    if len(early := np.flatnonzero(_silent_steps(history, history.last_tick))):
        console.warn(
            f'the last "{target}" of {name_series(panel, early)} comes before that of other series, so the forecast '
            f"is for times that are already past for those. To forecast every series from one time, give "
            f"origin={_as_origin(panel, history.last_tick)}."
        )


def _warn_of_unknown_origin(encoder: SeriesEncoder, history: History, rows: int) -> None:
    """With `data.fill`, the last of the user's `rows` may be long past: steps since then would have had no row."""
    panel, last = history.panel, history.last_tick
    known_until = encoder.filled_until or encoder.trained_until or last
    is_mostly_absent = 2 * rows < (last - panel.first_tick.min()) // panel.frequency.stride
    if last + panel.frequency.stride <= known_until or (last > known_until and is_mostly_absent):
        console.warn(
            f"the forecast is made at {_as_origin(panel, last)}, the last row of {panel.table.name}, and data.fill "
            f"adds no step after that. The training data ran to {_as_origin(panel, known_until)}. Give origin=, the "
            "last known time, to fill up to there."
        )


def _warn_of_unread_columns(encoder: SeriesEncoder, panel: Panel, ends: np.ndarray) -> None:
    """Warn of `past` columns that are filled in for the steps ahead, of forecasts made before `ends` [series]."""
    table, past_columns = panel.table, encoder.covariates.columns("past")
    if not (past_columns and (target := table.find(encoder.target))):
        return
    # Rows that have a target, or that stop short of the horizon, are more likely a history than a plan.
    is_plan = panel.extent(panel.spread(table.is_filled(target), False)).end <= ends
    is_plan &= panel.extent(panel.has_row).end >= ends + encoder.gap + encoder.horizon
    owner = panel.owner[panel.positions]
    is_planned = is_plan[owner] & (panel.positions >= ends[owner])

    def is_unread(name: str) -> bool:
        cells = pl.DataFrame({"series": owner, "value": table.column(name), "is_planned": is_planned}).drop_nulls()
        return cells["is_planned"].any() and cells.n_unique(["series", "value"]) > cells.n_unique("series")

    if is_planned.any() and (unread := [name for name in past_columns if table.find(name) and is_unread(name)]):
        console.warn(
            f"the steps to forecast have values of {listing(unread)}, which the model ignores: it reads them only up "
            "to the origin. Train with the columns that are known ahead in data.future, or leave those cells empty."
        )


def _as_of(encoder: SeriesEncoder, table: files.Table, origin: Any, others: Sequence[str]) -> History:
    """Give the history that was known at `origin`, of the series that then had a value within the lookback."""
    target, stride = encoder.target, encoder.frequency.stride
    whole = encoder.panel(table, fills=False)
    moment = encoder.moment(whole, origin, "origin")
    hidden = [target, *others, *encoder.covariates.columns("past"), *filter(None, [encoder.transform.censored])]
    table = origins.as_of(whole, moment, encoder.gap, encoder.horizon, hidden, encoder.covariates.columns("static"))
    first_forecast = origins.tick_at(whole, moment) + (encoder.gap + 1) * stride
    if table.height and len(late := np.flatnonzero(whole.first_tick > first_forecast)):
        console.warn(
            f"no forecast for {name_series(whole, late)}, whose rows begin after the origin; no sum includes it."
        )
    history = encoder.history(table) if table.height else None
    if history is None or not history.observed.any():
        raise OgiveError(f'origin={origin} is before any value of "{target}": {table.name} runs from {_span(whole)}.')

    tick = origins.tick_at(history.panel, moment)
    silence = _silent_steps(history, tick)
    if encoder.fill is not None:  # no series was silent as long as the training data ran
        silence = np.minimum(silence, (tick - (encoder.filled_until or encoder.trained_until or 0)) // stride)
    is_over = silence >= min(encoder.lookback, encoder.ended or encoder.lookback)
    if is_over[history.extent.is_any].all():
        limit = (
            "more than the lookback"
            if silence.max() >= encoder.lookback
            else f"data.ended={encoder.ended} or more steps"
        )
        raise OgiveError(f'origin={origin} is {limit} after the data on "{target}". The rows run from {_span(whole)}.')
    _warn_of_silence(encoder, history.panel, silence)
    _warn_of_unread_columns(encoder, whole, whole.after(tick))
    table = _without(history.panel, is_over)
    panel = encoder.panel(table, encoder.gap + encoder.horizon, until=tick)
    return replace(encoder.history(table, panel=panel), ends=panel.after(tick))


def _warn_of_silence(encoder: SeriesEncoder, panel: Panel, silence: np.ndarray) -> None:
    """Name the series that have had no value for many steps [series], unless the keys say what that means."""
    target, is_out_of_reach = encoder.target, silence >= encoder.lookback
    if len(lost := np.flatnonzero(is_out_of_reach & (silence < (encoder.ended or np.inf)))):
        names = name_series(panel, lost)
        console.warn(f'no forecast for {names}: there is no "{target}" within the lookback of the origin.')
    longest = np.clip(encoder.horizon, _SHORTEST_SILENCE, _LONGEST_SILENCE)
    if (
        len(silent := np.flatnonzero((silence > longest) & ~is_out_of_reach))
        and not encoder.ended
        and encoder.fill is None
    ):
        console.warn(
            f'there is no "{target}" in the last {silence[silent].min():,} steps up to the origin for '
            f"{name_series(panel, silent)}, which is forecast, and added to any sum, as if it went on. If such "
            f"series have ended, leave out their rows, or train with data.ended={longest + 1}."
        )


def _span(panel: Panel) -> str:
    stamps = panel.stamps(panel.positions)
    return f"{panel.clock.shown(stamps.bottom_k(1))} to {panel.clock.shown(stamps.top_k(1))}"


def _check_steps_ahead(encoder: SeriesEncoder, history: History, positions: np.ndarray) -> None:
    """Check that the steps to forecast have their exposure and their future covariates."""
    table, panel, exposure = history.table, history.panel, history.outcomes.exposure
    if exposure is not None and len(unexposed := positions[np.isnan(exposure[positions])]):
        raise OgiveError(
            f'the model needs the exposure "{encoder.transform.exposure}" of each step to forecast, but {table.name} '
            f'has none for {panel.place(unexposed[0])}. Add it, in rows with "{encoder.target}" left empty.'
        )
    columns, rowless = encoder.covariates.columns("future"), positions[~panel.has_row[positions]]
    if not columns or not len(rowless):
        return
    if len(rowless) == len(positions):
        raise OgiveError(
            f"the model needs the future covariates ({listing(columns)}) of the {encoder.horizon:,} steps to "
            f"forecast, but {table.name} has no row for any of them. Add those rows, with "
            f'"{encoder.target}" left empty; the first is {panel.place(rowless[0])}.'
        )
    places = listing(map(panel.place, rowless[:_STEPS_SHOWN]))
    more = " and others" if len(rowless) > _STEPS_SHOWN else ""
    console.warn(
        f"{len(rowless):,} of {len(positions):,} steps to forecast have no row in {table.name}, so their "
        f"future covariates are taken as blank, and their forecasts are less sure: {places}{more}."
    )


def _new_series(encoder: SeriesEncoder, history: History) -> _NewSeries:
    panel, extent, stride = history.panel, history.extent, encoder.frequency.stride
    series = np.flatnonzero(~extent.is_any)
    if not (encoder.peers and len(series)):
        nothing = np.zeros(0, np.int64)
        return _NewSeries(nothing, nothing, nothing)
    others_begin = panel.ticks(extent.end[extent.is_any] + encoder.gap)
    after_training = None if encoder.trained_until is None else encoder.trained_until + (1 + encoder.gap) * stride
    first_step = _first_steps(panel, others_begin, after_training, encoder.horizon)[series]
    steps = first_step[:, None] + np.arange(encoder.horizon)
    ticks = panel.first_tick[series, None] + steps * stride
    exposure = np.ones(steps.shape)
    if history.outcomes.exposure is not None:
        positions = panel.starts[series, None] + steps
        is_inside = positions < panel.starts[series + 1, None]
        exposure = history.outcomes.exposure[np.where(is_inside, positions, 0)]
    has_exposure = ~np.isnan(exposure).any(1)
    return _NewSeries(series[has_exposure], ticks[has_exposure], exposure[has_exposure])


def _first_steps(panel: Panel, others: np.ndarray, trained: int | None, horizon: int) -> np.ndarray:
    """Returns for each series how many steps after its first row a newcomer's forecast begins.

    Rows that span one horizon are the times asked for. Otherwise it joins the `others`, whose forecasts begin at
    those ticks, unless it starts later. Alone, it begins at the tick after training, or as near as its rows allow.
    """
    first, end = panel.extent(panel.has_row)
    spare_steps = end - first - horizon

    def steps_to(tick: int) -> np.ndarray:
        rounded_up = -((panel.first_tick - tick) // panel.frequency.stride)
        return rounded_up.clip(0)

    if len(others):
        median_tick = int(np.sort(others)[len(others) // 2])
        return np.where(spare_steps == 0, 0, steps_to(median_tick))
    return np.minimum(0 if trained is None else steps_to(trained), spare_steps.clip(0))


def _with_new_series(encoder: SeriesEncoder, examples: SeriesExamples, new: _NewSeries) -> SeriesExamples:
    """Insert rows for the `new` series among those of the others, in the order of the series."""
    panel, peers, horizon = examples.history.panel, cast(Peers, encoder.peers), encoder.horizon
    has_warned = bool(len(examples.index))  # of unfamiliar static values, when the others were encoded
    static, blanks = encoder.covariates.static(panel.table, panel, warn=not has_warned)
    new_static = {name: array[new.series] for name, array in static.items()}
    middle, stretch = peers.likely(encoder.encoders()["static"], new_static, blanks[new.series])
    evidence = "the training series and the static columns" if static else "the training series"
    console.warn(
        f'there is no value of "{encoder.target}" for {name_series(panel, new.series)}, so the forecast is a wide one, '
        f"from {evidence} alone. Include any history that there is."
    )
    new_owner, new_ticks = new.series.repeat(horizon), new.ticks.ravel()
    before = np.searchsorted(examples.owner, new_owner)  # the old row that each new one precedes
    owner, ticks = np.insert(examples.owner, before, new_owner), np.insert(examples.ticks, before, new_ticks)
    newcomers = Newcomers(
        peers=peers,
        rows=before + np.arange(len(before)),
        middle=middle.repeat(horizon),
        stretch=stretch.repeat(horizon),
        steps=new_ticks // encoder.frequency.stride,
        exposure=new.exposure.ravel(),
    )
    return replace(
        examples,
        cells=np.insert(np.asarray(examples.cells), before, -1),
        positions=np.insert(examples.positions, before, 0),
        owner=owner,
        ticks=ticks,
        keys=panel.keys_at(owner, ticks),
        step=np.arange(len(owner)) % horizon + 1,
        newcomers=newcomers,
    )
