"""A column of categories."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import AfterValidator

from ogive.core import listing
from ogive.encoding.columns.base import USUAL_LEVELS, Candidate, Column, Encoded, Seen, Vocabulary
from ogive.files import Kind, Table
from ogive.system import console

_ID_SHARE = 0.99  # of the rows; a text with more distinct values than this is an id, with a few repeats
_FEWEST_FOR_ID = 4  # rows; fewer may all differ by chance
# `Table.among` checks every level to save reading every cell, which pays only on a table this long.
_LONG, _ROWS_PER_LEVEL = 5000, 4
_EXACT = 2**53  # floats tell whole numbers apart up to here
_EXAMPLES = 4  # of new levels, in a warning


def _distinct(levels: list[str]) -> list[str]:
    if len(set(levels)) < len(levels):
        raise ValueError("a level is repeated")
    return levels


@dataclass(frozen=True)
class Category(Column):
    """A category becomes a code: i + 1 for level i of `levels`, and 0 for an unknown or missing level."""

    role: Literal["categorical"] = field(default="categorical", kw_only=True)
    name: str
    levels: Annotated[list[str], AfterValidator(_distinct)]
    support: float  # training rows per level
    seen: Seen | None = None  # its usual values are codes

    read_as: ClassVar[Kind] = "text"
    declarable: ClassVar[bool] = True
    array: ClassVar[Literal["numeric", "categorical"]] = "categorical"

    @classmethod
    def applies(cls, candidate: Candidate) -> bool:
        dtype = candidate.values.dtype
        return not (dtype.is_numeric() or dtype.is_temporal())

    @classmethod
    def why_useless(cls, candidate: Candidate) -> str | None:
        reason = super().why_useless(candidate)
        if reason or candidate.is_declared(cls.role):
            return reason
        present = candidate.values.drop_nulls()
        if len(present) >= _FEWEST_FOR_ID and present.n_unique() > _ID_SHARE * len(present):
            return "its text differs in every row, like an id (list it in data.categorical to keep it)"
        return None

    @classmethod
    def fit(cls, candidate: Candidate) -> "Category":
        present = tidied(candidate.values).drop_nulls()
        counts = present.alias("level").value_counts().sort("level")
        usual_codes = np.searchsorted(counts["count"].cum_sum(), USUAL_LEVELS * len(present)) + 1.0
        seen = Seen(len(present), candidate.values.has_nulls(), usual_codes.tolist())
        return cls(candidate.name, counts["level"].to_list(), len(present) / len(counts), seen)

    def extended(self, table: Table) -> "Category":
        """Give the new levels of a table the codes after those that there are."""
        encoded = self.encode(table)
        new = encoded.values.filter((encoded.outputs[0] == 0) & ~encoded.blank).cast(pl.String).unique().sort()
        return replace(self, levels=[*self.levels, *new])

    @property
    def expects_blanks(self) -> bool:
        return self.seen.blanks if self.seen else True

    def value_names(self) -> list[str]:
        return ["code"]

    def vocabularies(self) -> list[Vocabulary]:
        return [Vocabulary(len(self.levels) + 1, self.support)]

    def describe(self) -> str:
        return f"categorical, {len(self.levels):,} levels"

    def typical_values(self) -> list[Any]:
        return [self.levels[int(code) - 1] for code in sorted(set(self.seen.usual))] if self.seen else []

    def encode(self, table: Table) -> Encoded:
        name = self.name_in(table)
        is_long = table.height > max(_LONG, _ROWS_PER_LEVEL * len(self.levels))
        if is_long and self._levels_are_tidy and (matched := table.among(name, self._enum)) is not None:
            codes = matched.to_physical().cast(pl.Int32).fill_null(-1).to_numpy() + 1
            return Encoded([codes], codes == 0, matched)
        texts = table.column(name, "text")
        codes = self._codes(texts)
        if np.count_nonzero(codes) < texts.count() or not self._levels_are_tidy:
            texts = self._respelled(tidied(texts), table.stored_type(name).is_numeric())
            codes = self._codes(texts)
        return Encoded([codes], texts.is_null().to_numpy() if texts.has_nulls() else np.zeros(len(texts), bool), texts)

    def warn(self, encoded: Encoded, is_time: bool) -> None:
        (codes,) = encoded.outputs
        is_new = (codes == 0) & ~encoded.blank
        if count := np.count_nonzero(is_new):
            examples = encoded.values.filter(is_new).unique(maintain_order=True).head(_EXAMPLES)
            console.warn(
                f'column "{self.name}": {count:,} of {len(codes):,} rows hold a level not seen in training '
                f"(such as {listing(examples)}); they are treated as unknown."
            )

    def _respelled(self, texts: pl.Series, were_numbers: bool) -> pl.Series:
        """Spell 0.5 as the level "0.50". Only a stored number can be the level "07", since the text "7" is another."""
        numbers = texts.cast(pl.Float64, strict=False)
        spellings = {number: self._by_value[number] for number in numbers.unique() if number in self._by_value}
        if not spellings:
            return texts
        levels = numbers.replace_strict(spellings, default=None)
        return levels.zip_with(levels.str.contains("" if were_numbers else r"\.").fill_null(False), texts)

    @cached_property
    def _by_value(self) -> dict[float, str]:
        """The levels that are numbers, each under its value, unless another has that value too."""
        levels = pl.Series(self.levels)
        values = levels.cast(pl.Float64, strict=False)
        is_alone = values.is_unique() & (values.abs() < _EXACT)
        return dict(zip(values.filter(is_alone), levels.filter(is_alone), strict=True))

    def _codes(self, texts: pl.Series) -> np.ndarray:
        """Look the texts up by their 64-bit hashes, since any query of Polars takes longer than encoding a row."""
        level_hashes, level_codes = self._by_hash
        hashes = texts.to_frame().hash_rows().to_numpy()
        places = np.minimum(level_hashes.searchsorted(hashes), len(level_hashes) - 1)
        return level_codes[places] * (level_hashes[places] == hashes)

    @cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray]:
        """The hashes of the levels, in rising order, and their codes."""
        hashes = pl.DataFrame({"level": self.levels}).hash_rows().to_numpy()
        return np.sort(hashes), hashes.argsort().astype(np.int32) + 1

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    @cached_property
    def _levels_are_tidy(self) -> bool:
        """Whether a text that equals a level needs no tidying. That may not be so in a model of an early release."""
        return tidied(pl.Series(self.levels, dtype=pl.String)).to_list() == self.levels


def tidied(texts: pl.Series) -> pl.Series:
    """Spell alike the texts that mean the same level.

    A no-break space is a space, and an accent has one form. 10.0 names the level 10, since a column of ids turns into
    floats as soon as one is missing.
    """
    texts = texts.cast(pl.String)
    is_ascii = texts.str.len_bytes() == texts.str.len_chars()
    if not is_ascii.all():
        texts = texts.str.replace_all("[\u00a0\u202f]", " ").str.normalize("NFC")
    if texts.str.ends_with(".0").any():
        texts = texts.str.replace(r"^(-?\d+)\.0+$", "${1}")
    return texts
