"""The report of a backtest. Each target has a section, with the parts that apply to its rows."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl

from ogive.drawing import FAN_LEVELS, Chart, number, span, text, timeline
from ogive.encoding import SeriesCodec
from ogive.model import FAN_KEY, ScoredRows
from ogive.report.markup import SCORES, cards, document, figure, name_of, notices, table_of

_AXIS_LABELS = {"step": "steps ahead", "origin": "origins, in order", "fold": "fold"}
_LONGEST_DESCRIPTION = 1000  # characters; `text` would otherwise cut it as short as a name
_MOST_FANS = 6  # series whose forecasts are drawn, which fills two rows of cards
_FAN_WIDTH = 400  # a little wider than other charts, for the dates
_FORECASTS_SHOWN = 5  # in each fan
_STEPS_SHOWN = 30  # short horizons get more forecasts, up to about this many steps
_MOST_SERIES = 200  # rows of the table, so that a large panel's report can still be mailed
_NOMINAL_COVERAGE = 0.9
_COVERAGE_AXIS_START = 0.7  # or lower where needed, so that a miss by chance does not fill the chart
_COVERAGE_MARGIN = 0.05  # below the lowest point


def backtest_page(
    targets: Sequence[ScoredRows], alerts: dict[str, pl.DataFrame], description: str, warnings: Sequence[str]
) -> str:
    """Make the whole page. A warning that several fits gave is shown once, in the first section."""
    first, distinct = targets[0], list(dict.fromkeys(warnings))
    sections = [_section(rows, alerts[rows.target], description, distinct if rows is first else []) for rows in targets]
    return document(f"{first.target}: Ogive backtest", "<hr>".join(sections))


def alert_names(alerts: pl.DataFrame) -> list[str]:
    """Name each alert's series or group, by the columns that come before its fault."""
    ids = alerts.columns[: alerts.columns.index("fault")]
    is_series = "from" in alerts
    parts = [
        [str(row[x]) if is_series else f"{x} {row[x]}" for x in ids if row[x] is not None] for row in alerts.to_dicts()
    ]
    return ["/".join(each) or ("the series" if is_series else "all rows") for each in parts]


def _alerts(alerts: pl.DataFrame) -> str:
    if not alerts.height:
        return '<p class="verdict"><b class="good">No alerts.</b> Every bias and coverage is within chance.</p>'
    shown, lines = alerts.head(_MOST_SERIES), []
    for name, row in zip(alert_names(shown), shown.to_dicts(), strict=True):
        when = f"<small>{text(row['from'])} to {text(row['to'])}</small>" if "from" in row else ""
        means = [number(row["observed"]), number(row["predicted"]), f"{row['coverage90']:.0%}"]
        lines.append([f"{name_of(name)}{when}", row["fault"], f"{row['rows']:,}", *means])
    table = table_of("scores confusion", ["", "Fault", "Rows", "Observed", "Predicted", "Coverage"], lines)
    caption = "The clearest come first. Each has the means of the stretch in which its fault shows most."
    title = f'<b class="bad">{alerts.height:,} alert{"s" * (alerts.height > 1)}</b>'
    return f"<div>{figure(title, table, caption)}</div><br>"


def _section(rows: ScoredRows, alerts: pl.DataFrame, description: str, warnings: Sequence[str]) -> str:
    error_figures = [_error_figure(rows, grouping) for grouping in _AXIS_LABELS if grouping in rows.groupings]
    has_intervals = "test/coverage90" in rows.metrics and bool(rows.groupings)
    coverage_figure = _coverage_figure(rows, "step" if "step" in rows.groupings else "fold") if has_intervals else ""
    parts = [
        f"<h1>Backtest of {name_of(rows.target)}</h1>",
        f'<p class="soft">{text(description, _LONGEST_DESCRIPTION)}</p>',
        _alerts(alerts),
        _verdict(rows.metrics, "baseline/crps", "CRPS", "the seasonal naive forecast"),
        _verdict(rows.metrics, "compare/mae", "MAE", name_of(rows.compared)) if rows.compared else "",
        notices(warnings),
        cards([_scores_figure(rows), *error_figures, coverage_figure]),
        _last_forecasts(rows) if "step" in rows.groupings else "",
        _series_table(rows) if "series" in rows.groupings else "",
    ]
    return "".join(parts)


def _verdict(metrics: dict[str, float], key: str, score: str, rival: str) -> str:
    """Say how the model's score differs from a rival's, which is `metrics[key]`, and whether that may be chance."""
    change = metrics.get(f"{key}_difference")
    if change is None:
        return ""
    side = "lower" if change < 0 else "higher"
    finding = f"The model's {score} is <b>{number(abs(change))} {side}</b> than that of {rival}"

    low, high = metrics.get(f"{key}_difference_low"), metrics.get(f"{key}_difference_high")
    if low is None or high is None:
        certainty = "There are too few origins to say whether that is chance."
    else:
        ending = ", so it may be chance." if low <= 0 <= high else "."
        certainty = f"The difference lies between {number(low)} and {number(high)} (95%){ending}"
    return f'<p class="verdict">{finding}, which is {number(metrics[key])}. {certainty}</p>'


def _scores_figure(rows: ScoredRows) -> str:
    headings = {"test": "Model"} | ({"baseline": "Baseline"} if "baseline/crps" in rows.metrics else {})
    if rows.compared:
        headings["compare"] = name_of(rows.compared)
    lines = []
    for key, (name, meaning) in SCORES.items():
        if f"test/{key}" in rows.metrics and not (key == "crps" and rows.codec.transform.classes):
            scores = [number(rows.metrics.get(f"{prefix}/{key}")) for prefix in headings]
            lines.append([f"{name}<small>{meaning}</small>", *scores])
    table = table_of("scores", ["", *headings.values()], lines)
    return figure("Scores", table, "A point forecast's CRPS is its MAE." if rows.compared else "")


def _error_figure(rows: ScoredRows, grouping: str) -> str:
    """Draw the model's error in each group beside the user's forecast's, or with none, the baseline's."""
    if rows.compared:
        score, rival_score, rival = "mae", "compare_mae", name_of(rows.compared)
    else:
        score, rival_score, rival = "crps", "baseline_crps", "the baseline"
    scores = rows.scores_by(grouping)
    errors, rival_errors = scores[score].to_numpy(), scores[rival_score].to_numpy()
    positions = np.arange(1, scores.height + 1) if grouping == "origin" else scores[grouping].to_numpy()

    chart = Chart(span(positions), span([0], errors, rival_errors), _AXIS_LABELS[grouping], score.upper())
    draw = chart.line if len(positions) > 1 else chart.dots
    draw(positions, rival_errors, "other")
    draw(positions, errors, "model")
    title = f"Error by {grouping}"
    return figure(title, chart.svg(title), f'Of the <b class="model">model</b> and of <b class="other">{rival}</b>.')


def _coverage_figure(rows: ScoredRows, grouping: str) -> str:
    scores = rows.scores_by(grouping)
    positions, coverage = scores[grouping].to_numpy(), scores["coverage90"].to_numpy()
    lowest = min(np.nanmin(coverage) - _COVERAGE_MARGIN, _COVERAGE_AXIS_START)

    chart = Chart(span(positions), (lowest, 1), _AXIS_LABELS[grouping], "inside the 90% interval", percent="y")
    chart.line(span(positions), [_NOMINAL_COVERAGE, _NOMINAL_COVERAGE], "ideal")
    chart.dots(positions, coverage, "point")
    title = f"Coverage by {grouping}"
    return figure(title, chart.svg(title))


def _last_forecasts(rows: ScoredRows) -> str:
    """Draw the last few forecasts of some series, picked evenly from the first to the last."""
    series_of_row, ids = rows["series"], rows.ids
    all_series, steps = np.unique(series_of_row), rows.steps()
    picks = np.linspace(0, len(all_series) - 1, min(len(all_series), _MOST_FANS)).round().astype(int)

    figures = []
    for series in all_series[picks]:
        shown = _last_without_overlap(rows, np.flatnonzero(series_of_row == series), steps)
        name = _series_name(ids.row(int(shown[0])) if ids.width else ())
        figures.append(figure(name, _fan(rows, shown, steps[shown]).svg("Forecasts")))

    key = FAN_KEY
    if rows.compared:
        key += f" The orange one is {name_of(rows.compared)}."
    if len(figures) < len(all_series):
        key += f" These are {len(figures)} of {len(all_series):,} series."
    return f'<h2>The last forecasts</h2><p class="soft">{key}</p>{cards(figures)}'


def _last_without_overlap(rows: ScoredRows, candidates: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Pick from one series' rows its last forecast, then the last that ends before that one begins, and so on."""
    forecasts: list[np.ndarray] = []
    wanted = max(_FORECASTS_SHOWN, _STEPS_SHOWN // rows.codec.spec.horizon)
    while len(candidates) and len(forecasts) < wanted:
        origins = rows["origin"][candidates]
        latest = candidates[origins == origins[-1]]
        forecasts.insert(0, latest)
        overlaps = steps[candidates] >= steps[latest[0]]
        candidates = candidates[origins < origins[overlaps].min()]
    return np.concatenate(forecasts)


def _fan(rows: ScoredRows, shown: np.ndarray, steps: np.ndarray) -> Chart:
    """Draw the rows `shown`, which lie at those steps. The steps between them are left blank."""
    positions = steps - steps[0]
    every_position = np.arange(positions[-1] + 1)

    def spread(values: np.ndarray) -> np.ndarray:
        with_blanks = np.full((len(every_position), *values.shape[1:]), np.nan)
        with_blanks[positions] = values
        return with_blanks

    next_shown = shown[np.searchsorted(positions, every_position)]  # a blank step borrows the next row's time
    stamps = rows.frame["stamp"].gather(next_shown)
    if clock := cast(SeriesCodec, rows.codec).clock:
        stamps = clock.single(stamps)
    quantiles = rows.frame[[f"q{level}" for level in FAN_LEVELS]][shown].to_numpy()
    chart = timeline(stamps, spread(rows["truth"][shown]), spread(quantiles), rows.target, _FAN_WIDTH)
    if rows.compared:
        chart.line(every_position, spread(rows["compared"][shown]), "other")
    return chart


def _series_table(rows: ScoredRows) -> str:
    scores = rows.scores_by("series")
    if scores.height < 2:
        return ""
    headings = {"crps": "CRPS", "mae": "MAE", "coverage90": "Coverage", "baseline_crps": "Baseline CRPS"}
    if rows.compared:
        headings["compare_mae"] = f"MAE of {name_of(rows.compared)}"

    worst = scores.sort(pl.col("crps"), descending=True).head(_MOST_SERIES)
    id_columns = worst.columns[: rows.ids.width]
    lines = []
    for series in worst.iter_rows(named=True):
        name = _series_name([series[column] for column in id_columns])
        lines.append([name, f"{series['rows']:,}", *(number(series[score]) for score in headings)])
    about = f"The {worst.height:,} with the largest errors. " if worst.height < scores.height else ""
    table = table_of("scores", ["Series", "Steps", *headings.values()], lines)
    return f'<h2>By series</h2><p class="soft">{about}</p>{figure("", table)}'


def _series_name(series_id: Sequence[object]) -> str:
    return name_of("/".join(map(str, series_id)))
