"""The `data.` keys that only series have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ogive.core import OgiveError
from ogive.core.arguments import Count, Whole
from ogive.encoding.options import DataOptions


@dataclass(frozen=True, kw_only=True)
class SeriesOptions(DataOptions):
    """See docs/series.md. `None` leaves the choice to the data."""

    series: Sequence[str] = ()
    horizon: Whole | None = None
    lookback: Count | None = None
    gap: Whole = 0
    seasons: Sequence[Count] | None = None
    static: Sequence[str] = ()
    past: Sequence[str] = ()
    future: Sequence[str] = ()
    layout: Literal["long", "wide"] = "long"
    labels: Any = None
    until: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group:
            raise OgiveError("data.group is for tables. Series are split in time; name each with data.series.")
        if self.until is not None and not self.time:
            raise OgiveError("data.until and a backtest's start are times, so name their column with data.time.")
        if self.horizon == 0 and self.gap:
            raise OgiveError(f"data.gap={self.gap} needs steps to forecast, but data.horizon is 0. Leave one out.")
        if self.layout == "wide" and self.series:
            raise OgiveError("with data.layout=wide each column is a series, so leave out data.series.")
        if self.labels is not None and (self.layout != "wide" or self.horizon):
            raise OgiveError("data.labels is a matrix with a label at every step: use data.layout=wide data.horizon=0.")
