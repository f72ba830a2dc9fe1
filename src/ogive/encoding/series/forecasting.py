"""Chooses what to forecast from a table: where each series' history ends, and whether the steps ahead are there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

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
    if len(leaping := wild.last_leaps(history.values, panel.owner, extent.end)):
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
        arrays = encoder.encode(history)
    examples = back_to_back(encoder, history, arrays, positions, begins)
    return _with_new_series(encoder, examples, new) if len(new.series) else examples


def _to_its_end(encoder: SeriesEncoder, table: files.Table, is_labelled: bool, others: Sequence[str]) -> History:
    """Give the whole history, with room for the forecasts after each series' last value of any target."""
    history = encoder.history(table, labelled=is_labelled, panel=encoder.panel(table, encoder.gap + encoder.horizon))
    table, panel = history.table, history.panel
    if others:
        is_filled = [table.is_filled(table.require(name, "the model's target")) for name in others]
        others_extent = panel.extent(panel.spread(np.any(is_filled, 0), False))
        history = replace(history, ends=np.maximum(history.extent.end, others_extent.end))
    steps_unobserved = history.extent.end - panel.extent(history.observed).end
    if len(stale := np.flatnonzero(steps_unobserved >= encoder.lookback)):
        console.warn(
            f'there is no "{encoder.target}" within the lookback for {name_series(panel, stale)}, so its forecast is '
            "a guess."
        )
    if encoder.time:
        _warn_of_early_ends(history, encoder.target)
    return history


def _warn_of_early_ends(history: History, target: str) -> None:
    panel, series = history.panel, np.flatnonzero(history.extent.is_any)
    if not len(series):
        return
    last_ticks = panel.ticks(history.extent.end[series] - 1)
    if len(early := series[last_ticks + panel.frequency.stride <= last_ticks.max()]):
        latest = panel.clock.shown(panel.latest(last_ticks.max())).replace(" ", "T")
        console.warn(
            f'the last "{target}" of {name_series(panel, early)} comes before that of other series, so the forecast '
            f"is for times that are already past for those. To forecast every series from one time, give "
            f"origin={latest}."
        )


def _as_of(encoder: SeriesEncoder, table: files.Table, origin: Any, others: Sequence[str]) -> History:
    """Give the history that was known at `origin`, of the series that then had a value within the lookback."""
    target, stride = encoder.target, encoder.frequency.stride
    whole = encoder.panel(table, fills=False)
    moment = encoder.moment(whole, origin, "origin")
    hidden = [target, *others, *encoder.covariates.columns("past")]
    table = origins.as_of(whole, moment, encoder.gap, encoder.horizon, hidden, encoder.covariates.columns("static"))
    first_forecast = origins.tick_at(whole, moment) + (encoder.gap + 1) * stride
    if table.height and len(late := np.flatnonzero(whole.first_tick > first_forecast)):
        console.warn(
            f"no forecast for {name_series(whole, late)}, whose rows begin after the origin; no sum includes it."
        )
    history = encoder.history(table) if table.height else None
    if history is None or not history.observed.any():
        raise OgiveError(f'origin={origin} is before any value of "{target}": {table.name} runs from {_span(whole)}.')

    panel, table, extent = history.panel, history.table, history.extent
    tick = origins.tick_at(panel, moment)
    is_over = extent.is_any & (panel.ticks(extent.end - 1) <= tick - encoder.lookback * stride)
    if is_over[extent.is_any].all():
        raise OgiveError(
            f'origin={origin} is more than the lookback after the data on "{target}". The rows run from {_span(whole)}.'
        )
    if is_over.any():
        ended = name_series(panel, np.flatnonzero(is_over))
        console.warn(f'no forecast for {ended}: there is no "{target}" within the lookback of the origin.')
        table = table.take(~is_over[panel.owner[panel.positions]])
    panel = encoder.panel(table, encoder.gap + encoder.horizon, until=tick)
    return replace(encoder.history(table, panel=panel), ends=panel.after(tick))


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
