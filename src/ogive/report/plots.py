"""The report's plots. Each function returns an `<svg>` element."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.data import Fan
from ogive.drawing import CHARACTER, WIDTH, Chart, cut, number, span
from ogive.report.facts import EmbeddingMap, Frequencies, Outcomes
from ogive.scoring import Group

_MOST_DOTS = 600  # more would hide each other
_MOST_POINTS = 400  # on a line: about one for each pixel
_SIGMAS = 1.96  # the half-width of a grey band, within which chance puts 19 points in 20
_MAP_ASPECT, _MAP_MARGIN = 0.72, 1.12  # a map's height over its width; the room beyond its outermost points
_LONGEST_NAME = 16  # characters of a level on a map
_NAME_OFFSET, _NAME_DROP = 5, 4  # pixels from a dot to its name, and down to that name's baseline
_DOT_CLEARANCE, _NAME_CLEARANCE, _SIDE_CLEARANCE = 6, 11, 2  # pixels that a name keeps from dots and other names
_CURVE_STYLES = ("model", "other", "observed")
_NOMINAL = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])


def coverage(outcomes: Outcomes, nominal: np.ndarray) -> np.ndarray:
    """Give the share of outcomes inside each central interval."""
    return np.average(np.abs(outcomes.pit - 0.5) <= nominal[:, None] / 2, axis=1, weights=outcomes.weight)


def _thinned(count: int, most: int) -> np.ndarray:
    """Pick at most so many of `count` places, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def pit_histogram(outcomes: Outcomes) -> str:
    size = outcomes.weight.sum() ** 2 / np.square(outcomes.weight).sum()  # of an unweighted sample that is as precise
    bins = 20 if size >= 1000 else 10
    shares, edges = np.histogram(outcomes.pit, bins, (0, 1), weights=outcomes.weight / outcomes.weight.sum())
    chance = _SIGMAS * np.sqrt((bins - 1) / size)
    chart = Chart((0, 1), (0, max(1.08 * bins * shares.max(), 2)), "predicted probability of a lower value", "density")
    for share, start, end in zip(shares, edges, edges[1:], strict=False):
        tip = f"{start:.2f} to {end:.2f}: {share:.1%} of outcomes"
        chart.band([start + 0.003, end - 0.003], [0, 0], [share * bins] * 2, "bar", tip)
    chart.band([0, 1], [1 - chance] * 2, [1 + chance] * 2, "chance")
    chart.line([0, 1], [1, 1], "ideal")
    return chart.svg("PIT histogram")


def coverage_curve(outcomes: Outcomes) -> str:
    covered = coverage(outcomes, _NOMINAL)
    chart = Chart((0, 1), (0, 1), "central interval", "outcomes inside", percent="xy")
    chart.line([0, 1], [0, 1], "ideal")
    chart.line(_NOMINAL, covered, "model")
    tips = [f"the {level:.0%} interval holds {share:.1%}" for level, share in zip(_NOMINAL, covered, strict=True)]
    chart.dots(_NOMINAL, covered, "point", tips)
    return chart.svg("Interval coverage")


def coverage_by_fifth(fifths: Sequence[Group]) -> str:
    covered, places = np.array([group.covered for group in fifths]), np.arange(1, len(fifths) + 1)
    chance = _SIGMAS * np.sqrt(0.9 * 0.1 / np.array([group.rows for group in fifths]))
    chart = Chart(
        (0.5, len(fifths) + 0.5),
        (min(covered.min() - 0.05, 0.7), 1),
        "fifth of the predicted value",
        "inside the 90% interval",
        "y",
    )
    chart.band((places[:, None] + [-0.5, 0.5]).ravel(), (0.9 - chance).repeat(2), (0.9 + chance).repeat(2), "chance")
    chart.line([0.5, len(fifths) + 0.5], [0.9, 0.9], "ideal")
    chart.dots(places, covered, "point", [f"around {number(group.predicted)}: {group.covered:.1%}" for group in fifths])
    return chart.svg("Coverage by fifth")


def reliability(groups: Sequence[Group], is_chance: bool, event: str = "yes") -> str:
    predicted = np.array([group.predicted for group in groups])
    observed = np.array([group.observed for group in groups])
    limits = span([0], predicted, observed)
    labels = ("predicted chance", f"share of {event}") if is_chance else ("predicted mean", "observed mean")
    is_in_percent = is_chance and limits[1] > 0.05  # smaller chances would all round to the same few percent
    chart = Chart(limits, limits, *labels, percent="xy" if is_in_percent else "")
    chart.line(limits, limits, "ideal")
    chart.line(predicted, observed, "model")
    tips = [f"{number(group.predicted)} predicted, {number(group.observed)} observed" for group in groups]
    chart.dots(predicted, observed, "point", tips)
    return chart.svg("Reliability")


def effect(frame: pl.DataFrame) -> str:
    """Draw the average prediction at each of a column's values: a line for a number, and points for levels."""
    values, curves = frame.to_series(0), frame[:, 1:]
    if curves.width > 1:  # the classes whose chances change most
        curves = curves[sorted(curves.columns, key=lambda name: -np.ptp(curves[name].to_numpy()))[: len(_CURVE_STYLES)]]
    is_number, label = values.dtype.is_numeric(), "average chance" if curves.width > 1 else "average prediction"
    x = values.to_numpy() if is_number else np.arange(len(values))
    room = (WIDTH - 60) / len(values) / CHARACTER
    names = None if is_number else {float(at): cut(name, int(room)) for at, name in enumerate(values) if room >= 3}
    limits = span(x) if is_number else (-0.5, len(values) - 0.5)
    chart = Chart(limits, span(curves.to_numpy(), margin=0.15), cut(values.name, 40), label, x_ticks=names)
    for curve, style in zip(curves, _CURVE_STYLES, strict=False):
        if is_number:
            chart.line(x, curve.to_numpy(), style)
        shown = map(number, values) if is_number else values
        chart.dots(x, curve.to_numpy(), style, [f"{at}: {number(mean)}" for at, mean in zip(shown, curve, strict=True)])
        if curves.width > 1:
            left, height = chart.place(x[:1], curve[:1])[0]
            chart.write(left, height - _DOT_CLEARANCE, cut(curve.name.removeprefix("p_"), _LONGEST_NAME))
    return chart.svg(f"Effect of {values.name}")


def rootogram(frequencies: Frequencies) -> str:
    ends, observed, predicted = frequencies
    previous_ends = np.r_[-1, ends[:-1]]
    top = 1.05 * np.sqrt(max(observed.max(), predicted.max())) or 1
    chart = Chart((-0.6, ends[-1] + 0.6), (0, top), "count", "square root of the share of rows")
    for previous, end, share in zip(previous_ends, ends, observed, strict=True):
        chart.band([previous + 0.55, end + 0.45], [0, 0], [share**0.5] * 2, "bar", f"up to {end:,.0f}: {share:.2%}")
    middles, heights = (previous_ends + ends + 1) / 2, np.sqrt(predicted.clip(0))
    chart.line(middles, heights, "other")
    chart.dots(middles, heights, "observed")
    return chart.svg("Rootogram")


def predicted_and_observed(outcomes: Outcomes) -> str:
    shown = _thinned(len(outcomes.median), _MOST_DOTS)
    median, observed = outcomes.median[shown], outcomes.observed[shown]
    limits = span(median, observed)
    chart = Chart(limits, limits, "predicted median", "observed")
    chart.line(limits, limits, "ideal")
    chart.dots(median, observed, "cloud")
    return chart.svg("Predicted against observed")


def fan(forecast: Fan, x_label: str, joined: bool) -> str:
    """Draw a median and its bands. With `joined`, the outcomes are a line in time, and otherwise separate dots."""
    steps, quantiles = forecast.steps[-len(forecast.quantiles) :], forecast.quantiles
    x_limits = span(forecast.steps, steps + 0.5, steps - 0.5, margin=0.01)
    chart = Chart(x_limits, span(forecast.observed, quantiles), x_label, "value")
    if not joined or len(steps) == 1:  # each step becomes a block that is one step wide
        steps, quantiles = (steps[:, None] + [-0.5, 0.5]).ravel(), quantiles.repeat(2, axis=0)
    shown = _thinned(len(steps), _MOST_POINTS)
    chart.fan(steps[shown], quantiles[shown])
    shown = _thinned(len(forecast.steps), 2 * _MOST_POINTS)
    draw_observed = chart.line if joined else chart.dots
    draw_observed(forecast.steps[shown], forecast.observed[shown], "observed")
    return chart.svg("Forecast fan")


def learning_curves(history: list[dict[str, float]]) -> str:
    steps = np.array([row["step"] for row in history])
    curves = {}
    for name, style in (("train/loss", "other"), ("val/loss", "model")):
        losses = np.array([row.get(name, np.nan) for row in history], np.float64)
        shown = np.flatnonzero(np.isfinite(losses))
        shown = shown[_thinned(len(shown), _MOST_POINTS)]
        curves[style] = steps[shown], losses[shown]
    chart = Chart(span([0], steps, margin=0.01), span(*(y for _, y in curves.values())), "optimiser steps", "loss")
    for style, (x, y) in curves.items():
        if len(x):
            (chart.line if len(x) > 1 else chart.dots)(x, y, style)
    return chart.svg("Learning curves")


def by_step_ahead(model: dict[int, float], baseline: dict[int, float]) -> str:
    chart = Chart(span([0, *model], margin=0.01), span([0, *model.values(), *baseline.values()]), "steps ahead", "CRPS")
    for scores, style in ((baseline, "other"), (model, "model")):
        if scores:
            shown = _thinned(len(scores), _MOST_POINTS)
            chart.line(np.array(list(scores))[shown], np.array(list(scores.values()))[shown], style)
    return chart.svg("CRPS by step ahead")


class _Occupied(NamedTuple):
    """The room that a dot or a name takes on a map, in pixels."""

    left: float
    right: float
    y: float
    clearance: float  # above and below

    def blocks(self, left: float, right: float, y: float) -> bool:
        is_beside = left > self.right + _SIDE_CLEARANCE or right < self.left - _SIDE_CLEARANCE
        return abs(y - self.y) <= self.clearance and not is_beside


def embedding_map(embedding: EmbeddingMap) -> str:
    """Draw levels with one scale on both axes, so that distances are true. The commonest get first claim to a name."""
    points = embedding.points - (embedding.points.min(0) + embedding.points.max(0)) / 2
    reach = _MAP_MARGIN * float((np.abs(points).max(0) / [1, _MAP_ASPECT]).max()) or 1.0
    chart = Chart((-reach, reach), (-_MAP_ASPECT * reach, _MAP_ASPECT * reach))
    chart.dots(points[:, 0], points[:, 1], "point", embedding.levels)
    pixels = chart.place(*points.T)
    occupied = [_Occupied(x - 1, x + 1, y, _DOT_CLEARANCE) for x, y in pixels]
    for level, (x, y) in zip(embedding.levels, pixels, strict=True):
        name = cut(level, _LONGEST_NAME)
        width = CHARACTER * sum(map(_relative_width, name))
        for left in (x + _NAME_OFFSET, x - _NAME_OFFSET - width):
            if 0 <= left <= WIDTH - width and not any(room.blocks(left, left + width, y) for room in occupied):
                occupied.append(_Occupied(left, left + width, y, _NAME_CLEARANCE))
                chart.write(left, y + _NAME_DROP, name)
                break
    return chart.svg(f"Map of the levels of {embedding.column}")


def _relative_width(character: str) -> float:
    """Estimate a character's width beside that of a small Latin letter."""
    if unicodedata.east_asian_width(character) in "WF":
        return 1.8
    return 1.2 if character.isupper() else 1
