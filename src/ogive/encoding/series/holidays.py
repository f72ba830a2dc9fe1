"""Public holidays as inputs that are known ahead: the days themselves, and those before and after."""

import difflib
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from ogive.core import OgiveError, listing, suggestion
from ogive.encoding.series.history import History
from ogive.encoding.series.panel import Panel
from ogive.encoding.series.snapping import DAY
from ogive.system import console

_WEEKS_AROUND = np.array([-3, -2, -1, 1, 2, 3]) * 7


@dataclass(frozen=True)
class Holidays:
    """`effects` are how far each one, and each day beside it, lay from the same weekday of the weeks around, by year.

    A date's input is their mean over the other years, so it never holds its own outcome.
    """

    width: ClassVar[int] = 4
    place: str
    effects: dict[str, dict[int, float]]

    @classmethod
    def fit(cls, place: str, history: History, known: np.ndarray) -> "Holidays":
        """From the `known` positions."""
        panel, blank = history.panel, cls(place, {})
        if not panel.time_type.is_temporal():
            raise OgiveError(
                f'data.holidays needs dates, and "{panel.time}" holds none. See data.time and data.date_format.'
            )
        at = known[history.observed[known]]
        rows = pl.DataFrame({"series": panel.owner[at], "day": _days(panel, panel.ticks(at)), "y": history.values[at]})
        daily = rows.group_by("series", "day").mean().sort("series", "day")
        named = blank._around(daily["day"].to_numpy())
        if not named and daily.height > 400:
            console.warn(
                f"no public holiday of {place} is known for the years of this data, so data.holidays does nothing."
            )
        keys, y = daily["series"].to_numpy().astype(np.int64) * 2**24 + daily["day"].to_numpy(), daily["y"].to_numpy()
        near = np.searchsorted(keys, keys[:, None] + _WEEKS_AROUND).clip(0, len(keys) - 1)
        usual = pl.DataFrame(np.where(keys[near] == keys[:, None] + _WEEKS_AROUND, y[near], np.nan)).fill_nan(None)
        daily = daily.with_columns(usual=usual.select(pl.concat_list(pl.all()).list.median()).to_series())
        change = pl.col("y") - pl.col("usual")
        scaled = (change / change.abs().mean().over("series")).fill_nan(None).clip(-20, 20)
        effects: dict[str, dict[int, float]] = {}
        for day, effect in daily.select("day", y=scaled).drop_nulls().group_by("day").mean().sort("day").iter_rows():
            if day in named:
                effects.setdefault(named[day][0], {})[named[day][1]] = round(effect, 3)
        return replace(blank, effects=effects)

    def outputs(self, panel: Panel, ticks: np.ndarray) -> np.ndarray:
        """[ticks, 4] the holidays in each step's day or span, in the next and in the last; and their usual effect."""
        days, stride = _days(panel, ticks), panel.frequency.stride
        is_long = panel.frequency.tick == "month" or panel.frequency.unit > DAY
        edges = [_days(panel, ticks + ahead * stride) if is_long else days + ahead for ahead in (-1, 0, 1, 2)]
        dates = np.array(sorted(self._dates(np.concatenate(edges))), np.int64)
        after, own, before = np.diff([np.searchsorted(dates, edge) for edge in edges], axis=0)
        distinct, which = np.unique(days, return_inverse=True)
        named, effects = self._around(distinct), np.zeros(len(distinct))
        for place, day in enumerate(distinct.tolist()):
            name, year = named.get(day, ("", 0))
            others = [effect for when, effect in self.effects.get(name, {}).items() if when != year]
            effects[place] = sum(others) / (len(others) + 0.5) / 3
        return np.stack([own, before, after, effects[which] * (not is_long)], 1)

    def _around(self, days: np.ndarray) -> dict[int, tuple[str, int]]:
        """By day, a name and a year."""
        dates = self._dates(days)
        return {day + step: (f"{name} {step:+}", year) for step in (-1, 1, 0) for day, (name, year) in dates.items()}

    def _dates(self, days: np.ndarray) -> dict[int, tuple[str, int]]:
        first, last = (
            np.array([days.min() - 2, days.max() + 2], "datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
        ).clip(1, 9999)
        found = calendar_of(self.place, range(first, last + 1))
        return {date.toordinal() - 719_163: (name, date.year) for date, name in found.items()}


def calendar_of(place: str, years: Any = ()) -> Any:
    """`place` is a country's code or English name, perhaps with a region after a hyphen."""
    import holidays
    from holidays.registry import COUNTRIES

    codes = {
        spelling.upper(): entry[1]
        for name, entry in COUNTRIES.items()
        for spelling in (name.replace("_", " "), *entry[1:])
    }
    country, _, region = place.strip().partition("-")
    if country.upper() not in codes:
        near = dict.fromkeys(codes[each] for each in difflib.get_close_matches(country.upper(), codes, 4, 0.4))
        names = {entry[1]: name.replace("_", " ").title() for name, entry in COUNTRIES.items()}
        advice = (
            f"The nearest are {listing(f'{code} ({names[code]})' for code in near)}."
            if near
            else "Give one such as DE or US-CA."
        )
        raise OgiveError(f"data.holidays={place} is no country that the holidays package knows. {advice}")
    whole = holidays.country_holidays(code := codes[country.upper()])
    regions = {name.upper(): name for name in whole.subdivisions} | {
        name.upper(): own for name, own in whole.subdivisions_aliases.items()
    }
    if region and region.upper() not in regions:
        advice = suggestion(region.upper(), regions) if regions else "It has none."
        raise OgiveError(f'data.holidays={place}: {code} has no region "{region}". {advice}')
    language = "en_US" if "en_US" in whole.supported_languages else whole.default_language
    return holidays.country_holidays(code, regions.get(region.upper()), years, language=language)


def _days(panel: Panel, ticks: np.ndarray) -> np.ndarray:
    """Since 1970, on the wall clock."""
    return panel.frequency.stamps(ticks, panel.time_type).dt.date().to_physical().to_numpy().astype(np.int64)
