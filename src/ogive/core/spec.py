"""The shape of the encoded data."""

from dataclasses import dataclass
from typing import Any

from ogive.core.records import from_json


@dataclass(frozen=True)
class Spec:
    """The shape of the encoded data: all that a network needs to build itself.

    A table has `numeric` and `levels`. Series have one `Spec` for each kind of covariate instead.
    """

    numeric: int = 0
    levels: tuple[int, ...] = ()  # per categorical column, slot 0 (unknown or missing) included
    examples: int = 0  # rows or observed steps to learn from
    lower: float | None = None  # the target's bounds; scaled for a table, while series scale them per window
    upper: float | None = None
    static: "Spec | None" = None
    past: "Spec | None" = None
    future: "Spec | None" = None
    lookback: int = 0
    gap: int = 0
    horizon: int = 0
    seasons: tuple[int, ...] = ()  # the lengths in steps of the series' cycles, shortest first
    outcome: str = "real"  # or positive, count or binary
    link: tuple[float, float] = (0.0, 1.0)  # intercept and slope from a first output to a log-odds or a log-rate
    hurdle: float | None = None  # where zeros have a chance of their own: the usual log-odds of a value above zero
    exposure: bool = False  # whether there is one; `hurdle` is then the logarithm of a rate
    censored: bool = False  # whether some targets are only lower bounds
    zero: float = 0.0  # for forecasts: where a target of 0 lies, measured as `Windows.center` is
    calendar: int = 0  # how many of the numeric columns, the last ones, are made from the time

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spec":
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        return from_json(cls, fields, "spec")
