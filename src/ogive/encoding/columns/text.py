"""A column of free text, which is read as a bag of its words and their parts (Joulin and others 2017)."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Annotated, ClassVar, Literal

import numpy as np
import polars as pl
from annotated_types import Interval

from ogive.encoding.columns.base import Candidate, Column, Encoded, Seen, Vocabulary
from ogive.files import Kind, Table
from ogive.system import console

# These limits bound the memory, whatever the number of rows and of distinct words.
_MOST_TOKENS, _MOST_SLOTS = 8000, 256  # in the vocabulary, and of one text
_SAMPLED_CHARACTERS, _LONGEST_TEXT, _LONGEST_WORD = 1_000_000, 4000, 200
_ROWS_AT_ONCE, _REMEMBERED_WORDS = 4096, 20_000

_FEWEST_ROWS = 3  # that hold a token, for anything to be learned of it
_PART = 4  # characters, with a word's two ends among them
# A column is taken for text if its cells have so many words on average, and so many distinct values.
_FEWEST_WORDS, _FEWEST_DISTINCT, _DISTINCT_SHARE, _GLANCE = 2.5, 50, 0.2, 2000
_ONE_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{1,5}|\S*\p{L}\S*"
_STRANGE_SHARE = 0.5  # of the texts; if more have no known token, the column is not what it was in training


@dataclass(frozen=True)
class Text(Column):
    """Each slot holds one token of the text: i + 1 for token i of `tokens`, and 0 once the text has run out."""

    role: Literal["text"] = field(default="text", kw_only=True)
    name: str
    tokens: list[str]
    slots: Annotated[int, Interval(ge=1, le=_MOST_SLOTS)]
    seen: Seen | None = None  # it has no usual values, so the empty text stands in for it

    read_as: ClassVar[Kind] = "text"
    declarable: ClassVar[bool] = True
    array: ClassVar[Literal["numeric", "categorical"]] = "categorical"
    is_bag: ClassVar[bool] = True

    @classmethod
    def applies(cls, candidate: Candidate) -> bool:
        return candidate.is_declared(cls.role)

    @classmethod
    def why_useless(cls, candidate: Candidate) -> str | None:
        reason = super().why_useless(candidate)
        return reason or (None if _vocabulary(_sample(candidate.values)) else "none of its words is in several rows")

    @classmethod
    def fit(cls, candidate: Candidate) -> "Text":
        sample = _sample(candidate.values)
        roomy = cls(candidate.name, _vocabulary(sample), _MOST_SLOTS)
        lengths = [len(codes) for codes in roomy._codes(sample)]
        return cls(candidate.name, roomy.tokens, max(int(np.quantile(lengths, 0.99, method="higher")), 1))

    @property
    def expects_blanks(self) -> bool:
        return True

    def value_names(self) -> list[str]:
        return ["token"] * self.slots

    def vocabularies(self) -> list[Vocabulary]:
        return [Vocabulary(len(self.tokens) + 1, _FEWEST_ROWS)] * self.slots

    def describe(self) -> str:
        return f"text, {len(self.tokens):,} words and parts"

    def encode(self, table: Table) -> Encoded:
        texts = table.column(self.name_in(table), "text")
        slots = np.zeros((len(texts), self.slots), np.int16)
        for row, codes in zip(slots, self._codes(texts), strict=True):
            row[: len(codes)] = codes
        return Encoded(list(slots.T), texts.is_null().to_numpy())

    def warn(self, encoded: Encoded, is_time: bool) -> None:
        strange = np.count_nonzero((encoded.outputs[0] == 0) & ~encoded.blank)
        if strange > _STRANGE_SHARE * len(encoded.blank):
            console.warn(
                f'column "{self.name}": {strange:,} of {len(encoded.blank):,} rows hold no word or part of one that '
                "training saw; they are treated as empty."
            )

    def _codes(self, texts: pl.Series) -> Iterator[list[int]]:
        """Give each text's distinct known tokens. Its words come first, so that a long text loses only parts."""
        code_of = self._code_of

        @lru_cache(_REMEMBERED_WORDS)
        def codes_of_parts(word: str) -> list[int]:
            return [code_of[part] for part in _parts(word) if part in code_of]

        for words in _words(texts):
            whole = (code_of[token] for token in map(_whole, words) if token in code_of)
            yield list(dict.fromkeys(itertools.chain(whole, *map(codes_of_parts, words))))[: self.slots]

    @cached_property
    def _code_of(self) -> dict[str, int]:
        return {token: code for code, token in enumerate(self.tokens, 1)}


def looks_like_text(values: pl.Series) -> bool:
    """Whether a column holds phrases that differ from row to row, and neither a category's levels nor ids."""
    if values.dtype != pl.String:
        return False
    some = values.drop_nulls().gather_every(len(values) // _GLANCE + 1)
    if some.n_unique() < max(_FEWEST_DISTINCT, _DISTINCT_SHARE * len(some)):
        return False
    return bool(some.str.count_matches(_ONE_WORD).to_numpy().mean() >= _FEWEST_WORDS)


def _sample(texts: pl.Series) -> pl.Series:
    present = texts.drop_nulls()
    characters = int(present.str.len_chars().clip(0, _LONGEST_TEXT).cast(pl.Int64).sum())
    return present.gather_every(characters // _SAMPLED_CHARACTERS + 1)


def _vocabulary(texts: pl.Series) -> list[str]:
    """List the tokens that most texts hold. Words get half of the room before any part does."""
    words, parts = Counter[str](), Counter[str]()
    for text in _words(texts):
        words.update(set(map(_whole, text)))
        parts.update({part for word in text for part in _parts(word)})

    def commonest(counts: Counter[str]) -> list[str]:
        frequent = [token for token, rows in counts.items() if rows >= _FEWEST_ROWS]
        return sorted(frequent, key=lambda token: (-counts[token], token))

    return list(dict.fromkeys(commonest(words)[: _MOST_TOKENS // 2] + commonest(words + parts)))[:_MOST_TOKENS]


def _words(texts: pl.Series) -> Iterator[list[str]]:
    """Give each text's runs of letters and digits, and its symbols, whatever their case and Unicode form."""
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        some = texts.slice(start, _ROWS_AT_ONCE).cast(pl.String).fill_null("").str.head(_LONGEST_TEXT)
        tidy = some.str.normalize("NFKC").str.to_lowercase()
        yield from tidy.str.extract_all(rf"\w{{1,{_LONGEST_WORD}}}|\p{{So}}").to_list()


def _whole(word: str) -> str:
    return f"<{word}>"


def _parts(word: str) -> list[str]:
    """Cut a word into overlapping pieces. Chinese, Japanese and Korean say as much in one or two characters."""
    if not word.isascii() and any(unicodedata.east_asian_width(character) == "W" for character in word):
        return [word[start : start + size] for size in (2, 1) for start in range(len(word) - size + 1)]
    marked = _whole(word)
    return [marked[start : start + _PART] for start in range(len(marked) - _PART + 1)]
