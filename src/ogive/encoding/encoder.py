"""Infers each column's role, and turns a table's columns into arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ogive.core import OgiveError, Spec
from ogive.encoding.columns import USUAL, Calendar, Category, Column, Number
from ogive.encoding.matrix import Matrix
from ogive.files import Table
from ogive.system import console
from ogive.system.mapped import Zeros

Arrays = dict[str, np.ndarray]
READ_AS: dict[type, Any] = {Number: "number", Category: "text", Calendar: "time"}


@dataclass(frozen=True)
class Encoder:
    """The fitted encoders of a group of input columns."""

    columns: list[Column]
    left_out: dict[str, str] = field(default_factory=dict)  # column: why

    @classmethod
    def fit(
        cls,
        table: Table,
        names: Sequence[str],
        *,
        categorical: Collection[str] = (),
        numeric: Collection[str] = (),
        scale: bool = True,
    ) -> "Encoder":
        """Fit on all of `table`, which must hold training rows only. Names are the table's own."""
        columns: list[Column] = []
        left_out = {}
        with console.progress("Reading columns", len(names)) as done:
            for count, name in enumerate(names):
                values = table.column(name, "text" if name in categorical else "number" if name in numeric else None)
                if reason := _useless(values, declared=name in categorical):
                    left_out[name] = reason
                    console.warn(f'column "{name}" is left out: {reason}.')
                elif values.dtype.is_numeric():
                    columns.append(Number.fit(table, name, scale, values))
                else:
                    columns.append((Calendar if values.dtype.is_temporal() else Category).fit(table, name, read=values))
                done(count + 1)
        return cls(columns, left_out)

    @property
    def categories(self) -> list[Category]:
        return [column for column in self.columns if isinstance(column, Category)]

    @cached_property
    def spec(self) -> Spec:
        width = sum(column.width for column in self.columns if not isinstance(column, Category))
        return Spec(numeric=width, levels=tuple(len(column.levels) + 1 for column in self.categories))

    def encode(
        self, table: Table, warn: bool = True, ahead: str | None = None, gappy: bool = False, zeros: Zeros = np.zeros
    ) -> Arrays:
        """`numeric` and `categorical` of every row; with `warn`, anything that training did not see is reported.

        Blanks that it never saw are then flagged in `unfamiliar` [rows, columns], unless the table is `gappy` by its
        nature. The column `ahead` is a time, which is expected to leave its range.
        """
        matrices = {
            "numeric": Matrix(table.height, self.spec.numeric, np.float32, zeros),
            "categorical": Matrix(table.height, len(self.spec.levels), np.int32, zeros),
        }
        names, slots = [table.require(column.name, "the model") for column in self.columns], dict.fromkeys(matrices, 0)
        for place, (column, name) in enumerate(zip(self.columns, names, strict=True)):
            outputs, blank = _encoded(column, table, name, warn, ahead)
            if warn and not gappy and blank is not None and blank.any():
                console.warn(
                    f'column "{column.name}" was never blank in training, but is in {int(blank.sum()):,} of '
                    f"{len(blank):,} rows, first in {table.where(int(blank.argmax()))}. Their predictions are less "
                    "sure; fill it in if you can."
                )
                if column.seen:
                    if "unfamiliar" not in matrices:
                        matrices["unfamiliar"] = Matrix(table.height, len(names), bool, zeros)
                    matrices["unfamiliar"][place] = blank
            kind = "categorical" if isinstance(column, Category) else "numeric"
            for output in outputs:
                matrices[kind][slots[kind]] = output
                slots[kind] += 1
        return {kind: matrix.finished() for kind, matrix in matrices.items()}

    def blanks(self, table: Table) -> np.ndarray:
        """[rows, columns] which cells are blank."""
        found = np.zeros((table.height, len(self.columns)), bool)
        for place, column in enumerate(self.columns):
            found[:, place] = table.column(table.require(column.name, "the model"), READ_AS[type(column)]).is_null()
        return found

    def stand_ins(self) -> tuple[Arrays, Arrays]:
        """For `numeric` and `categorical`: the column of each slot [slots], and usual values for it [USUAL, slots].

        Each column's are in an order of their own, so that together they are a Latin hypercube.
        """
        owners: dict[str, list[int]] = {"numeric": [], "categorical": []}
        usual: dict[str, list[np.ndarray]] = {"numeric": [], "categorical": []}
        for place, column in enumerate(self.columns):
            kind, width = ("categorical", 1) if isinstance(column, Category) else ("numeric", column.width)
            values = np.random.default_rng(place).permutation(column.seen.usual) if column.seen else np.zeros(USUAL)
            owners[kind] += [place] * width
            usual[kind] += column.outputs(values) if isinstance(column, Calendar) else [values]
            usual[kind] += [np.zeros(USUAL)] * (len(owners[kind]) - len(usual[kind]))  # the flag of a blank
        return (
            {kind: np.array(found, np.int64) for kind, found in owners.items()},
            {kind: np.array(found).reshape(-1, USUAL).T for kind, found in usual.items()},
        )

    def hiding_rates(self, unknown: float) -> np.ndarray:
        """[C] the `hiding_rates` of each column's average level."""
        return hiding_rates(np.array([column.support for column in self.categories]), unknown)

    def roles(self) -> dict[str, str]:
        """Each column's role, in words."""
        used = {
            column.name: f"categorical, {len(column.levels):,} levels" if isinstance(column, Category) else column.role
            for column in self.columns
        }
        return used | {name: f"left out: {reason}" for name, reason in self.left_out.items()}


def _encoded(
    column: Column, table: Table, name: str, warn: bool, ahead: str | None
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """A column's outputs; and which rows are blank, unless training had blanks too."""
    if isinstance(column, Category):
        codes, blank = column.encode(table, name, warn)
        return [codes], None if not column.seen or column.seen.blanks else blank
    outputs, values = column.encode(table, name)
    if warn and isinstance(column, Number) and column.seen and column.name != ahead:
        column.seen.warn_of_range(column.name, values)
    return ([*outputs, np.isnan(values)], None) if column.indicator else (outputs, np.isnan(values))


def _useless(values: pl.Series, declared: bool) -> str | None:
    present = values.drop_nulls()
    if present.is_empty():
        return "it is empty"
    if not values.has_nulls() and present.min() == present.max():
        return "it is constant"
    if values.dtype == pl.String and not declared and len(present) > 3 and present.n_unique() > 0.99 * len(present):
        return "its text differs in every row, like an id (list it in data.categorical to keep it)"
    return None


def hiding_rates(counts: np.ndarray, unknown: float) -> np.ndarray:
    """How often training hides levels that have `counts` rows, in 65,536ths; `unknown` is the key of that name.

    Slot 0 thus learns from rare levels, which new ones resemble, and a rare level is shrunk towards it.
    """
    shares = np.reciprocal(counts.astype(np.float32) + unknown) * unknown
    return (shares.clip(0.005, 0.9) * 65_536).astype(np.int64)


def resolve(table: Table, names: Sequence[str], key: str) -> list[str]:
    """The table's own spelling of the columns that a config key lists."""
    return list(dict.fromkeys(table.require(name, key) for name in names))


def declared_roles(table: Table, categorical: Sequence[str], numeric: Sequence[str]) -> dict[str, Any]:
    """The `categorical` and `numeric` arguments of `Encoder.fit`, from the config keys of those names."""
    roles = {
        "categorical": resolve(table, categorical, "data.categorical"),
        "numeric": resolve(table, numeric, "data.numeric"),
    }
    if both := [name for name in roles["categorical"] if name in roles["numeric"]]:
        raise OgiveError(f'column "{both[0]}" is in both data.categorical and data.numeric. Keep it in one.')
    return roles
