"""What a series model keeps from its training data, and how it meets new data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, cast

import numpy as np
import polars as pl
from annotated_types import Len

from ogive import files
from ogive.core import OgiveError, Spec, listing
from ogive.core.arguments import Count, Whole
from ogive.encoding.codec import Codec, Examples
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.reading import Reading
from ogive.encoding.series import layouts, origins, stages, wild
from ogive.encoding.series.by_rows import ByRows
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.covariates import KINDS, Covariates
from ogive.encoding.series.filling import filled
from ogive.encoding.series.frequency import Frequency, is_offset
from ogive.encoding.series.history import History, overlapping_windows, rolling_origins
from ogive.encoding.series.newcomers import Newcomers, first_steps
from ogive.encoding.series.panel import Panel
from ogive.encoding.series.peers import Peers
from ogive.encoding.series.scaling import LONGEST_WINDOW, WindowScale
from ogive.encoding.series.stand_ins import with_stand_ins
from ogive.encoding.series.wide import Wide
from ogive.encoding.target import TargetScale, Transform
from ogive.system import console


@dataclass(frozen=True, kw_only=True)
class SeriesExamples(Examples):
    history: History  # `history.frame(name)` is the observed target, to draw beside the forecasts
    positions: np.ndarray  # [rows] on the history's grid
    owner: np.ndarray  # [rows] the series
    ticks: np.ndarray  # [rows]
    newcomers: Newcomers | None = None  # their rows have no window: their cells are -1, and their positions 0

    def only(self, rows: np.ndarray, horizon: int) -> "SeriesExamples":
        """Enough to predict those output rows of forecasts."""
        cells = np.asarray(self.cells)[rows]
        windows, places = np.unique(cells[cells >= 0] // horizon, return_inverse=True)
        cells[cells >= 0] = places * horizon + cells[cells >= 0] % horizon
        return replace(
            self, index=self.index[windows], cells=cells, newcomers=self.newcomers and self.newcomers.only(rows)
        )


@dataclass(frozen=True)
class SeriesCodec(Codec):
    kind: ClassVar[str] = "series"
    target: str
    series: list[str]
    time: str | None
    weight: str | None
    lower: float | None
    upper: float | None
    lookback: Count
    gap: Whole
    horizon: Whole
    seasons: Annotated[list[Count], Len(0, 1000)]
    examples: Whole
    trained_until: int | None  # the tick of the last target that training could see, where there is a time
    frequency: Frequency
    covariates: Covariates
    scaling: TargetScale  # of all the training targets
    window_scale: WindowScale | None  # None when windows have no scales of their own
    wide: Wide | ByRows | None
    reading: Reading
    transform: Transform = field(default_factory=Transform)
    masks_wild: bool = False
    peers: Peers | None = None
    clock: Clock | None = None  # None reads the time column as `files` does
    fill: float | None = None
    filled_too: Sequence[str] = ()  # the other targets

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.peers:
            self.peers.check(self.covariates.encoders["static"])
        if self.lookback + self.gap + self.horizon > LONGEST_WINDOW:
            raise OgiveError(
                f"a window may have at most {LONGEST_WINDOW:,} steps. Lower data.lookback or data.horizon."
            )

    @cached_property
    def spec(self) -> Spec:
        static, past, future = specs = [self.covariates.spec(group) for group in KINDS]
        columns = [
            replace(column, group=group) for group, spec in zip(KINDS, specs, strict=True) for column in spec.columns
        ]
        shape = Spec(
            examples=self.examples,
            static=static,
            past=past,
            future=future,
            lookback=self.lookback,
            gap=self.gap,
            horizon=self.horizon,
            seasons=tuple(self.seasons),
            zero=-self.scaling.center / self.scaling.scale,
            columns=tuple(columns),
        )
        if self.horizon and self.transform.kind == "count":  # from a window's scale to a rate
            return replace(self._spec_of(shape), link=(max(self.scaling.center, 1e-9), self.scaling.scale))
        return self._spec_of(shape)

    @property
    def calendar(self) -> str:
        return (self.clock or Clock("")).described(self.frequency)

    def read(self, source: Any, **options: Any) -> files.Table:
        return layouts.read(source, self.wide, lambda part: self.reading.read(part, **options), lambda _: self.clock)

    def panel(self, table: files.Table, room: int = 0, until: int | None = None, fills: bool = True) -> Panel:
        series = [table.require(name, "the model's series id") for name in self.series]
        clock, is_sparse = self.clock or (Clock(self.time) if self.time else None), self.fill is not None
        if self.time:
            table.require(self.time, "the model's time")
        panel = Panel.of(table, series, clock, self.frequency, room, until, is_sparse, [self.target])
        if self.fill is not None and fills:
            carried = [
                *self.covariates.columns("static"),
                *self.covariates.columns("future"),
                self.weight,
                self.transform.exposure,
            ]
            table = filled(panel, [self.target, *self.filled_too], self.fill, carried, until)
            panel = Panel.of(table, series, clock, self.frequency, room, until, is_sparse, [self.target])
        return panel.named(self.series)

    def moment(self, panel: Panel, time: Any, key: str) -> pl.Series:
        """A `time` that the user gave as `key`."""
        return origins.moment(time, key, panel.clock, panel.time_type, self.reading.habits)

    def history(
        self, table: files.Table, *, labelled: bool = True, weighted: bool = False, panel: Panel | None = None
    ) -> History:
        """`weighted` is for training and scoring, which also need the censoring, and refuse an impossible outcome."""
        panel = panel or self.panel(table)
        target = table.require(self.target, "the model's target") if labelled else None
        weight = table.find(self.weight) if weighted and self.weight else None
        if weighted and self.weight and not weight:
            console.warn(f'{table.name} has no column "{self.weight}", so its rows count equally in the scores.')
        history = History.of(panel, target, weight, (self.lower, self.upper), self.transform, strict=weighted)
        steps = np.diff(np.flatnonzero(panel.has_row))[np.diff(panel.owner[panel.has_row]) == 0]
        if len(steps) > 1 and np.mean(steps == 1) < 0.1 and np.quantile(steps, 0.8) < 1.3 * np.quantile(steps, 0.2):
            console.warn(
                f"the model's calendar is {self.calendar}, but the rows of {table.name} are about "
                f"{np.median(steps):.0f} steps apart. They are taken as single steps with gaps between, which is wrong "
                "if each is a sum. Give a history at the model's frequency."
            )
        return history.tamed(hindsight=not weighted) if self.masks_wild else history

    def encode(
        self, history: History, edges: Sequence[np.ndarray] = (), hiding: float = 0.0, warn: bool = True
    ) -> Arrays:
        """`edges` are the positions at which each series' test stretch begins, and each validation stretch."""
        panel, weight = history.panel, (history.counted & history.observed).astype(np.float32)
        start, tested = panel.starts[:-1], edges[0] if edges else panel.starts[1:]
        if history.weights is not None and len(training := history.between(start, tested)):
            weight *= history.weights / history.weights[training].mean()
        arrays = {"owner": panel.owner, "limits": stages.limits(panel.starts, edges), "weight": weight}
        learned = self.transform.learned(history.outcomes)
        if self.horizon:
            value, remainder = _in_two_parts(np.nan_to_num(learned))
            observed = history.observed.astype(np.float32)
            arrays |= {
                "value": value,
                "remainder": remainder,
                "observed": observed,
                "frame": self._frames(history, learned),
            }
        else:
            value = self.scaling.encode(learned)
            arrays |= {"value": value, "observed": panel.has_row.astype(np.float32)}
        arrays |= self.transform.marks(history.outcomes)
        return arrays | self.covariates.encode(history.table, panel, hiding, warn)

    def _frames(self, history: History, learned: np.ndarray) -> np.ndarray:
        """[size, 3] the centre, in two parts, and the scale, as of the latest observation at each position."""
        frames = np.tile(np.array([0, 0, 1], np.float32), (history.observed.sum() + 1, 1))
        if self.window_scale:
            known = history.observed
            center, frames[1:, 2] = self.window_scale.at(learned[known], history.panel.owner[known])
            frames[1:, 0], frames[1:, 1] = _in_two_parts(center)
        latest = np.cumsum(history.observed)
        return frames[np.where(history.panel.before(history.extent[0]), 0, latest)]

    def to_predict(self, table: files.Table, origin: Any = None, others: Sequence[str] = ()) -> SeriesExamples:
        if not self.horizon:
            history = self.history(table, labelled=False)
            return self._examples(history, self.encode(history), history.panel.positions)
        ahead, labelled = self.gap + self.horizon, bool(table.find(self.target)) or not self.peers
        if origin is None:
            history = self._to_its_end(self.history(table, labelled=labelled, panel=self.panel(table, ahead)), others)
        else:
            history = self._as_of(table, origin, others)
        panel, (first, end) = history.panel, history.extent
        table = history.table
        if not labelled and np.diff(panel.starts).max() > 2 * ahead:  # a history, whose target was left out
            table.require(self.target, "the model's target")
        history.warn_of_wild(self.target)
        if len(leaping := wild.last_leaps(history.values, panel.owner, end)):
            console.warn(
                f'the latest "{self.target}" of {name_series(panel, leaping)} leaps far beyond any earlier change, and '
                "the forecast may take it for a new level. If it is wrong or not yet complete, leave it empty."
            )
        new, ticks, exposure = self._newcomers(history)
        if (end == first).all() and not len(new):
            raise OgiveError(f'{table.name} has no value of "{self.target}" to forecast from. Include the history.')
        if len(empty := np.setdiff1d(np.flatnonzero(end == first), new)):
            console.warn(f'no forecast for {name_series(panel, empty)}: there is no value of "{self.target}".')
        begins = end + self.gap
        positions = (begins[end > first, None] + np.arange(self.horizon)).reshape(-1)
        if len(positions):
            self._check_future(history, positions)
        examples = self._examples(history, self.encode(history) if len(positions) else {}, positions, begins)
        return self._joined(examples, new, ticks, exposure) if len(new) else examples

    def _to_its_end(self, history: History, others: Sequence[str]) -> History:
        table, panel = history.table, history.panel
        if others:
            known = [table.is_filled(table.require(name, "the model's target")) for name in others]
            theirs = panel.extent(panel.spread(np.any(known, 0), False))[1]
            history = replace(history, ends=np.maximum(history.extent[1], theirs))
        first, end = history.extent
        if len(stale := np.flatnonzero(end - panel.extent(history.observed)[1] >= self.lookback)):
            console.warn(
                f'there is no "{self.target}" within the lookback for {name_series(panel, stale)}, so its forecast is '
                "a guess."
            )
        last = panel.ticks(end[end > first] - 1)
        if self.time and len(last) and (is_early := last + self.frequency.stride <= last.max()).any():
            latest = panel.clock.shown(panel.latest(last.max())).replace(" ", "T")
            console.warn(
                f'the last "{self.target}" of {name_series(panel, np.flatnonzero(end > first)[is_early])} comes before '
                "that of other series, so the forecast is for times that are already past for those. To forecast "
                f"every series from one time, give origin={latest}."
            )
        return history

    def _as_of(self, table: files.Table, origin: Any, others: Sequence[str]) -> History:
        """The history that was known at `origin`, of the series that then had a value within the lookback."""
        panel, unknown = self.panel(table, fills=False), [self.target, *others, *self.covariates.columns("past")]
        moment, stamps = self.moment(panel, origin, "origin"), panel.stamps(panel.positions)
        span = f"{panel.clock.shown(stamps.bottom_k(1))} to {panel.clock.shown(stamps.top_k(1))}"
        table = origins.as_of(panel, moment, self.gap, self.horizon, unknown, self.covariates.columns("static"))
        if (
            len(
                late := np.flatnonzero(
                    panel.first_tick > origins.tick_at(panel, moment) + (self.gap + 1) * self.frequency.stride
                )
            )
            and table.height
        ):
            console.warn(
                f"no forecast for {name_series(panel, late)}, whose rows begin after the origin; no sum includes it."
            )
        history = self.history(table) if table.height else None
        if history is None or not history.observed.any():
            raise OgiveError(f'origin={origin} is before any value of "{self.target}": {table.name} runs from {span}.')
        panel, (first, end) = history.panel, history.extent
        table, tick = panel.table, origins.tick_at(panel, moment)
        is_over = (end > first) & (panel.ticks(end - 1) <= tick - self.lookback * self.frequency.stride)
        if is_over[end > first].all():
            raise OgiveError(
                f'origin={origin} is more than the lookback after the data on "{self.target}". The rows run from '
                f"{span}."
            )
        if is_over.any():
            ended = name_series(panel, np.flatnonzero(is_over))
            console.warn(f'no forecast for {ended}: there is no "{self.target}" within the lookback of the origin.')
            table = table.take(~is_over[panel.owner[panel.positions]])
        panel = self.panel(table, self.gap + self.horizon, tick)
        return replace(self.history(table, panel=panel), ends=panel.after(tick))

    def _newcomers(self, history: History) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The series with no history that peers can forecast, and the ticks and exposures [series, H] to do it for."""
        panel, (first, end), stride = history.panel, history.extent, self.frequency.stride
        new = np.flatnonzero((end == first) & bool(self.peers))
        if not len(new):
            return new, new, new
        trained = None if self.trained_until is None else self.trained_until + (1 + self.gap) * stride
        steps = first_steps(panel, panel.ticks(end[end > first] + self.gap), trained, self.horizon)
        steps = steps[new, None] + np.arange(self.horizon)
        exposure = np.ones(steps.shape)
        if history.outcomes.exposure is not None:
            at = panel.starts[new, None] + steps
            exposure = history.outcomes.exposure[np.where(at < panel.starts[new + 1, None], at, 0)]
        able = ~np.isnan(exposure).any(1)
        return new[able], (panel.first_tick[new, None] + steps * stride)[able], exposure[able]

    def _joined(
        self, known: SeriesExamples, new: np.ndarray, ticks: np.ndarray, exposure: np.ndarray
    ) -> SeriesExamples:
        """With rows for the `new` series among those of the others."""
        table, panel, peers = known.history.table, known.history.panel, cast(Peers, self.peers)
        static, blanks = self.covariates.static(table, panel, warn=not len(known.index))
        likely = peers.likely(self.encoders()["static"], {name: x[new] for name, x in static.items()}, blanks[new])
        console.warn(
            f'there is no value of "{self.target}" for {name_series(panel, new)}, so the forecast is a wide one, from '
            f"the training series{' and the static columns' * bool(static)} alone. Include any history that there is."
        )
        series = new.repeat(self.horizon)
        at = np.searchsorted(panel.owner[known.positions], series)
        owner = np.insert(panel.owner[known.positions], at, series)
        middle, stretch = (part.repeat(self.horizon) for part in likely)
        steps, every = ticks.ravel() // self.frequency.stride, np.insert(known.ticks, at, ticks.ravel())
        return replace(
            known,
            cells=np.insert(np.asarray(known.cells), at, -1),
            positions=np.insert(known.positions, at, 0),
            owner=owner,
            ticks=every,
            keys=panel.keys_at(owner, every),
            step=np.arange(len(owner)) % self.horizon + 1,
            newcomers=Newcomers(peers, at + np.arange(len(at)), middle, stretch, steps, exposure.ravel()),
        )

    def _check_future(self, history: History, positions: np.ndarray) -> None:
        columns, table, panel = self.covariates.columns("future"), history.table, history.panel
        missing, exposure = positions[~panel.has_row[positions]], history.outcomes.exposure
        if exposure is not None and len(unknown := positions[np.isnan(exposure[positions])]):
            raise OgiveError(
                f'the model needs the exposure "{self.transform.exposure}" of each step to forecast, but {table.name} '
                f'has none for {panel.place(unknown[0])}. Add it, in rows with "{self.target}" left empty.'
            )
        if columns and len(missing) == len(positions):
            raise OgiveError(
                f"the model needs the future covariates ({listing(columns)}) of the {self.horizon:,} steps to "
                f"forecast, but {table.name} has no row for any of them. Add those rows, with "
                f'"{self.target}" left empty; the first is {panel.place(missing[0])}.'
            )
        if columns and len(missing):
            places = listing(map(panel.place, missing[:4])) + (" and others" if len(missing) > 4 else "")
            console.warn(
                f"{len(missing):,} of {len(positions):,} steps to forecast have no row in {table.name}, so their "
                f"future covariates are taken as blank, and their forecasts are less sure: {places}."
            )

    def to_score(self, table: files.Table) -> SeriesExamples:
        """Scores what comes after the training period, or everything if nothing does."""
        history = self.history(table, weighted=True)
        history.warn_of_wild(self.target)
        panel, (first, end) = history.panel, history.extent
        begins = first
        if self.trained_until is not None:
            later = np.maximum(panel.after(self.trained_until), first)
            if (later < end).any():
                begins = later
            elif (end > first).any():
                console.warn(f"{table.name} ends within the training period, so its scores may flatter the model.")
        examples = self.scored(history, self.encode(history), begins, end)
        if examples is None:
            needs = " after some history" if self.horizon else ""
            raise OgiveError(f'{table.name} has no value of "{self.target}" to score{needs}.')
        return examples

    def scored(self, history: History, arrays: Arrays, begins: np.ndarray, ends: np.ndarray) -> SeriesExamples | None:
        """Each series' stretch, once. A series with nothing before it gives up to half of itself as history."""
        if self.horizon:
            first, warm_up = history.extent[0], np.minimum(self.lookback, (ends - history.extent[0]) // 2)
            begins = np.maximum(np.where(begins > first, begins, first + warm_up), first + 1 + self.gap)
        positions = history.between(begins, ends)
        if not len(positions):
            return None
        return self._examples(history, arrays, positions, begins, **self._scoring(history, positions, begins))

    def from_origins(self, history: History, ticks: np.ndarray) -> tuple[SeriesExamples, np.ndarray] | None:
        """To score each series' whole forecasts from those ticks. Also gives each output row's place among them."""
        panel, ahead = history.panel, self.gap + self.horizon
        places, anchors = origins.windows(panel, history.observed, history.extent[1], ticks, self.lookback, ahead)
        positions = (anchors[:, None] + 1 + self.gap + np.arange(self.horizon)).ravel()
        if not len(cells := np.flatnonzero(history.counted[positions])):
            return None
        positions, arrays = positions[cells], self._standing_in(history, self.encode(history), anchors)
        known = self._scoring(history, positions, panel.after(int(ticks[0])))
        known |= {"step": cells % self.horizon + 1, "positions": positions, "owner": panel.owner[positions]}
        known |= {"ticks": panel.ticks(positions)}
        examples = SeriesExamples(
            arrays, stages.index_of(anchors, stages.ALL), cells, panel.keys(positions), history=history, **known
        )
        return examples, places[cells // self.horizon]

    def _scoring(self, history: History, positions: np.ndarray, begins: np.ndarray) -> dict[str, Any]:
        known, rows = history.outcomes[positions], history.panel.row
        scoring: dict[str, Any] = {
            "truth": history.recorded[positions],
            "censored": known.censored,
            "exposure": known.exposure,
            "rows": rows[positions],
        }
        if history.weights is not None:
            scoring["weight"] = history.weights[positions]
        if self.horizon:
            seasonal, plain = (history.naive_error(season, begins) for season in ([*self.seasons, 1][0], 1))
            scoring["naive_error"] = np.where(seasonal > 0, seasonal, plain)[history.panel.owner[positions]]
            scoring["naive_error"] *= 1 if known.exposure is None else known.exposure
        return scoring

    def _examples(
        self,
        history: History,
        arrays: Arrays,
        positions: np.ndarray,
        begins: np.ndarray | None = None,
        **scoring: Any,
    ) -> SeriesExamples:
        panel, step = history.panel, None
        if self.horizon and begins is not None:
            anchors, cells, step = rolling_origins(positions, begins[panel.owner[positions]], self.gap, self.horizon)
            arrays = self._standing_in(history, arrays, anchors)
        else:
            anchors, cells = overlapping_windows(positions, panel.starts[panel.owner[positions]], self.lookback)
        index, keys = stages.index_of(anchors, stages.ALL), panel.keys(positions)
        scoring |= {"history": history, "positions": positions, "owner": panel.owner[positions]}
        return SeriesExamples(arrays, index, cells, keys, step=step, ticks=panel.ticks(positions), **scoring)

    def _standing_in(self, history: History, arrays: Arrays, anchors: np.ndarray) -> Arrays:
        """With stand-ins for the unfamiliar blanks in the windows at `anchors`."""
        panel, encoder = history.panel, self.encoders()["future"]
        if not (encoder.columns and len(anchors)):
            return arrays
        # Within a history, a step with no row has no target either, and training knows those.
        blanks = self.covariates.unfamiliar(history.table, panel, ~panel.has_row & ~panel.before(history.extent[1]))
        if not blanks.any():
            return arrays
        begin = np.maximum(anchors + 1 - self.lookback, panel.starts[panel.owner[anchors]])
        end = np.minimum(anchors + 1 + self.gap + self.horizon, panel.size)
        windows = np.cumsum(np.bincount(begin, None, panel.size + 1) - np.bincount(end, None, panel.size + 1))
        return with_stand_ins(arrays, encoder, panel, blanks, windows[:-1] > 0, self.seasons)

    def continued(self, history: History, later: files.Table) -> SeriesExamples | None:
        """Scores `later`, which carries on from the last observed targets of `history`."""
        earlier = history.table.take(np.flatnonzero(history.panel.before(history.extent[1])[history.panel.positions]))
        parts = [self._needed(table) for table in (earlier, later)]
        if self.time and parts[0][self.time].dtype.is_temporal() and parts[1][self.time].dtype.is_temporal():
            moved = int(not is_offset(self.frequency.zone))
            parts[moved] = parts[moved].with_columns(
                origins.comparable(parts[moved][self.time], parts[1 - moved][self.time].dtype)
            )
        self.history(later, weighted=True)  # so that a fault in it is shown with its own rows
        joined = files.read(pl.concat(parts, how="vertical_relaxed"))
        joined.name = f"{earlier.name} followed by {later.name}"
        whole = self.history(joined, weighted=True)
        is_later = whole.panel.spread(np.arange(whole.table.height) >= earlier.height, False)
        first, end = whole.panel.extent(is_later)
        if ((end > first) & (whole.panel.extent(whole.panel.has_row & ~is_later)[1] > first)).any():
            raise OgiveError(f"data.test_path must come after the training data, but {later.name} goes back into it.")
        whole.warn_of_wild(self.target, np.where(end > first, first, whole.panel.size))
        return self.scored(whole, self.encode(whole), first, end)

    def _needed(self, table: files.Table) -> pl.DataFrame:
        kinds: dict[Any, Any] = {self.time: "time", self.weight: "number", self.transform.exposure: "number"}
        kinds |= {self.target: "text" if self.transform.labels else "number", self.transform.censored: "text"}
        kinds |= dict.fromkeys(self.series, "text")
        columns = {name: table.column(table.require(name, "scoring"), kind) for name, kind in kinds.items() if name}
        for group in KINDS:
            pairs = zip(self.covariates.columns(group), self.covariates.kinds(table, group).items(), strict=True)
            columns |= {name: table.column(*found) for name, found in pairs}
        return pl.DataFrame(columns)

    def encoders(self) -> dict[str, Encoder]:
        return self.covariates.encoders

    def grouping(self) -> list[str]:
        """The columns that training looks at for groups of series."""
        return list(dict.fromkeys([*self.series, *(name for kind in KINDS for name in self.covariates.columns(kind))]))

    def roles(self) -> dict[str, str]:
        roles = self._target_roles(self.weight) | dict.fromkeys(self.series, "series id")
        roles |= {self.time: f"time, {self.calendar}"} if self.time else {}
        roles |= {f"public holidays of {holidays.place}": "future"} if (holidays := self.covariates.holidays) else {}
        return roles | self.covariates.roles()


def name_series(panel: Panel, series: np.ndarray) -> str:
    more = f" and {len(series) - 5:,} more" if len(series) > 5 else ""
    return listing(map(panel.name, series[:5])) + more


def _in_two_parts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rounded = values.astype(np.float32)
    return rounded, (values - rounded).astype(np.float32)
