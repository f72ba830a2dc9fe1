"""The report of a backtest."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ogive.drawing import FAN_LEVELS, Chart, number, span, text, timeline
from ogive.model import FAN_KEY, ScoredRows
from ogive.report.markup import SCORES, cards, document, figure, name_of, notices, table_of

_MOST_FANS, _MOST_SERIES, _FORECASTS_SHOWN = 6, 200, 5


def backtest_page(replays: Sequence[ScoredRows], description: str, warnings: Sequence[str]) -> str:
    about, warnings = text(description, 1000), list(dict.fromkeys(warnings))
    sections = [
        f'<h1>Backtest of {name_of(replay.target)}</h1><p class="soft">{about}</p>{_verdict(replay)}'
        f"{notices(warnings) * (not place)}{cards(_overview(replay))}{_forecasts(replay)}{_by_series(replay)}"
        for place, replay in enumerate(replays)
    ]
    return document(f"{replays[0].target}: Ogive backtest", "<hr>".join(sections))


def _verdict(replay: ScoredRows) -> str:
    lines = []
    for key, whose in {
        "baseline/crps": "the seasonal naive forecast",
        "compare/mae": name_of(replay.compared and replay.compared.column),
    }.items():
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


def _overview(replay: ScoredRows) -> list[str]:
    whose = {"test": "Model", "baseline": "Baseline"} | (
        {"compare": name_of(replay.compared and replay.compared.column)} if replay.compared else {}
    )
    rows = [
        [f"{name}<small>{meaning}</small>", *(number(replay.metrics.get(f"{own}/{key}")) for own in whose)]
        for key, (name, meaning) in SCORES.items()
        if f"test/{key}" in replay.metrics
    ]
    figures = [figure("Scores", table_of("scores", ["", *whose.values()], rows), "A point forecast's CRPS is its MAE.")]
    ours, theirs = ("mae", "compare_mae") if replay.compared else ("crps", "baseline_crps")
    key = f'Of the <b class="model">model</b> and of <b class="other">{whose.get("compare", "the baseline")}</b>.'
    for what, label in {"step": "steps ahead", "origin": "origins, in order", "fold": "fold"}.items():
        if what not in replay.groupings:
            continue
        scores = replay.scores_by(what)
        places = scores[what].to_numpy() if what != "origin" else np.arange(1, scores.height + 1)
        chart = Chart(span(places), span([0], scores[ours].to_numpy(), scores[theirs].to_numpy()), label, ours.upper())
        for column, style in ((theirs, "other"), (ours, "model")):
            (chart.line if len(places) > 1 else chart.dots)(places, scores[column].to_numpy(), style)
        figures.append(figure(f"Error by {what}", chart.svg(f"Error by {what}"), key))
    what, label = ("step", "steps ahead") if "step" in replay.groupings else ("fold", "fold")
    steps, covered = replay.scores_by(what).select(what, "coverage90").to_numpy().T
    chart = Chart(span(steps), (min(np.nanmin(covered) - 0.05, 0.7), 1), label, "inside the 90% interval", "y")
    chart.line(span(steps), [0.9, 0.9], "ideal")
    chart.dots(steps, covered, "point")
    return [*figures, figure(f"Coverage by {what}", chart.svg(f"Coverage by {what}"))]


def _forecasts(replay: ScoredRows) -> str:
    """The last few that do not overlap."""
    if not replay.times:
        return ""
    (series, ids), (codec, origin, _) = replay.groupings["series"], replay.times
    owners, figures = np.unique(series), []
    ticks, fans = replay.times.steps(), replay.predicted[[f"q{level}" for level in FAN_LEVELS]]
    for owner in owners[np.linspace(0, len(owners) - 1, min(len(owners), _MOST_FANS)).round().astype(int)]:
        own, rows = np.flatnonzero(series == owner), np.empty(0, np.int64)
        for _ in range(max(_FORECASTS_SHOWN, 30 // codec.horizon)):
            if len(own):
                rows = np.r_[own[origin[own] == origin[own[-1]]], rows]
                own = own[origin[own] < origin[own[ticks[own] >= ticks[rows[0]]]].min()]
        places = ticks[rows] - ticks[rows[0]]
        grid = np.full((places[-1] + 1, 2 + len(FAN_LEVELS)), np.nan)
        theirs = np.full(len(rows), np.nan) if replay.compared is None else replay.compared.values[rows]
        grid[places] = np.column_stack([replay.truth[rows], theirs, fans[rows].to_numpy()])
        stamps = replay.times.stamps.gather(rows[np.searchsorted(places, np.arange(len(grid)))])
        times = codec.clock.single(stamps) if codec.clock else stamps
        chart = timeline(times, grid[:, 0], grid[:, 2:], codec.target, 400)
        chart.line(np.arange(len(grid)), grid[:, 1], "other")
        figures.append(
            figure(name_of("/".join(map(str, ids.row(int(rows[0])) if ids.width else ()))), chart.svg("Forecasts"))
        )
    key = FAN_KEY + f" The orange one is {name_of(replay.compared and replay.compared.column)}." * bool(replay.compared)
    key += f" These are {len(figures)} of {len(owners):,} series." * (len(figures) < len(owners))
    return f'<h2>The last forecasts</h2><p class="soft">{key}</p>{cards(figures)}'


def _by_series(replay: ScoredRows) -> str:
    if "series" not in replay.groupings:
        return ""
    scores, ids = replay.scores_by("series"), replay.groupings["series"].labels.width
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
        *[f"MAE of {name_of(replay.compared and replay.compared.column)}"] * bool(replay.compared),
    ]
    about = f"The {shown.height:,} with the largest errors. " * (shown.height < scores.height)
    return f'<h2>By series</h2><p class="soft">{about}</p>{figure("", table_of("scores", header, rows))}'
