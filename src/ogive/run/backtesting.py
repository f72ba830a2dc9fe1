"""A backtest on a schedule: train on what was known at `start`, and forecast from there at every so many steps."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from ogive import files
from ogive.config.job import Job
from ogive.config.targets import as_list, shared_out
from ogive.core import OgiveError
from ogive.core.arguments import Count, converted, plain
from ogive.drawing import FAN_LEVELS
from ogive.encoding import Panel, SeriesCodec, origins
from ogive.model import QUANTILES, Fitted, Replay, Summary, beside, by_target, side_by_side, stacked, store
from ogive.predict import valid_levels
from ogive.report import backtest_page
from ogive.run import command, folder, pipeline
from ogive.run.launch import fitted
from ogive.system import atomic, console, places, ranks

_MOST_ROWS = 20_000_000


class Backtest:
    """`predictions` has each forecast beside its outcome. `metrics`, `by_step` and `by_series` have the scores."""

    def __init__(
        self, replays: Sequence[Replay], summary: Summary, facts: dict[str, Any], warnings: list[str], like: Any
    ) -> None:
        each = {replay.codec.target: replay for replay in replays}
        self.metrics = by_target({name: replay.metrics for name, replay in each.items()}) | facts
        keys = [beside(replay.keys, replay.when()) for replay in replays]
        found = side_by_side({name: replay.predicted()[summary.names] for name, replay in each.items()}, keys)
        columns = side_by_side({name: replay.known() for name, replay in each.items()}, keys).get_columns()[
            keys[0].width :
        ]
        known = pl.DataFrame(
            dict(zip([name for replay in replays for name in replay.known().columns], columns, strict=True))
        )
        known = pl.DataFrame(beside(known, found).get_columns()[: known.width])  # with names that are free
        self._frames = {
            "predictions": pl.DataFrame(
                [*found.get_columns()[: keys[0].width], *known, *found.get_columns()[keys[0].width :]]
            )
        }
        for what in ("step", "series"):
            self._frames[f"by_{what}"] = stacked({name: replay.scores_by(what) for name, replay in each.items()})
        self.predictions, self.by_step, self.by_series = (files.like(frame, like) for frame in self._frames.values())
        self._page = backtest_page(replays, facts, warnings)

    def __repr__(self) -> str:
        return (
            f"<ogive backtest from {self.metrics['origins']:,} origins: see .metrics, .predictions and .report(path)>"
        )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report, which is one HTML file."""
        atomic.write(places.named(path), self._page)

    def write(self, out: Path) -> None:
        for name, frame in self._frames.items():
            files.write(frame, out / f"{name}.csv")
        self.report(out / "report.html")
        folder.write_metrics(out, self.metrics)


def backtest(
    job: Job, out: Path | None, start: Any, every: Any, refit: Any, compare: Any, quantiles: Any = QUANTILES
) -> Backtest:
    """`out` is a folder that the caller holds. A fit that was begun there is carried on."""
    like, job, summary = job.frame, job.resolved(), Summary(quantiles)
    refit = converted(refit, bool | Count, "refit")
    if job.config["data"]["kind"] != "series" or job.config["data"].get("horizon") == 0:
        raise OgiveError(
            "start and every are for forecasts, as by model=dense. For other models: ogive backtest folds=5."
        )
    if job.config["data"].get("test_path") is not None:
        raise OgiveError("a backtest makes its own test sets, so leave out data.test_path.")
    theirs = shared_out(plain(compare), as_list(job.config["data"]["target"]) or [""], "compare")
    _check(job, theirs)
    job = job.with_data(drop=[*as_list(job.config["data"].get("drop")), *filter(None, theirs)])

    with console.silenced():
        table, panel, ticks = _schedule(job, start, every, theirs)
    times = {
        at: panel.clock.shown(panel.latest(ticks[at]))
        for at in (0, -1, *range(0, len(ticks), int(refit) or len(ticks)))
    }
    with console.recording() as warnings:
        fits, stride = [], int(refit) or len(ticks)
        for number, first in enumerate(range(0, len(ticks), stride), 1):
            console.note(f"Fit {number} of {-(-len(ticks) // stride)}, up to {times[first]}")
            own = job.with_data(until=times[first], test=0)
            config = own.config | {"out": None}
            if out:
                config = ranks.agreed(command.carried_on(config, out / f"fit{number}") if ranks.is_first() else {})
            model, served = fitted(replace(own, config=config)), ticks[first : first + stride]
            if (learned := cast(SeriesCodec, model.codec).frequency) != panel.frequency:  # from more of the data
                served = origins.last_ticks(learned, panel.frequency.stamps(served, panel.time_type))
            fits.append((model, served))
        wanted = Summary([*valid_levels(quantiles).flatten().tolist(), *FAN_LEVELS])
        replays = [
            Replay(
                [(model.parts[target], own) for model, own in fits],
                table,
                column and table.require(column, "compare"),
                wanted,
            )
            for target, column in zip(fits[0][0].parts, theirs, strict=True)
        ]
    found = Backtest(
        replays,
        summary,
        {"origins": len(ticks), "start": times[0], "end": times[-1]} | _facts([model for model, _ in fits]),
        warnings,
        like,
    )
    if out and ranks.is_first():
        found.write(out)
    return found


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
    codec, (source, keys) = cast(SeriesCodec, pipeline.prepared(job, earlier, None)[1].codec), job.source()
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


def _facts(models: Sequence[Fitted]) -> dict[str, Any]:
    facts: dict[str, Any] = {"fits": len(models)}
    facts |= {"train/seconds": sum(model.metrics["train/seconds"] for model in models)}
    facts |= {"targets": list(models[0].parts)} if models[0].siblings else {}
    scores = [model.metrics.get("val/crps") for model in models]
    return facts | ({} if None in scores else {"val/crps": statistics.fmean(cast(list[float], scores))})
