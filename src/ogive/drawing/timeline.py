"""A forecast over time: what was observed, and the median with its bands."""

import numpy as np
import polars as pl

from ogive.drawing.chart import CHARACTER, Chart, span
from ogive.drawing.text import cut

FAN_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_NAME_LINES, _LONGEST_NAME = 3, 20
_UNITS = {"1s": "%H:%M:%S", "15s": "%H:%M:%S"} | dict.fromkeys(["1m", "5m", "15m", "30m", "1h", "3h"], "%H:%M")
_UNITS |= dict.fromkeys(["6h", "12h"], "%d %b %H:%M") | dict.fromkeys(["1d", "2d", "1w", "2w"], "%d %b")
_UNITS |= dict.fromkeys(["1mo", "2mo", "3mo", "6mo"], "%b %Y") | {
    f"{n}y": "%Y" for n in (1, 2, 5, 10, 20, 50, 100, 500)
}


def timeline(times: pl.Series, observed: np.ndarray, quantiles: np.ndarray, label: str, width: int = 480) -> Chart:
    """`times` are consecutive steps, and `quantiles` [steps, 5] at `FAN_LEVELS`. Both kinds of value may be NaN."""
    steps, is_forecast = np.arange(len(times)), ~np.isnan(quantiles[:, 0])
    ends = f"{times.name}, {times[0]} to {times[-1]}".replace(" 00:00:00", "")
    chart = Chart((-0.5, len(times) - 0.5), span(observed, quantiles), ends, label, x_ticks=_ticks(times), width=width)
    for run in np.split(steps, np.flatnonzero(np.diff(is_forecast)) + 1):
        if not is_forecast[run[0]]:
            continue
        if len(run) == 1:  # a lone step becomes a block that is one step wide
            chart.fan(run + np.array([-0.5, 0.5]), quantiles[run.repeat(2)])
        else:
            chart.fan(run, quantiles[run])
    chart.line(steps, observed, "observed")
    return chart


def mark(chart: Chart, names: dict[int, str]) -> None:
    """Draw a dashed line at each of those steps. The latest have the first claim to a place for their name."""
    chart.rules(list(names), "ideal")
    free_until = [float(chart.width)] * _NAME_LINES  # how far to the right each line of names is still empty
    for step, name in sorted(names.items(), reverse=True):
        label = cut(name, _LONGEST_NAME)
        width = CHARACTER * len(label)
        line_at = chart.place([step], [0])[0, 0]
        left = line_at + 3 if line_at < chart.width / 2 else line_at - 3 - width  # which leaves the forecast clear
        if (line := next((at for at, end in enumerate(free_until) if left + width <= end), None)) is not None:
            free_until[line] = left - CHARACTER
            chart.write(left, 34 + 12 * line, label)


def _ticks(times: pl.Series) -> dict[float, str]:
    """Where the shortest unit begins anew that does so at most six times."""
    if times.dtype not in (pl.Date, pl.Datetime):
        return {float(at): str(times[at]) for at in range(0, len(times), len(times) // 5 + 1)}
    stamps = times.cast(pl.Datetime("us")) if times.dtype == pl.Date else times.dt.replace_time_zone(None)
    for unit, form in _UNITS.items():
        begun = stamps.dt.truncate(unit)
        if len(places := (begun != begun.shift()).arg_true()) <= 6:
            form = "%Y-%m-%d" if len(times) < 8 and times.dtype == pl.Date else form
            return dict(zip(places.cast(pl.Float64), stamps.gather(places).dt.strftime(form), strict=True))
    return {}
