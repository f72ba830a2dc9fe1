"""Fits a group of input columns, and lays their outputs side by side in arrays."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ogive.core import ColumnSpec, OgiveError, Spec
from ogive.encoding.columns import USUAL, Category, Column, Number, Relative, SavedColumn, classify, scaled
from ogive.encoding.matrix import Matrix
from ogive.files import Table
from ogive.system import console
from ogive.system.mapped import Zeros

Arrays = dict[str, np.ndarray]
_DTYPES = {"numeric": np.float32, "categorical": np.int32}  # of the two arrays that outputs go to
# Even the commonest level is hidden now and then, so that code 0 is trained. Even the rarest is sometimes shown.
_LEAST_HIDDEN, _MOST_HIDDEN = 0.005, 0.9
_OPEN_RANGE = 1e6  # no scaled value lies beyond it


class StandIns(NamedTuple):
    """The usual values of an encoder's columns. Each field has an entry for `numeric` and for `categorical`."""

    owners: Arrays  # [slots] the place in `Encoder.columns` of the column that fills each slot
    usual: Arrays  # [USUAL, slots]


@dataclass(frozen=True)
class Encoder:
    """The fitted encoders of a group of input columns. It knows them only as `Column`s, whatever their kind."""

    columns: list[SavedColumn]
    left_out: dict[str, str] = field(default_factory=dict)  # column: why

    @classmethod
    def fit(
        cls, table: Table, names: Sequence[str], *, scale: bool = True, span: float = 0, **declared: Collection[str]
    ) -> "Encoder":
        """Fit on all of `table`, which must hold training rows only.

        `declared` has the columns that the user listed under each role. All names are spelled as the table's are.
        """
        columns: list[Column] = []
        left_out: dict[str, str] = {}
        taken: set[str] = set()
        with console.progress("Reading columns", len(names)) as report_done:
            for count, name in enumerate(names, 1):
                if name not in taken:
                    kind, candidate = classify(table, name, declared, scale, span)
                    if reason := kind.why_useless(candidate):
                        left_out[name] = reason
                        console.warn(f'column "{name}" is left out: {reason}.')
                    else:
                        columns.append(column := kind.fit(candidate))
                        taken.update(column.sources)
                report_done(count)
        return cls(columns, left_out)

    def with_directions(self, directions: Mapping[str, int]) -> "Encoder":
        """Mark those columns as monotone. A value far out then counts as it is, or the effect would jump back."""
        columns: list[Column] = []
        for column in self.columns:
            if not (name := next((name for name in column.sources if name in directions), None)):
                columns.append(column)
            elif isinstance(column, Number):
                columns.append(replace(column, direction=directions[name], holds_absurd=False))  # type: ignore[arg-type]
            else:
                other_way = " Or write its levels as numbers, in their order." if isinstance(column, Category) else ""
                raise OgiveError(
                    f'column "{name}" is {column.describe().partition(",")[0]}, and only a number of its own can be in '
                    f"data.increasing or data.decreasing. Leave it out of that key.{other_way}"
                )
        return replace(self, columns=columns)

    def extended(self, table: Table) -> "Encoder":
        """Give codes to the new levels of a table's categories."""
        return replace(self, columns=[x.extended(table) if isinstance(x, Category) else x for x in self.columns])

    @property
    def categories(self) -> list[Category]:
        return [column for column in self.columns if isinstance(column, Category)]

    @cached_property
    def layout(self) -> list[ColumnSpec]:
        """Where the outputs of each of `columns` lie."""
        filled = dict.fromkeys(_DTYPES, 0)

        def next_place(column: Column, outputs: Sequence[str]) -> ColumnSpec:
            start = filled[column.array]
            filled[column.array] += len(outputs)
            kind = {"direction": column.direction if isinstance(column, Number) else 0, "is_bag": column.is_bag}
            return ColumnSpec(column.name, column.role, column.array, start, tuple(outputs), **kind)  # type: ignore[arg-type]

        layout = [next_place(column, column.output_names) for column in self.columns]
        return [
            replace(place, straight=next_place(column, ["value"])) if column.has_straight else place
            for column, place in zip(self.columns, layout, strict=True)
        ]

    @cached_property
    def widths(self) -> dict[str, int]:
        """How many slots each array has."""
        parts = [part for place in self.layout for part in place.parts]
        return {array: sum(part.width for part in parts if part.array == array) for array in _DTYPES}

    @cached_property
    def spec(self) -> Spec:
        numeric, categorical = ([place for place in self.layout if place.array == array] for array in _DTYPES)
        return Spec(
            numeric=self.widths["numeric"],
            levels=tuple(vocabulary.size for column in self.columns for vocabulary in column.vocabularies()),
            columns=(*numeric, *categorical),
        )

    def encode(
        self,
        table: Table,
        warn: bool = True,
        time: str | None = None,
        gappy: bool = False,
        zeros: Zeros = np.zeros,
        recent: np.ndarray | None = None,
    ) -> Arrays:
        """Encode every row, as the arrays `numeric` and `categorical`. `time` names the column of `data.time`.

        With `warn`, anything that training did not see is reported. Blanks that it never saw are then also flagged
        in `unfamiliar` [rows, columns], unless the table is `gappy` by its nature. With `recent` rows, only their
        values are reported, so that an old one is not reported at every forecast.
        """
        for column in self.columns:  # a missing column is reported before any fault in another
            for name in column.sources:
                table.require(name, "the model")
        matrices = {array: Matrix(table.height, self.widths[array], dtype, zeros) for array, dtype in _DTYPES.items()}
        for number, (column, place) in enumerate(zip(self.columns, self.layout, strict=True)):
            encoded = column.encode(table)
            outputs = [*encoded.outputs, encoded.blank] if column.flags_blanks else encoded.outputs
            for slot, output in zip(range(place.start, place.stop), outputs, strict=True):
                matrices[place.array][slot] = output
            if place.straight and encoded.straight is not None:
                matrices[place.array][place.straight.start] = encoded.straight
            if not warn:
                continue
            column.warn(encoded if recent is None else column.encode(table.take(recent)), is_time=column.name == time)
            if not (gappy or column.expects_blanks) and np.count_nonzero(encoded.blank):
                _warn_of_blanks(table, column.name, encoded.blank)
                if column.seen:  # which has the usual values that will stand in
                    if "unfamiliar" not in matrices:
                        matrices["unfamiliar"] = Matrix(table.height, len(self.columns), bool, zeros)
                    matrices["unfamiliar"][number] = encoded.blank
        return {array: matrix.finished() for array, matrix in matrices.items()}

    def blanks(self, table: Table) -> np.ndarray:
        """Find which cells [rows, columns] are blank."""
        blanks = np.zeros((table.height, len(self.columns)), bool)
        for number, column in enumerate(self.columns):
            blanks[:, number] = column.blanks(table)
        return blanks

    def flag_slots(self) -> np.ndarray:
        """Find the slots of `numeric` that are 1 where a cell is blank."""
        placed = zip(self.columns, self.layout, strict=True)
        return np.array([place.stop - 1 for column, place in placed if column.flags_blanks], np.int64)

    def numeric_ranges(self) -> list[tuple[float, float]]:
        """Give the lowest and the highest value that training saw in each slot of `numeric`, where a column knows."""
        ranges = [(-_OPEN_RANGE, _OPEN_RANGE)] * self.spec.numeric
        for column, place in zip(self.columns, self.layout, strict=True):
            if isinstance(column, Relative):
                ranges[place.start] = column.departures
            elif type(column) is Number and column.seen and column.seen.low < column.seen.high:
                low, high = scaled(np.array([column.seen.low, column.seen.high]), column.center, column.scale).tolist()
                ranges[place.start] = low, high
        return ranges

    def stand_ins(self) -> StandIns:
        """Give usual values for every slot. Each column's are shuffled, so that together they are a Latin hypercube."""
        owners = {array: np.zeros(width, np.int64) for array, width in self.widths.items()}
        usual = {array: np.zeros((USUAL, width)) for array, width in self.widths.items()}
        for number, (column, place) in enumerate(zip(self.columns, self.layout, strict=True)):
            values = np.random.default_rng(number).permutation(column.seen.usual) if column.seen else np.zeros(USUAL)
            slots = [slot for part in place.parts for slot in range(part.start, part.stop)]
            owners[column.array][slots] = number
            for slot, output in zip(slots, column.usual_outputs(values), strict=False):
                usual[column.array][:, slot] = output
        return StandIns(owners, usual)

    def hiding_rates(self, unknown: float) -> np.ndarray:
        """Give the `hiding_rates` [C] of an average level of each categorical slot."""
        counts = [vocabulary.rows_per_code for column in self.columns for vocabulary in column.vocabularies()]
        return hiding_rates(np.array(counts), unknown)

    def roles(self) -> dict[str, str]:
        """Describe each column's role in words."""
        used = {name: column.describe() for column in self.columns for name in column.sources}
        return used | {name: f"left out: {reason}" for name, reason in self.left_out.items()}


def _warn_of_blanks(table: Table, name: str, blank: np.ndarray) -> None:
    console.warn(
        f'column "{name}" was never blank in training, but is in {int(blank.sum()):,} of {len(blank):,} rows, first '
        f"in {table.where(int(blank.argmax()))}. Their predictions are less sure; fill it in if you can."
    )


def hiding_rates(counts: np.ndarray, unknown: float) -> np.ndarray:
    """Say how often training hides levels that have `counts` rows, in 65,536ths. `unknown` is `data.unknown`.

    Code 0 thus learns from rare levels, which new ones resemble, and a rare level is shrunk towards it.
    """
    shares = np.reciprocal(counts.astype(np.float32) + unknown) * unknown
    return (shares.clip(_LEAST_HIDDEN, _MOST_HIDDEN) * 65_536).astype(np.int64)


def resolve(table: Table, names: Sequence[str], key: str) -> list[str]:
    """Find the table's spelling of the columns that a config key lists."""
    return list(dict.fromkeys(table.require(name, key) for name in names))


def refuse_two_roles(claims: Iterable[tuple[str, str]]) -> None:
    """Refuse a column that is listed under two `data.` keys. Each claim is a key and a column."""
    first_key: dict[str, str] = {}
    for key, name in claims:
        if first_key.setdefault(name, key) != key:
            raise OgiveError(f'column "{name}" is in both data.{first_key[name]} and data.{key}. Keep it in one.')
