"""What every kind of column must do, and the records that pass between it and the `Encoder`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import polars as pl
from annotated_types import Len

from ogive.core.arguments import Count
from ogive.encoding.columns.values import thinned
from ogive.files import Kind, Table

USUAL = 20  # values that stand for a column, in explanations and in place of a blank that training never saw
USUAL_LEVELS = (np.arange(USUAL) + 0.5) / USUAL  # the quantiles at which they lie


@dataclass(frozen=True)
class Candidate:
    """A column of the training rows that is yet to be fitted."""

    table: Table
    name: str
    values: pl.Series  # read as its declared role asks, or else as whatever it holds
    declared: Mapping[str, Collection[str]] = field(default_factory=dict)  # by role, the names that the user listed
    scale: bool = True  # `data.scale`
    span: float = 0  # the `straight_span` of a skewed number; 0 unless `data.ranks` is on

    def is_declared(self, role: str) -> bool:
        return self.name in self.declared.get(role, ())


@dataclass(frozen=True)
class Seen:
    """What training saw of a column, by which unfamiliar rows are recognised later."""

    rows: Count
    blanks: bool
    usual: Annotated[list[float], Len(USUAL, USUAL)]  # in rising order; `Column.usual_outputs` reads them
    low: float = 0.0  # a number's range, in its original units
    high: float = 0.0


class Encoded(NamedTuple):
    """One column of a table, encoded."""

    outputs: list[np.ndarray]  # each [rows], in the order of `Column.value_names`
    blank: np.ndarray  # [rows] bool
    values: Any = None  # as they were read, for `Column.warn`
    straight: np.ndarray | None = None  # [rows], if the column `has_straight`


class Vocabulary(NamedTuple):
    """The codes that one categorical output may hold."""

    size: int  # code 0, for an unknown or missing level, included
    rows_per_code: float  # in training


class Column(ABC):
    """The fitted encoder of one input column.

    A kind of column is a frozen dataclass of this class. Its fields are what is saved, and their types say what may
    be loaded. They include the three below, where `role` is a `Literal` whose default names the kind.
    """

    role: str
    name: str
    seen: Seen | None  # None in models of format 1

    read_as: ClassVar[Kind]  # how the cells are parsed
    declarable: ClassVar[bool] = False  # whether a `data.` key named like its role lists columns of this kind
    array: ClassVar[Literal["numeric", "categorical"]] = "numeric"  # the field of `Rows` that its outputs go to
    is_bag: ClassVar[bool] = False  # as in `ColumnSpec`

    @classmethod
    @abstractmethod
    def applies(cls, candidate: Candidate) -> bool:
        """Whether the column is of this kind, given that no earlier one of `KINDS` has taken it."""

    @classmethod
    def why_useless(cls, candidate: Candidate) -> str | None:
        """The reason to leave the column out of the model, if there is one."""
        values = candidate.values
        if values.null_count() == len(values):
            return "it is empty"
        if not values.has_nulls() and values.min() == values.max():
            return "it is constant"
        return None

    @classmethod
    @abstractmethod
    def fit(cls, candidate: Candidate) -> "Column":
        """Learn from the training rows all that encoding will need."""

    @abstractmethod
    def value_names(self) -> list[str]:
        """Name each output of `encode`."""

    @abstractmethod
    def encode(self, table: Table) -> Encoded:
        """Encode every row. A blank cell gives 0 in each output."""

    def warn(self, encoded: Encoded, is_time: bool) -> None:  # noqa: B027
        """Warn of values unlike those of training. `is_time` says that this column is `data.time`."""

    def usual_outputs(self, usual: np.ndarray) -> list[np.ndarray]:
        """Turn the values of `seen.usual` into outputs, each [USUAL]. Later outputs that are left out count as 0."""
        return [usual]

    def vocabularies(self) -> list[Vocabulary]:
        """Give the codes of each output, if the outputs are categorical."""
        return []

    def describe(self) -> str:
        """Say what the column was taken for, in the words that a run prints."""
        return self.role

    @property
    def sources(self) -> list[str]:
        """The columns of the table that it reads. A kind that reads several takes them all when it is fitted."""
        return [self.name]

    @property
    def has_values(self) -> bool:
        """Whether it is one column of numbers, levels or times, whose effect can be drawn."""
        return self.sources == [self.name] and not self.is_bag

    def typical_values(self) -> list[Any]:
        """Give some of training's values as a file would hold them, in rising order, if it knows any."""
        return []

    @property
    def flags_blanks(self) -> bool:
        """Whether one more output, after those of `encode`, is 1 where the cell is blank."""
        return False

    @property
    def has_straight(self) -> bool:
        """Whether it has one more output, which lies after those of all the columns so that they keep their places."""
        return False

    @property
    def expects_blanks(self) -> bool:
        """Whether the network has learned what a blank means. Any other blank gets a warning."""
        return self.seen.blanks if self.seen else self.flags_blanks

    @property
    def output_names(self) -> list[str]:
        return [*self.value_names(), "blank"] if self.flags_blanks else self.value_names()

    @property
    def width(self) -> int:
        return len(self.output_names)

    def name_in(self, table: Table) -> str:
        """Find the table's spelling of the column's name."""
        return table.require(self.name, "the model")

    def blanks(self, table: Table) -> np.ndarray:
        """Find the rows in which the column is blank, without encoding it."""
        return table.column(self.name_in(table), self.read_as).is_null().to_numpy()


def usual_values(values: np.ndarray) -> np.ndarray:
    """Pick `USUAL` of the values, evenly spaced in their order."""
    return np.quantile(thinned(values), USUAL_LEVELS, method="nearest")
