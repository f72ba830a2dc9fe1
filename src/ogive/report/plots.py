"""The report's plots. Each function returns an `<svg>` element."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from ogive.data import Fan
from ogive.drawing import CHARACTER, WIDTH, Chart, cut, number, span
from ogive.report.facts import EmbeddingMap, Outcomes
from ogive.scoring import Group

_MOST_DOTS = 600
_MOST_POINTS = 400  # on a line
_NOMINAL = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])


def coverage(outcomes: Outcomes, nominal: np.ndarray) -> np.ndarray:
    """The share of outcomes inside each central interval."""
    return np.average(np.abs(outcomes.pit - 0.5) <= nominal[:, None] / 2, axis=1, weights=outcomes.weight)


def _thinned(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def pit_histogram(outcomes: Outcomes) -> str:
    size = outcomes.weight.sum() ** 2 / np.square(outcomes.weight).sum()  # of an unweighted sample that is as precise
    bins = 20 if size >= 1000 else 10
    shares, edges = np.histogram(outcomes.pit, bins, (0, 1), weights=outcomes.weight / outcomes.weight.sum())
    chance = 1.96 * np.sqrt((bins - 1) / size)
    chart = Chart((0, 1), (0, max(1.08 * bins * shares.max(), 2)), "predicted probability of a lower value", "density")
    for share, start, end in zip(shares, edges, edges[1:], strict=False):
        tip = f"{start:.2f} to {end:.2f}: {share:.1%} of outcomes"
        chart.band([start + 0.003, end - 0.003], [0, 0], [share * bins] * 2, "bar", tip)
    chart.band([0, 1], [1 - chance] * 2, [1 + chance] * 2, "chance")
    chart.line([0, 1], [1, 1], "ideal")
    return chart.svg("PIT histogram")


def coverage_curve(outcomes: Outcomes) -> str:
    found = coverage(outcomes, _NOMINAL)
    chart = Chart((0, 1), (0, 1), "central interval", "outcomes inside", percent="xy")
    chart.line([0, 1], [0, 1], "ideal")
    chart.line(_NOMINAL, found, "model")
    tips = [f"the {level:.0%} interval holds {share:.1%}" for level, share in zip(_NOMINAL, found, strict=True)]
    chart.dots(_NOMINAL, found, "point", tips)
    return chart.svg("Interval coverage")


def coverage_by_fifth(fifths: Sequence[Group]) -> str:
    found, places = np.array([group.covered for group in fifths]), np.arange(1, len(fifths) + 1)
    chance = 1.96 * np.sqrt(0.09 / np.array([group.rows for group in fifths]))
    chart = Chart(
        (0.5, len(fifths) + 0.5),
        (min(found.min() - 0.05, 0.7), 1),
        "fifth of the predicted value",
        "inside the 90% interval",
        "y",
    )
    chart.band((places[:, None] + [-0.5, 0.5]).ravel(), (0.9 - chance).repeat(2), (0.9 + chance).repeat(2), "chance")
    chart.line([0.5, len(fifths) + 0.5], [0.9, 0.9], "ideal")
    chart.dots(places, found, "point", [f"around {number(group.predicted)}: {group.covered:.1%}" for group in fifths])
    return chart.svg("Coverage by fifth")


def reliability(groups: Sequence[Group], is_chance: bool) -> str:
    predicted, observed = np.array([group[:2] for group in groups]).T
    limits, labels = (
        span([0], predicted, observed),
        ("predicted chance", "share of yes") if is_chance else ("predicted mean", "observed mean"),
    )
    chart = Chart(limits, limits, *labels, percent="xy" * (is_chance and limits[1] > 0.05))
    chart.line(limits, limits, "ideal")
    chart.line(predicted, observed, "model")
    chart.dots(
        predicted,
        observed,
        "point",
        [f"{number(a)} predicted, {number(b)} observed" for a, b in zip(predicted, observed, strict=True)],
    )
    return chart.svg("Reliability")


def rootogram(frequencies: np.ndarray) -> str:
    ends, observed, predicted = frequencies
    starts = np.r_[-1, ends[:-1]]
    chart = Chart(
        (-0.6, ends[-1] + 0.6),
        (0, 1.05 * np.sqrt(frequencies[1:].max()) or 1),
        "count",
        "square root of the share of rows",
    )
    for start, end, share in zip(starts, ends, observed, strict=True):
        chart.band([start + 0.55, end + 0.45], [0, 0], [share**0.5] * 2, "bar", f"up to {end:,.0f}: {share:.2%}")
    chart.line((starts + ends + 1) / 2, np.sqrt(predicted.clip(0)), "other")
    chart.dots((starts + ends + 1) / 2, np.sqrt(predicted.clip(0)), "observed")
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
    """With `joined`, the observations are a line in time; otherwise they are separate rows."""
    steps, quantiles = forecast.steps[-len(forecast.quantiles) :], forecast.quantiles
    chart = Chart(
        span(forecast.steps, steps + 0.5, steps - 0.5, margin=0.01),
        span(forecast.observed, quantiles),
        x_label,
        "value",
    )
    if not joined or len(steps) == 1:
        steps, quantiles = (steps[:, None] + [-0.5, 0.5]).ravel(), quantiles.repeat(2, axis=0)
    shown = _thinned(len(steps), _MOST_POINTS)
    steps, quantiles = steps[shown], quantiles[shown]
    chart.band(steps, quantiles[:, 0], quantiles[:, 4], "outer")
    chart.band(steps, quantiles[:, 1], quantiles[:, 3], "inner")
    chart.line(steps, quantiles[:, 2], "model")
    shown = _thinned(len(forecast.steps), 2 * _MOST_POINTS)
    (chart.line if joined else chart.dots)(forecast.steps[shown], forecast.observed[shown], "observed")
    return chart.svg("Forecast fan")


def learning_curves(history: list[dict[str, float]]) -> str:
    steps = np.array([row["step"] for row in history])
    curves = {}
    for name, style in (("train/loss", "other"), ("val/loss", "model")):
        losses = np.array([row.get(name, np.nan) for row in history], np.float64)
        known = np.flatnonzero(np.isfinite(losses))
        known = known[_thinned(len(known), _MOST_POINTS)]
        curves[style] = steps[known], losses[known]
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


def embedding_map(embedding: EmbeddingMap) -> str:
    """Both axes have one scale, so distances are true. The commonest levels get first claim on room for a name."""
    points = embedding.points - (embedding.points.min(0) + embedding.points.max(0)) / 2
    reach = 1.12 * float((np.abs(points).max(0) / [1, 0.72]).max()) or 1.0
    chart = Chart((-reach, reach), (-0.72 * reach, 0.72 * reach))
    chart.dots(points[:, 0], points[:, 1], "point", embedding.levels)
    taken = [(x - 1, x + 1, y) for x, y in chart.place(*points.T)]  # from, to and height, of dots and then names
    for level, (x, y) in zip(embedding.levels, chart.place(*points.T), strict=True):
        name = cut(level, 16)
        width = CHARACTER * sum(1.8 if unicodedata.east_asian_width(c) in "WF" else 1 + 0.2 * c.isupper() for c in name)
        for left in (x + 5, x - 5 - width):
            is_free = all(
                abs(y - at) > (6 if end - start < 3 else 11) or left > end + 2 or left + width < start - 2
                for start, end, at in taken
            )
            if is_free and 0 <= left <= WIDTH - width:
                taken.append((left, left + width, y))
                chart.write(left, y + 4, name)
                break
    return chart.svg(f"Map of the levels of {embedding.column}")
