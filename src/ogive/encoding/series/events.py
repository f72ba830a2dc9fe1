"""Events as a model keeps them: their dates, and the factor by which each moves a series on the days around it.

The factor works like an exposure. A network sees a history with the events taken out, and its forecast is multiplied
by those ahead. So every model gains from them, and none repeats a moving feast at last year's date.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import polars as pl
from annotated_types import Len

from ogive.core import OgiveError, listing
from ogive.encoding.columns import tidied
from ogive.encoding.series import event_effects
from ogive.encoding.series.history import History
from ogive.encoding.series.occasions import (
    ANY_HOLIDAY,
    MONTH_DAYS,
    REACH,
    Occasions,
    Schedule,
    along,
    public_holidays,
    read_occasions,
)
from ogive.encoding.series.panel import Panel
from ogive.encoding.series.static import levels
from ogive.system import console

_YEARS_BEFORE, _YEARS_AFTER = 10, 30  # the data, for which the holidays' dates are saved
_LARGEST_LOG = 5.0  # of a factor, whatever events coincide
_MOST_MARKS = 10
_NEARLY_ALL = 0.8  # of an effect, which a day that sold out must show to count
_LONGEST_STEP = 31  # days; events are lost in longer ones


@dataclass(frozen=True)
class Effect:
    """The logarithm of an event's factor, from `REACH` days before it to as many after it."""

    curve: Annotated[list[float], Len(2 * REACH + 1, 2 * REACH + 1)]
    by_series: dict[str, float] = field(default_factory=dict)  # the multiple of the curve that a series shows, if not 1


@dataclass(frozen=True)
class Events:
    """The holidays' dates are saved too, so that no other version of the holidays package can change a forecast."""

    width: ClassVar[int] = 4
    occasions: list[Occasions]
    scopes: list[str]  # the id and static columns, by which an occasion may say where it applies
    place: str | None = None  # of the holidays
    effects: dict[str, Effect] = field(default_factory=dict)  # of the events that have any
    seen: Sequence[str] = ()  # the events that training met

    @classmethod
    def of(cls, source: Any, place: str | None, panel: Panel, scopes: list[str], habits: dict[str, str]) -> "Events":
        """Gather the dates of the user's events and of the holidays. Nothing is learned yet."""
        events = cls([], scopes, place)
        if place:
            years = panel.stamps(panel.positions).dt.year().to_numpy()
            saved_years = range(max(years.min() - _YEARS_BEFORE, 1), min(years.max() + _YEARS_AFTER, 9999))
            events = replace(events, occasions=public_holidays(place, saved_years))
        if source is None:
            return events
        if (added := events.adding(source, habits.get(panel.time or ""))) == events:
            raise OgiveError('data.events has no rows. Give it one for each "event" and "date", or leave it out.')
        return added

    def adding(self, source: Any, time_habit: str | None) -> "Events":
        """Add the dates of a table of events. `time_habit` says how the series' own times were written."""
        added = read_occasions(source, self.scopes, time_habit)
        return replace(self, occasions=[*self.occasions, *(each for each in added if each not in self.occasions)])

    def learned(self, history: History, positions: np.ndarray) -> "Events":
        """Learn the effects from those positions of the history.

        A day that sold out counts only if it sold about as much as was to be expected. That depends on the effects,
        so they are then learned twice. An event that always sold out keeps the effect that its sales show.
        """
        if history.outcomes.censored is None:
            return self._learned(history, positions, history.observed)
        cycles = history.panel.frequency.seasons()
        events = self._learned(history, positions, history.informative(cycles))
        if not events.effects:
            return events
        without_events = replace(history, values=history.values / events.factors(history.panel) ** _NEARLY_ALL)
        return self._learned(history, positions, without_events.informative(cycles))

    def _learned(self, history: History, positions: np.ndarray, is_informative: np.ndarray) -> "Events":
        panel, schedule = history.panel, self._schedule(history.panel)
        cells = _Cells(schedule, panel, positions)
        if schedule.unmatched:
            console.warn(f"some events are for {listing(schedule.unmatched)}, which no series has. Check the spelling.")
        events = dict.fromkeys(each.event for each in self.occasions)
        seen = [event for event in events if (cells.distances(event).until == 0).any()]
        if self.place and ANY_HOLIDAY not in seen and np.ptp(cells.days) > 400:
            console.warn(f"no public holiday of {self.place} is known for these years, so data.holidays does nothing.")
        if cells.days.shape[1] > _LONGEST_STEP:
            return replace(self, seen=seen)
        names, effects = _series_names(panel), {}
        learned = event_effects.learn(history, positions[is_informative[positions]], schedule, [*seen, MONTH_DAYS])
        for event, (curve, multiples) in learned.items():
            effects[event] = Effect(curve.round(4).tolist(), {names[at]: x for at, x in multiples.items()})
        return replace(self, effects=effects, seen=seen)

    def warn_of_unseen(self, but: "Events | None" = None) -> None:
        """Name the user's events that training never met, apart from those that `but` has too."""
        occasions = [each for each in self.occasions if not (but and each in but.occasions)]
        if unseen := {each.event for each in occasions if not each.is_holiday and each.event not in self.seen}:
            console.warn(
                f"training never saw the event {listing(sorted(unseen))}, so it has no effect on the forecast. To give "
                "it the effect of one that was seen, give it that name."
            )

    @property
    def name(self) -> str:
        """That of the input column, through which a network may add to the factors."""
        return "holidays" if self.place else "events"

    def describe(self) -> str:
        return f"with an effect: {listing(self.effects)}" if self.effects else "none has an effect"

    def logs(self, panel: Panel) -> dict[str, np.ndarray]:
        """Give the logarithm [size] of each event's factor at every position."""
        cells, names, logs = _Cells(self._schedule(panel), panel), _series_names(panel), {}
        for event, effect in self.effects.items():
            multiples = np.array([effect.by_series.get(name, 1.0) for name in names])
            logs[event] = cells.mean(along(np.array(effect.curve), cells.distances(event))) * multiples[panel.owner]
        return logs

    def factors(self, panel: Panel) -> np.ndarray:
        """Give the factor [size] of all the events together."""
        return np.exp(sum(self.logs(panel).values(), np.zeros(panel.size)).clip(-_LARGEST_LOG, _LARGEST_LOG))

    def outputs(self, panel: Panel) -> np.ndarray:
        """Give a network's inputs [size, 4]: the days of events in a step, on the day after and the day before it; and
        the logarithm of the factor. With these it can learn what a factor cannot say, such as a holiday's other hours.
        """
        cells, counts = _Cells(self._schedule(panel), panel), np.zeros((3, panel.size))
        holidays = {each.event for each in self.occasions if each.is_holiday}
        flagged = self.effects.keys() - holidays - {MONTH_DAYS} | (
            {ANY_HOLIDAY} if self.effects.keys() & holidays else set()
        )
        for event in sorted(flagged):
            until, since = cells.distances(event)
            counts += [
                cells.mean(is_day * (cells.shares > 0).sum(1, keepdims=True))
                for is_day in (until == 0, until == 1, since == 1)
            ]
        last_holiday = max((each.days[-1] for each in self.occasions if each.is_holiday and each.days), default=np.inf)
        if cells.days.max() > last_holiday + 366:
            console.warn(f"the model knows no public holidays of {self.place} so far ahead. Train it again.")
        return np.column_stack([*counts, np.log(self.factors(panel))]).astype(np.float32)

    def marked(self, panel: Panel, series: int, ticks: np.ndarray) -> dict[int, str]:
        """Name the event that begins at each of those ticks of a series, by its place among them.

        Where they would crowd a plot, only the latest of those with an effect are named.
        """
        schedule, marks = self._schedule(panel), dict[int, str]()
        days, shares = schedule.spans(ticks)
        for event in dict.fromkeys(each.event for each in self.occasions if each.event != ANY_HOLIDAY):
            is_on = ((schedule.distances(event, schedule.audience[series], days).until == 0) & (shares > 0)).any(1)
            marks |= dict.fromkeys(np.flatnonzero(is_on & ~np.r_[False, is_on[:-1]]).tolist(), event)
        if len(marks) > _MOST_MARKS:
            with_effect = [(place, event) for place, event in sorted(marks.items()) if event in self.effects]
            return dict(with_effect[-_MOST_MARKS:])
        return marks

    def _schedule(self, panel: Panel) -> Schedule:
        if not panel.time_type.is_temporal():
            key = "holidays" if self.place else "events"
            raise OgiveError(
                f'data.{key} needs dates, and "{panel.time}" holds none. See data.time and data.date_format.'
            )
        named = {name for each in self.occasions for name in each.where}
        return Schedule(
            self.occasions, panel, {name: levels(panel.table, panel, name, "data.events") for name in named}
        )


class _Cells:
    """The distinct pairs of an audience and a step among some positions, so that each is worked out only once."""

    def __init__(self, schedule: Schedule, panel: Panel, positions: np.ndarray | None = None) -> None:
        positions = np.arange(panel.size).clip(1) if positions is None else positions  # position 0 is of no series
        ticks, tick_of = np.unique(panel.ticks(positions), return_inverse=True)
        cells, self._cell_of = np.unique(
            schedule.audience[panel.owner[positions]] * len(ticks) + tick_of, return_inverse=True
        )
        self._schedule, (self._audiences, step) = schedule, np.divmod(cells, len(ticks))
        self.days, self.shares = (part[step] for part in schedule.spans(ticks))

    def distances(self, event: str) -> Any:
        return self._schedule.distances(event, self._audiences[:, None], self.days)

    def mean(self, by_day: np.ndarray) -> np.ndarray:
        """Average values [cells, days] over each step, and give that at every position. The blank one gets 0."""
        return np.r_[0, (by_day * self.shares).sum(1)[self._cell_of[1:]]]


def _series_names(panel: Panel) -> list[str]:
    ids = [tidied(column.cast(pl.String)) for column in panel.ids]
    return ["/".join(row) for row in zip(*ids, strict=True)] or [""]
