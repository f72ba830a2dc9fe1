"""What a series model keeps from its training data, and how that turns a table into arrays on the grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
import polars as pl
from annotated_types import Len

from ogive import files
from ogive.core import OgiveError, Spec
from ogive.core.arguments import Count, Whole
from ogive.encoding.codec import Codec
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.options import Reading
from ogive.encoding.series import layouts, origins, stages
from ogive.encoding.series.breaks import Breaks
from ogive.encoding.series.by_rows import ByRows
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.covariates import GROUPS, Covariates
from ogive.encoding.series.filling import filled
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.history import History
from ogive.encoding.series.panel import Panel
from ogive.encoding.series.peers import Peers
from ogive.encoding.series.scaling import LONGEST_WINDOW, WindowScale
from ogive.encoding.series.wide import Wide
from ogive.encoding.target import TargetScale, Transform
from ogive.system import console

_CLOSED = 0.15  # an event's factor below which the step, such as a day with the shops shut, says nothing of the level
_LEAST_RATE = 1e-9  # keeps the logarithm of a count's mean finite where training had only zeros
# Rows seem to be of a longer step than the model's if few are neighbours, and most are about equally far apart.
_FEW_NEIGHBOURS = 0.1  # as a share of the distances between rows
_EVEN_SPACING = 1.3  # the 0.8 quantile of those distances over their 0.2 quantile; months in days stay below it


@dataclass(frozen=True)
class SeriesEncoder(Codec):
    """The saved fields of a series model, and the steps from a table to a `Panel`, a `History` and arrays.

    `SeriesCodec` completes it with the choice of which windows to predict or to score.
    """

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
    filled_until: int | None = None  # with `fill`, the last tick of the data, test stretch included
    ended: Count | None = None
    breaks: Breaks | None = None
    never_negative: bool = False  # whether training had no target below 0, though the outcome has no such bound
    revision: Count = 1  # see `Spec`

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
        groups = {group: self.covariates.spec(group) for group in GROUPS}
        shape = Spec(
            examples=self.examples,
            static=groups["static"],
            past=groups["past"],
            future=groups["future"],
            lookback=self.lookback,
            gap=self.gap,
            horizon=self.horizon,
            seasons=tuple(self.seasons),
            revision=self.revision,
            zero=-self.scaling.center / self.scaling.scale,
            columns=tuple(replace(column, group=group) for group in GROUPS for column in groups[group].columns),
        )
        spec = self._with_outcome(shape)
        if self.horizon and self.transform.rules.is_rate:  # from a window's scale to a rate
            return replace(spec, link=(max(self.scaling.center, _LEAST_RATE), self.scaling.scale))
        return spec

    @property
    def calendar(self) -> str:
        """The frequency of the series, in words."""
        return (self.clock or Clock("")).described(self.frequency)

    def encoders(self) -> dict[str, Encoder]:
        return self.covariates.encoders

    def grouping(self) -> list[str]:
        """List the columns that training looks at for groups of series."""
        covariates = [name for group in GROUPS for name in self.covariates.columns(group)]
        return list(dict.fromkeys([*self.series, *covariates]))

    def roles(self) -> dict[str, str]:
        roles = self._target_roles(self.weight) | dict.fromkeys(self.series, "series id")
        if self.time:
            roles[self.time] = f"time, {self.calendar}"
        if holidays := self.covariates.holidays:
            roles[f"public holidays of {holidays.place}"] = "future"
        if events := self.covariates.events:
            roles[f"public holidays of {events.place}" if events.place else "events"] = f"future, {events.describe()}"
        return roles | self.covariates.roles()

    def read(self, source: Any, **options: Any) -> files.Table:
        return layouts.read(source, self.wide, lambda part: self.reading.read(part, **options), lambda _: self.clock)

    def with_events(self, source: Any) -> Self:
        if source is None or not (events := self.covariates.events):
            return cast(Self, super().with_events(source))
        more = events.adding(source, self.reading.habits.get(self.time or ""))
        more.warn_of_unseen(but=events)
        return replace(self, covariates=replace(self.covariates, events=more))

    def extended(self, table: files.Table) -> Self:
        return replace(self, covariates=self.covariates.extended(table))

    def moment(self, panel: Panel, time: Any, key: str) -> pl.Series:
        """Read a `time` that the user gave as the argument `key`."""
        return origins.moment(time, key, panel.clock, panel.time_type, self.reading.habits)

    def panel(self, table: files.Table, room: int = 0, until: int | None = None, fills: bool = True) -> Panel:
        """Lay a table on the model's grid. `room` and `until` are as in `Panel.of`; `fills` applies `data.fill`."""
        ids = [table.require(name, "the model's series id") for name in self.series]
        if self.time:
            table.require(self.time, "the model's time")
        clock = self.clock or (Clock(self.time) if self.time else None)

        def on_grid(rows: files.Table) -> Panel:
            return Panel.of(rows, ids, clock, self.frequency, room, until, self.fill is not None, [self.target])

        panel = on_grid(table)
        if self.fill is not None and fills:
            covariates = [*self.covariates.columns("static"), *self.covariates.columns("future")]
            carried = [*covariates, self.weight, self.transform.exposure]
            targets = {self.target: self.transform.labels} | dict.fromkeys(self.filled_too)
            panel = on_grid(filled(panel, targets, self.fill, carried, self.transform.censored, until))
        return panel.named(self.series)

    def history(
        self, table: files.Table, *, labelled: bool = True, weighted: bool = False, panel: Panel | None = None
    ) -> History:
        """Put a table's target on the grid.

        `weighted` is for training and scoring, which must have the censoring, and refuse an impossible outcome.
        """
        panel = panel or self.panel(table)
        target = table.require(self.target, "the model's target") if labelled else None
        weight = self._weight_in(table, self.weight) if weighted else None
        history = History.of(panel, target, weight, (self.lower, self.upper), self.transform, strict=weighted)
        self._warn_of_longer_steps(table, panel)
        return history.tamed(hindsight=not weighted) if self.masks_wild else history

    def _warn_of_longer_steps(self, table: files.Table, panel: Panel) -> None:
        positions = np.flatnonzero(panel.has_row)
        is_within_series = np.diff(panel.owner[positions]) == 0
        distances = np.diff(positions)[is_within_series]
        if len(distances) < 2 or np.mean(distances == 1) >= _FEW_NEIGHBOURS:
            return
        if np.quantile(distances, 0.8) < _EVEN_SPACING * np.quantile(distances, 0.2):
            console.warn(
                f"the model's calendar is {self.calendar}, but the rows of {table.name} are about "
                f"{np.median(distances):.0f} steps apart. They are taken as single steps with gaps between, which is "
                "wrong if each is a sum. Give a history at the model's frequency."
            )

    def encode(
        self,
        history: History,
        edges: Sequence[np.ndarray] = (),
        hiding: float = 0.0,
        warn: bool = True,
        recent: np.ndarray | None = None,
    ) -> Arrays:
        """Make the arrays from which windows are gathered.

        `edges` are the positions at which each series' test stretch begins, and then each validation stretch.
        `recent` is as in `Encoder.encode`.
        """
        panel, outcomes, is_open = history.panel, history.outcomes, np.ones(history.panel.size, bool)
        if self.transform.has_events and self.covariates.events:
            factors = self.covariates.events.factors(panel)
            outcomes = replace(outcomes, exposure=factors if outcomes.exposure is None else factors * outcomes.exposure)
            is_open = factors > _CLOSED
        learned = self.transform.learned(outcomes)
        test_begins = edges[0] if edges else panel.starts[1:]
        arrays = {
            "owner": panel.owner,
            "limits": stages.limits(panel.starts, edges),
            "weight": _loss_weights(history, test_begins) * is_open,
        }
        if self.horizon:
            arrays["value"], arrays["remainder"] = _in_two_parts(np.nan_to_num(learned))
            observed = history.informative(self.seasons) & is_open
            arrays["observed"] = observed.astype(np.float32)
            arrays["frame"] = self._frames(history, learned, observed)
        else:
            arrays["value"] = self.scaling.encode(learned)
            arrays["observed"] = panel.has_row.astype(np.float32)
        arrays |= self.transform.marks(outcomes)
        return arrays | self.covariates.encode(history.table, panel, hiding, warn, recent)

    def _frames(self, history: History, learned: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Give [size, 3] the centre, in two parts, and the scale, as of the latest observation at each position."""
        panel = history.panel
        unscaled = np.array([0, 0, 1], np.float32)
        frames = np.tile(unscaled, (1 + observed.sum(), 1))  # one for no observation yet, then one for each
        if self.window_scale:
            center, scale = self.window_scale.at(learned[observed], panel.owner[observed])
            frames[1:] = np.column_stack([*_in_two_parts(center), scale])
        is_before_history = panel.before(history.extent.first)
        return frames[np.where(is_before_history, 0, np.cumsum(observed))]


def _loss_weights(history: History, test_begins: np.ndarray) -> np.ndarray:
    """Weigh each step [size] in the loss, so that the training steps average 1."""
    weight = (history.counted & history.observed).astype(np.float32)
    if history.weights is not None:
        training = history.between(history.panel.starts[:-1], test_begins)
        if len(training):
            weight *= history.weights / history.weights[training].mean()
    return weight


def _in_two_parts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split float64 values into their float32 rounding and what it leaves, so that a large level loses no detail."""
    rounded = values.astype(np.float32)
    return rounded, (values - rounded).astype(np.float32)
