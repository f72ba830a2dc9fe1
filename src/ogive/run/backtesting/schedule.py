"""A backtest on a schedule: train on what was known at `start`, and forecast from there at every so many steps."""

import statistics
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, cast

import numpy as np
import polars as pl

from ogive import files
from ogive.config.job import Job
from ogive.config.targets import as_list, shared_out
from ogive.core import OgiveError
from ogive.core.arguments import Count, converted, plain
from ogive.encoding import Panel, SeriesCodec, origins
from ogive.model import Model, OriginScorer, Summary, beside, by_target, side_by_side, store, target_models
from ogive.run.backtesting.splitter import Findings, Split, Splitter, prepared
from ogive.system import console, places

_MOST_ROWS = 20_000_000


def is_forecast(job: Job) -> bool:
    return job.config["data"]["kind"] == "series" and job.config["data"].get("horizon") != 0


class OnSchedule(Splitter):
    def __init__(self, job: Job, start: Any, every: Any, refit: Any, compare: Any) -> None:
        job, refit = job.resolved(), converted(refit, bool | Count, "refit")
        if not is_forecast(job):
            raise OgiveError(
                "start and every are for forecasts, as by model=dense. For other models: ogive backtest folds=5."
            )
        super().__init__(job)
        self._theirs = theirs = shared_out(plain(compare), as_list(job.config["data"]["target"]) or [""], "compare")
        _check(job, theirs)
        self._job = job.with_data(drop=[*as_list(job.config["data"].get("drop")), *filter(None, theirs)])
        with console.silenced():
            self._table, self._panel, ticks = _schedule(self._job, start, every, theirs)
        stride = int(refit) or len(ticks)
        self._served = [ticks[first : first + stride] for first in range(0, len(ticks), stride)]

    def _time(self, tick: int) -> Any:
        return self._panel.clock.shown(self._panel.latest(tick))

    def splits(self) -> list[Split]:
        times = [self._time(ticks[0]) for ticks in self._served]
        return [
            Split(
                self._job.with_data(until=time, test=0), f"fit{number}", f"Fit {number} of {len(times)}, up to {time}"
            )
            for number, time in enumerate(times, 1)
        ]

    def score(self, models: Sequence[Model], summary: Summary) -> Findings:
        fits, panel, table = [], self._panel, self._table
        for parts, served in zip(map(target_models, models), self._served, strict=True):
            if (learned := cast(SeriesCodec, next(iter(parts.values())).codec).frequency) != panel.frequency:
                served = origins.last_ticks(learned, panel.frequency.stamps(served, panel.time_type))
            fits.append((parts, served))
        replays = [
            OriginScorer(
                [(parts[target], own) for parts, own in fits],
                table,
                column and table.require(column, "compare"),
                summary,
            )
            for target, column in zip(fits[0][0], self._theirs, strict=True)
        ]
        each = {replay.codec.target: replay for replay in replays}
        keys = [beside(replay.keys, replay.when()) for replay in replays]
        found = side_by_side({name: replay.rows.predicted[summary.names] for name, replay in each.items()}, keys)
        columns = side_by_side({name: replay.known() for name, replay in each.items()}, keys).get_columns()[
            keys[0].width :
        ]
        known = pl.DataFrame(
            dict(zip([name for replay in replays for name in replay.known().columns], columns, strict=True))
        )
        known = pl.DataFrame(beside(known, found).get_columns()[: known.width])  # with names that are free
        found = pl.DataFrame([*found.get_columns()[: keys[0].width], *known, *found.get_columns()[keys[0].width :]])
        start, end = self._time(self._served[0][0]), self._time(self._served[-1][-1])
        facts = {"origins": sum(map(len, self._served)), "start": start, "end": end} | _facts(models)
        trained = "once, on what was known at the first" if len(models) == 1 else f"{len(models):,} times"
        about = f"{facts['origins']:,} origins, from {start} to {end}. The model was trained {trained}."
        metrics = by_target({name: replay.rows.metrics for name, replay in each.items()}) | facts
        return Findings(found, metrics, [replay.rows for replay in replays], about)


def _check(job: Job, theirs: Sequence[str | None]) -> None:
    data = job.config["data"]
    if data.get("until") is not None:
        raise OgiveError("a backtest sets data.until for each of its fits. Leave it out, and cut the data instead.")
    if any(theirs) and data.get("layout") in ("wide", "rows"):
        raise OgiveError("compare names a column beside the target, so it needs a long table.")
    for key in ("target", "future", "past", "static"):
        if both := [name for name in as_list(data.get(key)) if name in theirs]:
            raise OgiveError(
                f'column "{both[0]}" is in both data.{key} and compare. To use it as both, add a copy of it.'
            )


def _schedule(job: Job, start: Any, every: Any, theirs: Sequence[str | None]) -> tuple[files.Table, Panel, np.ndarray]:
    """All the data, on its grid too, and the origins' ticks. Whatever is wrong with them shows before any training."""
    job = job.each_target()[0]
    if not (job.source()[1].get("time") or job.config["data"].get("layout") == "rows"):
        raise OgiveError("a backtest's origins are times, so name their column with data.time.")
    job = (
        job.with_data(test=job.config["data"].get("test") or None)
        if start is None
        else job.with_data(until=start, test=0)
    )
    job = job.with_data(drop=[name for name in as_list(job.config["data"].get("drop")) if name not in theirs])
    earlier = store.load(places.named(job.config["init"])) if job.config.get("init") else None
    codec, (source, keys) = cast(SeriesCodec, prepared(job).codec), job.source()
    table = codec.read(source, **{key.name: keys[key.name] for key in fields(files.ReadOptions) if keys.get(key.name)})
    for column in filter(None, theirs):
        if table.column(name := table.require(column, "compare")).dtype == pl.String:
            raise OgiveError(f'compare must name a column of point forecasts, and "{name}" holds text.')
    history = codec.history(table, weighted=True)
    panel, (begin, end), frequency = history.panel, history.extent, codec.frequency
    first = (
        cast(int, codec.trained_until) if start is None else origins.tick_at(panel, codec.moment(panel, start, "start"))
    )
    last = int(panel.ticks(end[end > begin] - 1).max()) - (codec.gap + codec.horizon) * frequency.stride
    if first >= last + frequency.stride:
        latest = panel.clock.shown(panel.latest(last))
        raise OgiveError(
            f"start={start} leaves no whole horizon in {table.name} to score. The last origin that does is {latest}."
        )
    if earlier and (cast(SeriesCodec, earlier.codec).trained_until or first) > first:
        raise OgiveError(
            f"init={job.config['init']} was trained on times after the start, and so has seen the outcomes. Start "
            "later."
        )
    ticks = origins.schedule(frequency, panel.time_type, first, last, codec.horizon if every is None else every)
    if (rows := len(ticks) * panel.count * codec.horizon) > _MOST_ROWS:
        raise OgiveError(
            f"this backtest has {rows:,} steps to forecast; the limit is {_MOST_ROWS:,}. Raise every, or start later."
        )
    return table, panel, ticks


def _facts(models: Sequence[Model]) -> dict[str, Any]:
    facts: dict[str, Any] = {"fits": len(models)}
    facts |= {"train/seconds": sum(model.metrics["train/seconds"] for model in models)}
    facts |= {"targets": targets} if len(targets := list(target_models(models[0]))) > 1 else {}
    scores = [model.metrics.get("val/crps") for model in models]
    return facts | ({} if None in scores else {"val/crps": statistics.fmean(cast(list[float], scores))})
