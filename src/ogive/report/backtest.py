"""The report of a backtest on a schedule."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from ogive.drawing import FAN_LEVELS, Chart, number, span, text, timeline
from ogive.model import FAN_KEY, Replay
from ogive.report.markup import SCORES, cards, document, figure, name_of, notices, table_of

_MOST_FANS, _MOST_SERIES, _FORECASTS_SHOWN = 6, 200, 5


def backtest_page(replays: Sequence[Replay], facts: dict[str, Any], warnings: list[str]) -> str:
    fits = "once, on what was known at the first" if facts["fits"] == 1 else f"{facts['fits']:,} times"
    about = f"{facts['origins']:,} origins, from {text(facts['start'])} to {text(facts['end'])}. "
    about += f"The model was trained {fits}."
    sections = [
        f'<h1>Backtest of {name_of(replay.codec.target)}</h1><p class="soft">{about}</p>{_verdict(replay)}'
        f"{notices(warnings) * (not place)}{cards(_overview(replay))}{_forecasts(replay)}{_by_series(replay)}"
        for place, replay in enumerate(replays)
    ]
    return document(f"{replays[0].codec.target}: Ogive backtest", "<hr>".join(sections))


def _verdict(replay: Replay) -> str:
    lines = []
    for key, whose in {"baseline/crps": "the seasonal naive forecast", "compare/mae": name_of(replay.compare)}.items():
        change, low, high = (replay.metrics.get(f"{key}_difference{end}") for end in ("", "_low", "_high"))
        if change is None:
            continue
        score, side = key.partition("/")[2].upper(), "lower" if change < 0 else "higher"
        said = f"The model's {score} is <b>{number(abs(change))} {side}</b>"
        said += f" than that of {whose}, which is {number(replay.metrics[key])}. "
        if low is None or high is None:
            said += "There are too few origins to say whether that is chance."
        else:
            said += f"The difference lies between {number(low)} and {number(high)} (95%)"
            said += ", so it may be chance." if low <= 0 <= high else "."
        lines.append(f'<p class="verdict">{said}</p>')
    return "".join(lines)


def _overview(replay: Replay) -> list[str]:
    whose = {"test": "Model", "baseline": "Baseline"} | ({"compare": name_of(replay.compare)} if replay.compare else {})
    rows = [
        [f"{name}<small>{meaning}</small>", *(number(replay.metrics.get(f"{own}/{key}")) for own in whose)]
        for key, (name, meaning) in SCORES.items()
        if f"test/{key}" in replay.metrics
    ]
    figures = [figure("Scores", table_of("scores", ["", *whose.values()], rows), "A point forecast's CRPS is its MAE.")]
    ours, theirs = ("mae", "compare_mae") if replay.compare else ("crps", "baseline_crps")
    key = f'Of the <b class="model">model</b> and of <b class="other">{whose.get("compare", "the baseline")}</b>.'
    for what, label in {"step": "steps ahead", "origin": "origins, in order"}.items():
        scores = replay.scores_by(what)
        places = scores["step"].to_numpy() if what == "step" else np.arange(1, scores.height + 1)
        chart = Chart(span(places), span([0], scores[ours].to_numpy(), scores[theirs].to_numpy()), label, ours.upper())
        for column, style in ((theirs, "other"), (ours, "model")):
            (chart.line if len(places) > 1 else chart.dots)(places, scores[column].to_numpy(), style)
        figures.append(figure(f"Error by {what}", chart.svg(f"Error by {what}"), key))
    steps, covered = replay.scores_by("step").select("step", "coverage90").to_numpy().T
    chart = Chart(span(steps), (min(np.nanmin(covered) - 0.05, 0.7), 1), "steps ahead", "inside the 90% interval", "y")
    chart.line(span(steps), [0.9, 0.9], "ideal")
    chart.dots(steps, covered, "point")
    return [*figures, figure("Coverage by step", chart.svg("Coverage by step"))]


def _forecasts(replay: Replay) -> str:
    """The last few that do not overlap."""
    owners, figures, codec = np.unique(replay.owner), [], replay.codec
    ticks, fans = replay.steps(), replay.predicted()[[f"q{level}" for level in FAN_LEVELS]]
    for owner in owners[np.linspace(0, len(owners) - 1, min(len(owners), _MOST_FANS)).round().astype(int)]:
        own, rows = np.flatnonzero(replay.owner == owner), np.empty(0, np.int64)
        for _ in range(max(_FORECASTS_SHOWN, 30 // codec.horizon)):
            if len(own):
                rows = np.r_[own[replay.origin[own] == replay.origin[own[-1]]], rows]
                own = own[replay.origin[own] < replay.origin[own[ticks[own] >= ticks[rows[0]]]].min()]
        places = ticks[rows] - ticks[rows[0]]
        grid = np.full((places[-1] + 1, 2 + len(FAN_LEVELS)), np.nan)
        theirs = np.full(len(rows), np.nan) if replay.theirs is None else replay.theirs[rows]
        grid[places] = np.column_stack([replay.judged.truth[rows], theirs, fans[rows].to_numpy()])
        stamps = replay.stamps.gather(rows[np.searchsorted(places, np.arange(len(grid)))])
        times = codec.clock.single(stamps) if codec.clock else stamps
        chart = timeline(times, grid[:, 0], grid[:, 2:], codec.target, 400)
        chart.line(np.arange(len(grid)), grid[:, 1], "other")
        figures.append(
            figure(
                name_of("/".join(map(str, replay.keys.row(int(rows[0]))[: replay.ids.width]))), chart.svg("Forecasts")
            )
        )
    key = FAN_KEY + f" The orange one is {name_of(replay.compare)}." * bool(replay.compare)
    key += f" These are {len(figures)} of {len(owners):,} series." * (len(figures) < len(owners))
    return f'<h2>The last forecasts</h2><p class="soft">{key}</p>{cards(figures)}'


def _by_series(replay: Replay) -> str:
    scores, ids = replay.scores_by("series"), replay.ids.width
    if scores.height < 2:
        return ""
    shown = scores.sort(pl.col("crps"), descending=True).head(_MOST_SERIES)
    rows = [
        [name_of("/".join(map(str, row[:ids]))), f"{row[ids]:,}", *map(number, row[ids + 1 :])] for row in shown.rows()
    ]
    header = [
        "Series",
        "Steps",
        "CRPS",
        "MAE",
        "Coverage",
        "Baseline CRPS",
        *[f"MAE of {name_of(replay.compare)}"] * bool(replay.compare),
    ]
    about = f"The {shown.height:,} with the largest errors. " * (shown.height < scores.height)
    return f'<h2>By series</h2><p class="soft">{about}</p>{figure("", table_of("scores", header, rows))}'
