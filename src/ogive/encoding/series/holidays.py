"""The calendars of the holidays package, and the inputs that models of format 2 make of them."""

import difflib
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from ogive.core import OgiveError, listing, suggestion
from ogive.encoding.series.panel import Panel
from ogive.encoding.series.snapping import DAY
from ogive.system import console

_SHRINKAGE = 0.5  # years of no effect that are averaged in, since one year says little
_EFFECT_SCALE = 3  # brings effects to about the size of the other inputs
_EPOCH = date(1970, 1, 1)
_MOST_SUGGESTED, _LEAST_LIKENESS = 4, 0.4  # of countries; codes are so short that one wrong letter halves the likeness


class _NamedDay(NamedTuple):
    name: str
    year: int


@dataclass(frozen=True)
class Holidays:
    """A place's public holidays, and how they moved the training series.

    `effects` are how far each holiday, and each day beside it, lay from the same weekday of the weeks around, by year.
    A date's input is their mean over the other years, so it never holds its own outcome.
    """

    place: str
    effects: dict[str, dict[int, float]]

    def outputs(self, panel: Panel, ticks: np.ndarray) -> np.ndarray:
        """Returns [ticks, 4]: the holidays in each step's day or span, in the next, and in the last; and the effect."""
        days, frequency = _days(panel, ticks), panel.frequency
        is_long = frequency.tick == "month" or frequency.unit > DAY
        # The first days of the last step, of this one, of the next, and of the one after that.
        edges = [_days(panel, ticks + ahead * frequency.stride) if is_long else days + ahead for ahead in (-1, 0, 1, 2)]
        holidays = np.array(sorted(_holidays(self.place, np.concatenate(edges))), np.int64)
        in_last, in_this, in_next = np.diff([np.searchsorted(holidays, edge) for edge in edges], axis=0)
        effects = np.zeros(len(days)) if is_long else self._usual_effects(days)
        return np.stack([in_this, in_next, in_last, effects], 1)

    @property
    def _days_in_training(self) -> np.ndarray:
        years = [year for by_year in self.effects.values() for year in by_year] or [_EPOCH.year]
        return np.array([(date(year, 7, 1) - _EPOCH).days for year in (min(years), max(years))])

    def _usual_effects(self, days: np.ndarray) -> np.ndarray:
        """Returns for each day the mean effect of its holiday in the other years, or 0."""
        distinct, inverse = np.unique(days, return_inverse=True)
        named_days, effects = _holidays_and_neighbours(self.place, distinct), np.zeros(len(distinct))
        known = {each.name for each in _holidays_and_neighbours(self.place, self._days_in_training).values()}
        if lost := sorted(self.effects.keys() - known):
            console.warn(
                f"the installed holidays package no longer has {listing(lost, 3)}, whose effects the model learned. "
                "Train it again, and it will keep their dates."
            )
        for index, day in enumerate(distinct.tolist()):
            if named := named_days.get(day):
                others = [effect for year, effect in self.effects.get(named.name, {}).items() if year != named.year]
                effects[index] = sum(others) / (len(others) + _SHRINKAGE) / _EFFECT_SCALE
        return effects[inverse]


def calendar_of(place: str, years: Any = ()) -> Any:
    """Returns the holidays package's calendar of a country's code or English name, with any region after a hyphen."""
    import holidays

    country, _, region = place.strip().partition("-")
    code = _country_code(country, place)
    national = holidays.country_holidays(code)
    regions = {name.upper(): name for name in national.subdivisions}
    regions |= {alias.upper(): name for alias, name in national.subdivisions_aliases.items()}
    if region and region.upper() not in regions:
        advice = suggestion(region.upper(), regions) if regions else "It has none."
        raise OgiveError(f'data.holidays={place}: {code} has no region "{region}". {advice}')
    language = "en_US" if "en_US" in national.supported_languages else national.default_language
    return holidays.country_holidays(code, regions.get(region.upper()), years, language=language)


def _country_code(country: str, place: str) -> str:
    """Returns the two-letter code of a country, or refuses the `place` that names it."""
    from holidays.registry import COUNTRIES

    codes: dict[str, str] = {}  # by every spelling
    names: dict[str, str] = {}  # by code
    for module, (_, code, *other_codes) in COUNTRIES.items():
        name = module.replace("_", " ")
        names[code] = name.title()
        codes |= {spelling.upper(): code for spelling in (name, code, *other_codes)}
    if country.upper() in codes:
        return codes[country.upper()]
    spellings = difflib.get_close_matches(country.upper(), codes, _MOST_SUGGESTED, _LEAST_LIKENESS)
    nearest = [f"{code} ({names[code]})" for code in dict.fromkeys(codes[spelling] for spelling in spellings)]
    advice = f"The nearest are {listing(nearest)}." if nearest else "Give one such as DE or US-CA."
    raise OgiveError(f"data.holidays={place} is no country that the holidays package knows. {advice}")


def _holidays(place: str, days: np.ndarray) -> dict[int, _NamedDay]:
    """Returns the holidays, by day, of all the years that those days and their neighbours fall in."""
    ends = np.array([days.min() - 2, days.max() + 2], "datetime64[D]")
    first_year, last_year = (ends.astype("datetime64[Y]").astype(int) + _EPOCH.year).clip(date.min.year, date.max.year)
    names = calendar_of(place, range(first_year, last_year + 1))
    return {(holiday - _EPOCH).days: _NamedDay(name, holiday.year) for holiday, name in names.items()}


def _holidays_and_neighbours(place: str, days: np.ndarray) -> dict[int, _NamedDay]:
    """Returns the holidays and the days beside them, with names such as "Christmas Day -1"."""
    holidays = _holidays(place, days)
    return {
        day + shift: _NamedDay(f"{holiday.name} {shift:+}", holiday.year)
        for shift in (-1, 1, 0)  # last, so that a holiday beside another keeps its name
        for day, holiday in holidays.items()
    }


def _days(panel: Panel, ticks: np.ndarray) -> np.ndarray:
    """Returns the day of each tick since 1970, on the wall clock."""
    return panel.frequency.stamps(ticks, panel.time_type).dt.date().to_physical().to_numpy().astype(np.int64)
