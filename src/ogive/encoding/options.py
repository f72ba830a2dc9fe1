"""The `data.` keys that tables and series share, and the columns that they name."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
from pydantic import InstanceOf

from ogive.core import OgiveError
from ogive.core.arguments import Count, NonNegative, Positive, Share, Whole
from ogive.encoding.columns import KINDS, numbers, refuse
from ogive.encoding.encoder import refuse_two_roles, resolve
from ogive.encoding.outcome_rules import OutcomeName
from ogive.files import ReadOptions, Table, read
from ogive.system import console, mapped

_MOST_UNTIMED = 0.25  # of the rows; more blanks than this suggest that the wrong column was named


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The values of the `data.` keys, as in docs/reference/config.md. `None` leaves the choice to the data."""

    target: str | None = None
    outcome: Literal["auto", OutcomeName] = "real"  # the config's default is auto
    exposure: str | None = None
    censored: str | None = None
    group: str | None = None
    copies: bool = False  # the config's default is true
    wild: Literal["mask", "keep"] = "keep"  # the config's default for series is mask
    weight: str | None = None
    other_targets: Sequence[str] = ()  # of the same model, whose runs must split the rows alike
    time: str | None = None
    hour: str | None = None
    features: Sequence[str] | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    text: Sequence[str] | None = ()
    ensemble: Sequence[str] = ()
    increasing: Sequence[str] = ()
    decreasing: Sequence[str] = ()
    lower: float | None = None
    upper: float | None = None
    test: Share | None = None
    test_path: Any = None
    val: Share | None = None
    seed: Whole | None = None  # of the split; None follows the run's seed
    batch_size: Count | None = None
    scale: bool = True
    ranks: bool = False  # the config's default for tables is true
    unknown: NonNegative = 0.25
    device_memory_mb: Positive | None = None
    na_values: Sequence[InstanceOf[float] | str] = ()
    date_format: str | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: Whole | None = None

    def __post_init__(self) -> None:
        for name, unbounded in (("lower", -math.inf), ("upper", math.inf)):
            if getattr(self, name) == unbounded:
                object.__setattr__(self, name, None)
        if self.hour and not self.time:
            raise OgiveError("data.hour is added to the dates of data.time, so name that column too.")
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise OgiveError(f"data.lower={self.lower:g} must be below data.upper={self.upper:g}.")

    def read(self, source: Any, habits: Mapping[str, str] | None = None) -> Table:
        """Open a source with the keys that say how it is written. `habits` are as in `files.read`."""
        options = ReadOptions(**{key.name: getattr(self, key.name) for key in fields(ReadOptions)})
        table = read(source, options, habits or {})
        if isinstance(self.time, str) and self.hour:
            table.add_hours(self.time, self.hour)
        return table

    def declared_roles(self, table: Table) -> dict[str, Any]:
        """Find the columns that the user listed under each role."""
        roles = [kind.role for kind in KINDS if kind.declarable]
        listed = {role: resolve(table, getattr(self, role) or (), f"data.{role}") for role in roles}
        refuse_two_roles((role, name) for role in roles for name in listed[role])
        return listed

    def directions(self, table: Table) -> dict[str, int]:
        """Give each monotone column 1 if it is increasing, and -1 if it is decreasing."""
        rising, falling = (resolve(table, getattr(self, key), f"data.{key}") for key in ("increasing", "decreasing"))
        refuse_two_roles([*(("increasing", name) for name in rising), *(("decreasing", name) for name in falling)])
        return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)

    def inputs(self, table: Table, taken: Collection[str | None]) -> list[str]:
        """List the input columns: `features`, or else all, less `drop` and those `taken` for another purpose."""
        names = table.columns if self.features is None else resolve(table, self.features, "data.features")
        dropped = resolve(table, self.drop, "data.drop")
        return [name for name in names if name not in taken and name not in dropped]


@dataclass(frozen=True)
class Reading:
    """How the training file was read.

    What a value means carries over to later files. A file's layout (separator, sheet) is found anew.
    """

    na_values: list[str | float]
    habits: dict[str, str]
    hours: dict[str, str] = field(default_factory=dict)  # a column of dates: the column that holds their hours

    @classmethod
    def of(cls, table: Table, options: DataOptions) -> "Reading":
        """Note how a training table was read. Call it once its columns have been, since they show its habits."""
        hours = {str(options.time): options.hour} if options.hour else {}
        return cls(list(options.na_values), table.habits(), hours)

    def read(self, source: Any, **options: Any) -> Table:
        missing = [*self.na_values, *options.pop("na_values", ())]
        table = read(source, ReadOptions(na_values=missing, **options), self.habits)
        for dates, hours in self.hours.items():
            table.add_hours(dates, hours)
        return table


def weights(table: Table, name: str, needed: np.ndarray) -> np.ndarray:
    """Read the weight column as float64. It must be filled in the `needed` rows; other gaps become 0."""
    values = numbers(table, name)
    bad = (values < 0) | (np.isnan(values) & needed)
    refuse(table, name, values, bad, "must hold weights of 0 or more", "Correct it, or use 0 to leave a row out.")
    return mapped.kept(np.nan_to_num(values))


def timed_rows(table: Table, name: str) -> np.ndarray:
    """Find which rows have a time. A few may lack one, and are left out."""
    is_timed = table.column(name, "time").is_not_null().to_numpy()
    if count := int((~is_timed).sum()):
        first = table.where(int(is_timed.argmin()))
        fault = f'column "{name}" of {table.name} is data.time, but {first} has no value'
        if count > _MOST_UNTIMED * table.height:
            raise OgiveError(f"{fault} ({count:,} such rows). Fill them in, or remove them.")
        console.warn(f"{fault}. The {count:,} such rows are left out.")
    return is_timed
