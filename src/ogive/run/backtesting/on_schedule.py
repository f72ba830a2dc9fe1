"""A backtest on a schedule: train on the data up to `start`, and forecast from there at every so many steps."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from ogive.config.job import Job
from ogive.config.targets import as_list, shared_out
from ogive.core import OgiveError
from ogive.core.arguments import Count, converted, plain
from ogive.data import digest
from ogive.model import ScoredRows, Targets, by_target, score_from_origins
from ogive.run import fingerprints
from ogive.run.backtesting.loop import Findings, Split, Splitter, refuse_test_path
from ogive.run.backtesting.timetable import Timetable, compared_column, plan_timetable
from ogive.runtime import Columns, beside, side_by_side
from ogive.system import console


def is_forecast(job: Job) -> bool:
    """Say whether the job's model looks ahead, and so can be backtested on a schedule."""
    return bool(job.config["data"]["kind"] == "series" and job.config["data"].get("horizon") != 0)


_BASELINE = "The baseline repeats the last cycle."


class OnSchedule(Splitter):
    """Forecasts from past origins, as the model would have in use. The arguments are those of `ogive.backtest`."""

    def __init__(self, job: Job, start: Any, every: Any, refit: Any, compare: Any) -> None:
        job = job.resolved()
        refit = converted(refit, bool | Count, "refit")
        if not is_forecast(job):
            raise OgiveError(
                "start and every are for forecasts, as by model=dense. For other models: ogive backtest folds=5."
            )
        refuse_test_path(job)
        data = job.config["data"]
        if data.get("until") is not None:
            raise OgiveError("a backtest sets data.until for each of its fits. Leave it out, and cut the data instead.")

        self._compare = shared_out(plain(compare), as_list(data["target"]) or [""], "compare")  # for each target
        compared_columns = [column for column in self._compare if column]
        _check_compared(data, compared_columns)
        self._job = job.with_data(drop=[*as_list(data.get("drop")), *compared_columns])
        self._timetable = plan_timetable(self._job, start, every, compared_columns)

        ticks = self._timetable.ticks
        origins_per_fit = int(refit) or len(ticks)
        self._ticks_by_fit = [ticks[first : first + origins_per_fit] for first in range(0, len(ticks), origins_per_fit)]

    def splits(self) -> list[Split]:
        splits = []
        for number, ticks in enumerate(self._ticks_by_fit, 1):
            until = self._timetable.time_of(ticks[0])
            note = f"Fit {number} of {len(self._ticks_by_fit)}, up to {until}"
            splits.append(Split(self._job.with_data(until=until, test=0), f"fit{number}", note))
        return splits

    def score(self, models: Sequence[Targets], columns: Columns) -> Findings:
        findings = findings_on_schedule(
            self._timetable, models, self._ticks_by_fit, self._compare, columns, len(models)
        )
        if any("baseline/crps_difference_low" not in rows.metrics for rows in findings.targets):
            console.warn(
                "the origins span under two horizons, too little for an interval on a difference. Start earlier."
            )
        facts = {"train/seconds": sum(model.metrics["train/seconds"] for model in models)}
        if all(model.metrics.get("val/crps") is not None for model in models):
            facts["val/crps"] = statistics.fmean(model.metrics["val/crps"] for model in models)
        tested = [scored[column] for scored in findings.targets for column in ("truth", "weight", "step")]
        facts |= fingerprints.of_backtest([model.metrics for model in models])
        facts["fingerprint/test"] = digest(*tested, self._job.config["data"].get("gap"))
        return findings._replace(metrics=findings.metrics | facts)


def findings_on_schedule(
    timetable: Timetable,
    models: Sequence[Targets],
    ticks_by_model: Sequence[np.ndarray],
    compare: Any,
    columns: Columns,
    fits: int,
) -> Findings:
    """Score each model from its own origins. `fits` says how many of them the backtest has trained."""
    table, targets, forecasts = timetable.table, list(models[0]), {}
    for target, column in zip(targets, shared_out(plain(compare), targets, "compare"), strict=True):
        services = [timetable.service(x[target], ticks) for x, ticks in zip(models, ticks_by_model, strict=True)]
        forecasts[target] = score_from_origins(services, table, column and compared_column(table, column), columns)
    first, last = (timetable.time_of(tick) for tick in timetable.ticks[[0, -1]])
    facts = {"origins": len(timetable.ticks), "start": first, "end": last, "fits": fits}
    if len(targets) > 1:
        facts["targets"] = targets
    return Findings(
        predictions=_predictions(forecasts, columns),
        metrics=by_target({target: scored.metrics for target, scored in forecasts.items()}) | facts,
        targets=list(forecasts.values()),
        description=_description(facts),
    )


def _check_compared(data: dict[str, Any], columns: Sequence[str]) -> None:
    if columns and data.get("layout") in ("wide", "rows"):
        raise OgiveError("compare names a column beside the target, so it needs a long table.")
    for key in ("target", "future", "past", "static"):
        for name in as_list(data.get(key)):
            if name in columns:
                raise OgiveError(
                    f'column "{name}" is in both data.{key} and compare. To use it as both, add a copy of it.'
                )


def _description(facts: dict[str, Any]) -> str:
    fits = facts["fits"]
    how = {0: "used as it is", 1: "trained once, on what was known at the first"}.get(fits, f"trained {fits:,} times")
    return f"{facts['origins']:,} origins, from {facts['start']} to {facts['end']}. The model was {how}. " + _BASELINE


def _predictions(forecasts: dict[str, ScoredRows], columns: Columns) -> pl.DataFrame:
    """Make one frame of all the targets: the keys, then the outcomes and compared forecasts, then the predictions."""
    keys = [
        beside(scored.keys, scored.frame.select(origin="origin_time", step="step")) for scored in forecasts.values()
    ]
    key_count = keys[0].width
    each_predicted = {target: scored.shown(columns) for target, scored in forecasts.items()}
    keys_and_predicted = side_by_side(each_predicted, keys)

    # The outcomes are aligned in the same way, but keep their plain names. A column that two targets share comes once.
    each_observed = {target: _observed(scored) for target, scored in forecasts.items()}
    aligned = side_by_side(each_observed, keys)[:, key_count:]
    plain_names = [name for frame in each_observed.values() for name in frame.columns]
    observed = pl.DataFrame(dict(zip(plain_names, aligned.get_columns(), strict=True)))

    renamed_if_taken = beside(observed, keys_and_predicted)[:, : observed.width]
    return pl.DataFrame([*keys_and_predicted[:, :key_count], *renamed_if_taken, *keys_and_predicted[:, key_count:]])


def _observed(rows: ScoredRows) -> pl.DataFrame:
    """Return the columns that came from the user's data: the outcomes, and any forecasts to compare with."""
    columns = {rows.target: rows["truth"]}
    if rows.compared:
        columns[rows.compared] = rows["compared"]
    return pl.DataFrame(columns).fill_nan(None)
