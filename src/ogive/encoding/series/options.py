"""The `data.` keys that only series have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ogive.core import OgiveError
from ogive.core.arguments import Count, Whole
from ogive.encoding.options import DataOptions
from ogive.encoding.series.by_rows import TIME
from ogive.encoding.series.holidays import calendar_of
from ogive.encoding.series.stated import Stated


@dataclass(frozen=True, kw_only=True)
class SeriesOptions(DataOptions):
    """The values of the `data.` keys of series, as in docs/reference/series.md. `None` leaves it to the data."""

    time: str | Sequence[str] | None = None  # type: ignore[assignment]
    series: Sequence[str] = ()
    horizon: Whole | None = None
    lookback: Count | None = None
    gap: Whole = 0
    seasons: Sequence[Count] | None = None
    static: Sequence[str] = ()
    past: Sequence[str] = ()
    future: Sequence[str] = ()
    layout: Literal["long", "wide", "rows"] = "long"
    labels: Any = None
    until: Any = None
    frequency: str | None = None
    calendar: Literal["learned", "plain"] = "learned"
    fill: float | None = None
    ended: Count | None = None
    holidays: str | None = None
    events: Any = None
    adapt: bool = False  # the config's default is true

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group:
            raise OgiveError("data.group is for tables. Series are split in time; name each with data.series.")
        for key in ("text", "ensemble", "increasing", "decreasing"):
            if getattr(self, key):
                raise OgiveError(f"data.{key} is for tables. Leave it out, or choose a table model, such as bernstein.")
        if self.time is not None and not isinstance(self.time, str) and len(self.time) < 2:  # a list of one, or of none
            object.__setattr__(self, "time", next(iter(self.time), None))
        self._check_time()
        if self.horizon == 0 and self.gap:
            raise OgiveError(f"data.gap={self.gap} needs steps to forecast, but data.horizon is 0. Leave one out.")
        if self.ended and self.fill is not None:
            raise OgiveError(
                "with data.fill every series goes on to the last time, so none ends. Leave out data.ended."
            )
        if self.layout == "wide" and self.series:
            raise OgiveError("with data.layout=wide each column is a series, so leave out data.series.")
        if self.labels is not None and (self.layout != "wide" or self.horizon):
            raise OgiveError("data.labels is a matrix with a label at every step: use data.layout=wide data.horizon=0.")

    def _check_time(self) -> None:
        if self.hour and not isinstance(self.time, str):
            raise OgiveError("with time in several columns, list the hour's in data.time too, and leave out data.hour.")
        has_time = bool(self.time) or self.layout == "rows"
        for key in ("until", "frequency", "fill", "ended", "holidays", "events"):
            if getattr(self, key) is not None and not has_time:
                raise OgiveError(f"data.{key} is about times, so name their column with data.time.")
        if self.layout == "rows" and (self.time not in (None, TIME) or self.future or self.past):
            raise OgiveError(
                "with data.layout=rows the columns are the times, so leave out data.time, data.past and data.future."
            )
        # Each of these raises an error for a value that it cannot read.
        if self.frequency:
            Stated.of(self.frequency)
        if self.holidays:
            calendar_of(self.holidays)
