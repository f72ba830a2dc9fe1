"""The shape of the encoded data, and where each column lies in it."""

import itertools
from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Any

from ogive.core.errors import OgiveError, suggestion
from ogive.core.records import from_json


@dataclass(frozen=True)
class ColumnSpec:
    """Where one input column lies in a batch. `Spec.column` finds it by name."""

    name: str
    role: str  # its kind, such as numeric, categorical or calendar
    array: str  # the field of `Rows` that holds it: numeric or categorical
    start: int  # its first slot in that array's last dimension
    outputs: tuple[str, ...]  # what each of its slots holds, such as ("value", "blank")
    group: str = ""  # the field of `Windows` that holds those `Rows`; empty where the batch is itself `Rows`
    straight: "ColumnSpec | None" = None  # for a ranked number: its value itself, which lies after all the columns
    direction: int = 0  # 1 if predictions must never fall as it rises, and -1 if they must never rise
    is_bag: bool = False  # whether its slots hold tokens of one vocabulary in no order, with 0 for none, as a text's do

    @property
    def parts(self) -> "tuple[ColumnSpec, ...]":
        """Every stretch of slots that the column fills."""
        return (self, self.straight) if self.straight else (self,)

    @property
    def width(self) -> int:
        return len(self.outputs)

    @property
    def stop(self) -> int:
        return self.start + self.width

    @property
    def slots(self) -> slice:
        return slice(self.start, self.stop)

    def of(self, batch: Any) -> Any:
        """Give a view [..., width] of the column's values in a batch."""
        rows = getattr(batch, self.group) if self.group else batch
        return getattr(rows, self.array)[..., self.slots]


# An `InitVar` is an argument but no field, so `asdict` and `==` pass over it, while `replace` carries it on.
if TYPE_CHECKING:  # which would not allow that it is also kept as an attribute
    _UnsavedColumns = tuple[ColumnSpec, ...]
else:
    _UnsavedColumns = InitVar[tuple[ColumnSpec, ...]]


@dataclass(frozen=True)
class Spec:
    """The shape of the encoded data: all that a network needs to build itself.

    Attributes:
        numeric: for a table, how many numeric inputs there are.
        levels: for a table, how many codes each categorical column has, the one for an unknown level included.
        examples: how many rows or observed steps there are to learn from.
        outcome: `real`, `positive`, `count`, `binary` or `classes`.
        static: for series, a `Spec` of the columns that are fixed for each series.
        past: the same for the columns that are known up to the origin.
        future: the same for the columns that are known ahead.
        lookback: how many steps a window looks back.
        gap: how many steps are skipped before the first one to forecast.
        horizon: how many steps are forecast.
        seasons: the lengths of the series' cycles in steps, shortest first.
        columns: where each input column lies in a batch. `column` finds one by name.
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
    outcome: str = "real"  # or positive, count, binary or classes
    link: tuple[float, float] = (0.0, 1.0)  # intercept and slope from a first output to a log-odds or a log-rate
    hurdle: float | None = None  # where zeros have a chance of their own: the usual log-odds of a value above zero
    exposure: bool = False  # whether there is one; `hurdle` is then the logarithm of a rate
    censored: bool = False  # whether some targets are only lower bounds
    zero: float = 0.0  # for forecasts: where a target of 0 lies, measured as `Windows.center` is
    calendar: int = 0  # how many of the numeric columns, the last ones, are made from the time
    revision: int = 1  # of the arithmetic of forecasts. New models have 2, and a saved one keeps its own
    shares: tuple[float, ...] = ()  # of each class among the training rows
    columns: _UnsavedColumns = ()  # neither saved nor compared, since it follows from the saved encoders

    def __post_init__(self, columns: tuple[ColumnSpec, ...]) -> None:  # type: ignore[override]
        object.__setattr__(self, "columns", tuple(columns))

    @property
    def monotone(self) -> list[ColumnSpec]:
        """The columns of `data.increasing` and `data.decreasing`."""
        return [column for column in self.columns if column.direction]

    @property
    def bags(self) -> list[ColumnSpec]:
        """The columns of free text."""
        return [column for column in self.columns if column.is_bag and not column.group]

    @property
    def code_starts(self) -> tuple[int, ...]:
        """Where each categorical slot's codes begin in one table of them all, and lastly that table's length.

        The slots of a bag share their codes.
        """
        followed = {slot for bag in self.bags for slot in range(bag.start, bag.stop - 1)}
        return 0, *itertools.accumulate(0 if slot in followed else size for slot, size in enumerate(self.levels))

    def column(self, name: str) -> ColumnSpec:
        """Find an input column by its name in the training data.

        Call it in a network's `__init__`, as `self.age = spec.column("age")`.

        Args:
            name: the column's name. One that is not an input raises an `OgiveError`.

        Returns:
            Its place in a batch. In `forward`, `self.age.of(batch)` gives its values [..., width].
        """
        by_name = {column.name: column for column in reversed(self.columns)}
        if name not in by_name:
            advice = suggestion(str(name), reversed(by_name)) if by_name else "It has no named columns."
            raise OgiveError(f'the network asks for the column "{name}", which is not an input of the model. {advice}')
        return by_name[name]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spec":
        """Undo `dataclasses.asdict`, after a trip through JSON.

        Args:
            fields: the values by name.

        Returns:
            The `Spec`, without its `columns`.
        """
        return from_json(cls, fields, "spec")
