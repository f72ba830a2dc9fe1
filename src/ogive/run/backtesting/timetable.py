"""Works out the origins of a backtest on a schedule, so that whatever is wrong with them shows before any training."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, cast

import numpy as np
import polars as pl

from ogive import files
from ogive.config.job import Job
from ogive.config.targets import as_list
from ogive.core import OgiveError
from ogive.encoding import Codec, History, Panel, SeriesCodec, origins
from ogive.model import Fitted, Service, store
from ogive.run.backtesting.loop import prepared
from ogive.system import console, places

_MOST_ROWS = 20_000_000  # every forecast step is kept in memory with its errors, and this many take some gigabytes


@dataclass(frozen=True)
class Timetable:
    """All the data, and the origins to forecast it from."""

    table: files.Table
    panel: Panel  # the table on its grid of time
    ticks: np.ndarray  # the origins, on that grid
    steps_to_come: int  # of the last origin's forecast, whose outcomes are not known yet

    def time_of(self, tick: int) -> Any:
        """Return an origin as the user would write it."""
        return _shown(self.panel, tick)

    def service(self, model: Fitted, ticks: np.ndarray) -> Service:
        """Give a model its origins. A later fit has seen more data, and may have inferred another calendar from it."""
        frequency = cast(SeriesCodec, model.codec).frequency
        if frequency != self.panel.frequency:
            ticks = origins.last_ticks(frequency, self.panel.frequency.stamps(ticks, self.panel.time_type))
        return Service(model, ticks, self.steps_to_come)


def plan_timetable(job: Job, start: Any, every: Any, compared_columns: Sequence[str]) -> Timetable:
    """Read the data as the first fit will, and lay the origins out from `start` to the last whole horizon."""
    with console.silenced():  # the fits will say all that there is to say of the data
        job = _first_fit(job, start, compared_columns)
        codec = cast(SeriesCodec, prepared(job).codec)
        table = whole_table(job, codec)
    for column in compared_columns:
        compared_column(table, column)
    timetable = timetable_of(codec, table, start, every, takes_a_part=False)
    _refuse_hindsight(job.config.get("init"), timetable.ticks[0])
    return timetable


def timetable_of(codec: SeriesCodec, table: files.Table, start: Any, every: Any, takes_a_part: bool) -> Timetable:
    """Lay the origins out from `start`, or else from the end of the codec's training.

    With `takes_a_part`, a first horizon that has only partly passed is scored on that part.
    """
    with console.silenced():  # scoring will say it
        history = codec.history(table, weighted=True)
    panel = history.panel
    if not history.observed.any():
        raise OgiveError(f'{table.name} has no value of "{codec.target}" to score.')
    first = (
        cast(int, codec.trained_until) if start is None else origins.tick_at(panel, codec.moment(panel, start, "start"))
    )
    last = _last_origin(codec, history)
    steps_to_come = max((first - last) // codec.frequency.stride, 0)
    beginning = f"the end of training, {_shown(panel, first)}," if start is None else f"start={start}"
    if takes_a_part and steps_to_come >= codec.horizon:
        beyond_gap = f" beyond the gap of {codec.gap:,} steps" if codec.gap else ""
        raise OgiveError(f"{beginning} leaves no later outcome{beyond_gap} in {table.name} to score. Add later rows.")
    if steps_to_come and not takes_a_part:
        raise OgiveError(
            f"{beginning} leaves no whole horizon in {table.name} to score. The last origin that does is "
            f"{_shown(panel, last)}."
        )
    last += steps_to_come * codec.frequency.stride
    ticks = origins.schedule(codec.frequency, panel.time_type, first, last, codec.horizon if every is None else every)
    rows = len(ticks) * panel.count * codec.horizon
    if rows > _MOST_ROWS:
        raise OgiveError(
            f"this backtest has {rows:,} steps to forecast; the limit is {_MOST_ROWS:,}. Raise every, or start later."
        )
    return Timetable(table, panel, ticks, steps_to_come)


def _first_fit(job: Job, start: Any, compared_columns: Sequence[str]) -> Job:
    """Return the job of the first target up to `start`, or with none, up to its test stretch."""
    job = job.each_target()[0]
    _, keys = job.source()
    data = job.config["data"]
    if not (keys.get("time") or data.get("layout") == "rows"):
        raise OgiveError("a backtest's origins are times, so name their column with data.time.")
    # A compared column is not dropped here: if it is missing, the message should name `compare`, not `data.drop`.
    job = job.with_data(drop=[name for name in as_list(data.get("drop")) if name not in compared_columns])
    if start is None:
        return job.with_data(test=data.get("test") or None)
    return job.with_data(until=start, test=0)


def whole_table(job: Job, codec: Codec) -> files.Table:
    """Read all of a job's data."""
    source, keys = job.source()
    read_options = {option.name: keys[option.name] for option in fields(files.ReadOptions) if keys.get(option.name)}
    return codec.read(source, **read_options)


def compared_column(table: files.Table, column: str) -> str:
    """Find the table's spelling of the user's column of forecasts."""
    name = table.require(column, "compare")
    if table.column(name).dtype == pl.String:
        raise OgiveError(f'compare must name a column of point forecasts, and "{name}" holds text.')
    return name


def _last_origin(codec: SeriesCodec, history: History) -> int:
    """Return the last tick after which some series has a whole horizon."""
    begins, ends = history.extent
    last_observed = history.panel.ticks(ends[ends > begins] - 1).max()
    return int(last_observed) - (codec.gap + codec.horizon) * codec.frequency.stride


def _refuse_hindsight(init: str | None, first_origin: int) -> None:
    if not init:
        return
    trained_until = cast(SeriesCodec, store.load(places.named(init)).first.codec).trained_until
    if trained_until and trained_until > first_origin:
        raise OgiveError(
            f"init={init} was trained on times after the start, and so has seen the outcomes. Start later."
        )


def _shown(panel: Panel, tick: int) -> Any:
    return panel.clock.shown(panel.latest(tick))
