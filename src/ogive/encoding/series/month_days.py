"""The slots of a monthly calendar, such as the 15th and last day of each month, or its third Friday."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ogive.encoding.series.snapping import DAY

EVERY_DAY, WEEKDAYS = "1111111", "1111100"  # which days count, from Monday
LAST = 31  # as a day of the month
_MOST = 0.5  # of a series' rows
_CLEARLY_MOST = 0.6  # of them must be on one day for the series to have it as its own
_FAR = 7 * DAY  # no holiday moves a date further than this


@dataclass(frozen=True)
class MonthDays:
    """Certain `days` of each month, among the `counted` weekdays. A negative one counts from the month's end.

    Slots are numbered from January 1970. Where a method takes `series_days`, those are for each row the day of the
    month that its series keeps to, or 0 for the calendar's.
    """

    days: list[int]
    counted: str
    time_of_day: int

    def times(self, slots: np.ndarray, series_days: np.ndarray | None = None) -> np.ndarray:
        """Returns the times of those slots. No slot leaves its month."""
        months, place = np.divmod(slots, len(self.days))
        first, last, nth = first_days(months), first_days(months + 1) - 1, np.array(self.days)[place]
        from_start = np.minimum(np.busday_offset(first, nth - 1, "forward", self.counted), last)
        from_end = np.maximum(np.busday_offset(last, nth + 1, "backward", self.counted), first)
        dates = np.where(nth > 0, from_start, from_end)
        if series_days is not None:
            dates = np.where(series_days > 0, np.minimum(first + (series_days - 1), last), dates)
        return dates.astype(np.int64) * DAY + self.time_of_day

    def nearest(self, times: np.ndarray, series_days: np.ndarray | None = None) -> np.ndarray:
        """Returns the slot that is nearest to each time."""
        if not len(times):
            return times
        first_month, last_month = months_of(np.array([times.min(), times.max()]))
        slots = np.arange((first_month - 1) * len(self.days), (last_month + 2) * len(self.days))
        slot_times = self.times(slots)
        midpoints = slot_times[:-1] + np.diff(slot_times) // 2
        nearest = slots[np.searchsorted(midpoints, times)]
        return nearest if series_days is None else np.where(series_days > 0, months_of(times), nearest)

    def series_days(self, times: np.ndarray, owner: np.ndarray) -> np.ndarray | None:
        """Finds the day that each series keeps to, if it is mostly off the calendar's. Returns None if none is."""
        if len(self.days) > 1:
            return None
        heads = np.flatnonzero(np.diff(owner, prepend=-1))
        sizes = np.diff(heads, append=len(owner))

        def share(flags: np.ndarray) -> np.ndarray:
            return np.add.reduceat(flags, heads, dtype=np.int64) / sizes

        distances = np.abs(self.times(self.nearest(times)) - times)
        keeps_to_calendar = share(distances < DAY / 2) > _MOST
        if keeps_to_calendar.all():
            return None

        months, dates = months_of(times), (times // DAY).astype("datetime64[D]")
        days = (dates - first_days(months)).astype(np.int64) + 1
        is_month_end = dates + 1 == first_days(months + 1)
        by_series = pl.DataFrame({"owner": owner, "day": days}).group_by("owner", maintain_order=True)
        usual_day = by_series.agg(pl.col("day").mode().max())["day"].to_numpy()
        usual_day = np.where(share(is_month_end) > _CLEARLY_MOST, LAST, usual_day)

        expected = usual_day.repeat(sizes)
        is_on_usual_day = (days == expected) | (is_month_end & (days < expected))
        keeps_to_usual_day = (share(is_on_usual_day) > _CLEARLY_MOST) & (sizes > 1)
        is_far = share(distances > _FAR) > _MOST
        return np.where(~keeps_to_calendar & (keeps_to_usual_day | is_far), usual_day, 0).repeat(sizes)


def months_of(times: np.ndarray) -> np.ndarray:
    """Returns the month of each time, counted from January 1970."""
    return (times // DAY).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def first_days(months: np.ndarray) -> np.ndarray:
    """Returns the first date of each month, counted from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]")
