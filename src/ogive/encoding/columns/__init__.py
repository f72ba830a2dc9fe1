"""The kinds of input column. Each is one class, and `KINDS` is the only place that lists them."""

import functools
import operator
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import Discriminator, GetCoreSchemaHandler, GetPydanticSchema

from ogive.encoding.columns.base import USUAL, USUAL_LEVELS, Candidate, Column, Encoded, Seen, Vocabulary
from ogive.encoding.columns.calendar import SERIAL_DATES, Calendar, Zone, clock
from ogive.encoding.columns.category import Category, tidied
from ogive.encoding.columns.forecasts import Forecasts
from ogive.encoding.columns.number import Number
from ogive.encoding.columns.ranked import Ranked, straight_span
from ogive.encoding.columns.relative import Relative
from ogive.encoding.columns.text import Text, looks_like_text
from ogive.encoding.columns.values import center_and_scale, numbers, refuse, scaled
from ogive.files import Table

# A column is of the first kind that applies to it, so a more particular kind goes in front.
KINDS: list[type[Column]] = [Text, Forecasts, Category, Relative, Ranked, Number, Calendar]


def classify(
    table: Table, name: str, declared: Mapping[str, Collection[str]], scale: bool, span: float
) -> tuple[type[Column], Candidate]:
    """Read a training column and choose its kind. `declared` has the names that the user listed under each role."""
    listed_as = next((kind for kind in KINDS if name in declared.get(kind.role, ())), None)
    values = table.column(name, listed_as.read_as if listed_as else None)
    candidate = Candidate(table, name, values, declared, scale, span)
    return next(kind for kind in KINDS if kind.applies(candidate)), candidate


def _schema_of_any_kind(_: Any, handler: GetCoreSchemaHandler) -> Any:
    any_kind = functools.reduce(operator.or_, KINDS)
    return handler.generate_schema(Annotated[any_kind, Discriminator("role")])


# A column as a field of a saved record. Its `role` can only pick from `KINDS`, so a file never names code to run.
SavedColumn = Annotated[Column, GetPydanticSchema(_schema_of_any_kind)]
