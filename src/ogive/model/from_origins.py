"""One target's forecasts from many past origins, beside the outcomes, the baseline and the user's own forecast."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding import Examples, SeriesCodec, SeriesExamples, numbers, stages
from ogive.files import Table
from ogive.model.fitted import BY_ROW
from ogive.model.scored_rows import (
    Compared,
    ForecastTimes,
    Grouping,
    ScoredRows,
    errors_of,
    judge_and_summarise,
    series_ids,
)
from ogive.model.summary import Summary
from ogive.model.target_model import TargetModel
from ogive.predict import Form
from ogive.scoring import difference, judge, scorable, trust
from ogive.system import console

_ROWS_AT_ONCE = 250_000


class OriginScorer:
    """`fits` has each model with the ticks that it forecasts from. `compare` is a column of point forecasts."""

    def __init__(
        self, fits: Sequence[tuple[TargetModel, np.ndarray]], table: Table, compare: str | None, summary: Summary
    ) -> None:
        self._fits, self._table = fits, table
        self.codec, self.compare = cast(SeriesCodec, fits[0][0].codec), compare
        self._series = 0
        facts = [self._facts(examples, origin) for _, examples, origin in self._pieces()]
        if not facts:
            raise OgiveError(f'no series has a whole horizon of "{self.codec.target}" after any origin. Start earlier.')
        self.keys, self._times, self.stamps = (
            pl.concat([own.pop(name) for own in facts]) for name in ("keys", "times", "stamps")
        )
        rows: dict[str, Any] = {name: np.concatenate([own[name] for own in facts]) for name in facts[0]}
        self.origin, self.owner, self.theirs = rows.pop("origin"), rows.pop("owner"), rows.pop("theirs", None)
        if missed := self._series - len(np.unique(self.owner)):
            console.warn(
                f'{missed:,} of {self._series:,} series have no whole horizon of "{self.codec.target}" after an '
                "origin, and are not scored."
            )
        self.examples = Examples({}, np.empty(0), **rows)
        self.judged, predicted = judge_and_summarise(self._chunks(True), self.examples, summary)
        self.baseline = judge(self._chunks(False), self.examples)
        self.weight = scorable(self.judged.truth, self.examples.censored, self.judged.weight)[2]
        self.times = ForecastTimes(self.codec, self.origin, self.stamps)
        groupings = {
            "step": Grouping(np.asarray(self.examples.step), self.when().select("step")),
            "series": Grouping(self.owner, series_ids(self.codec, self.keys)),
            "origin": Grouping(self.origin, self.when().select("origin")),
        }
        compared = Compared(compare, self.theirs) if compare else None
        found = self.judged.truth, self.weight, predicted, self.errors(), groupings, self._metrics()
        self.rows = ScoredRows(self.codec.target, *found, self.times, compared)

    def _pieces(self) -> Iterator[tuple[TargetModel, SeriesExamples, np.ndarray]]:
        """Made anew at each call, as the encoded data of all the fits would not fit in memory."""
        first = 0
        for fitted, ticks in self._fits:
            codec = cast(SeriesCodec, fitted.codec)
            history = codec.history(self._table, weighted=True)
            history.warn_of_wild(codec.target)
            self._series = history.panel.count
            for start in range(0, len(ticks), size := max(1, _ROWS_AT_ONCE // (history.panel.count * codec.horizon))):
                if found := codec.from_origins(history, ticks[start : start + size]):
                    yield fitted, found[0], first + start + found[1]
            first += len(ticks)

    def _facts(self, examples: SeriesExamples, origin: np.ndarray) -> dict[str, Any]:
        anchors = stages.anchor_of(examples.index[np.asarray(examples.cells) // self.codec.horizon])
        facts = {
            name: part for name in (*BY_ROW, "rows", "owner", "keys") if (part := getattr(examples, name)) is not None
        }
        panel = examples.history.panel
        facts |= {"theirs": numbers(panel.table, self.compare)[examples.rows]} if self.compare else {}
        return facts | {
            "origin": origin,
            "times": panel.clock.single(panel.stamps(anchors)),
            "stamps": panel.stamps(examples.positions),
        }

    def _chunks(self, is_model: bool) -> Iterator[tuple[np.ndarray, Form]]:
        first = 0
        for fitted, examples, _ in self._pieces():
            chunks = fitted.chunks(examples) if is_model else fitted.seasonal_chunks(examples)
            yield from ((first + rows, form) for rows, form in chunks)
            first += len(examples.positions)

    def _metrics(self) -> dict[str, float]:
        codec, steps = self.codec, self.times.steps()
        begins = (steps - np.asarray(self.examples.step))[[self.origin.argmin(), self.origin.argmax()]]
        overlap = codec.horizon * np.ptp(self.origin) / max(np.ptp(begins), 1)
        metrics = {f"test/{name}": x for name, x in self.judged.scores.items()}
        metrics |= {f"baseline/{name}": x for name, x in self.baseline.scores.items()}
        errors = self.errors()
        pairs = {"baseline/crps": errors["crps"] - errors["baseline_crps"]}
        if self.theirs is not None:
            if not (known := ~np.isnan(self.theirs)).any():
                raise OgiveError(
                    f'column "{self.compare}" (compare) has no value in any of the steps that were forecast.'
                )
            if not known.all():
                console.warn(
                    f'"{self.compare}" is blank in {(~known).sum():,} of {len(known):,} forecast steps. Its scores, '
                    "and the difference from them, are of the others."
                )
            own, weight = errors["compare_mae"][known], self.weight[known]
            metrics |= dict.fromkeys(["compare/crps", "compare/mae"], float(np.average(own, weights=weight)))
            metrics["compare/rmse"] = float(np.average(own**2, weights=weight)) ** 0.5
            pairs["compare/mae"] = errors["mae"] - errors["compare_mae"]
        for name, each in pairs.items():
            known = ~np.isnan(each)
            found = difference(each[known], self.weight[known], self.origin[known], overlap)
            metrics |= {
                f"{name}_difference{end}": x
                for end, x in zip(("", "_low", "_high"), found, strict=True)
                if math.isfinite(x)
            }
        if "baseline/crps_difference_low" not in metrics:
            console.warn(
                "the origins span under two horizons, too little for an interval on a difference. Start earlier."
            )
        share = 1 / (codec.horizon * max(overlap, 1))
        trust.warn_if_beaten(codec.target, self.judged, self.baseline, share)
        if np.ptp(self.judged.truth):
            trust.warn_of_miscalibration(codec.target, self.judged, "the backtest", share, "Refitting may help.")
        return metrics

    def errors(self) -> dict[str, np.ndarray]:
        """Of each row."""
        found = errors_of(self.judged, self.baseline)
        return found | ({} if self.theirs is None else {"compare_mae": np.abs(self.theirs - self.judged.truth)})

    def when(self) -> pl.DataFrame:
        return pl.DataFrame({"origin": self._times, "step": self.examples.step})

    def known(self) -> pl.DataFrame:
        """The outcomes, and the user's forecasts."""
        theirs = {self.compare: self.theirs} if self.compare else {}
        return pl.DataFrame({self.codec.target: self.judged.truth} | theirs).fill_nan(None)
