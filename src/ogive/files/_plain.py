"""A few cells that are already what reading would make of them. Each call into Polars costs more than all of this."""

import math
from typing import Any

from ogive.files._context import Context
from ogive.files._number_columns import may_warn_of_codes
from ogive.files._text import is_own_level

FEW = 32  # rows


def numbers(cells: list[Any] | None, context: Context) -> list[float | None] | None:
    """None unless all are stored as numbers, and none may be a code for a missing value."""
    if cells is None or _type_of(cells := _without_nan(cells)) not in (float, int, bool):
        return None
    present = [cell for cell in cells if cell is not None]
    if any(abs(cell) >= 2**53 for cell in present) or may_warn_of_codes(present):
        return None
    is_near = (math.isclose(cell, code, rel_tol=1e-6) for code in context.number_codes for cell in present)
    return None if any(is_near) else cells  # near, since a float32 is matched in its own precision


def levels(cells: list[Any] | None, context: Context) -> list[str | None] | None:
    """None unless all are whole numbers or text, and spelled as levels are."""
    if cells is None:
        return None
    cells = _without_nan(cells)
    if _type_of(cells) not in (str, int) and cells.count(None) < len(cells):
        return None
    texts = [None if cell is None else str(cell) for cell in cells]
    return texts if all(text is None or is_own_level(text, context.text_codes) for text in texts) else None


def _without_nan(cells: list[Any]) -> list[Any]:
    return [None if type(cell) is float and math.isnan(cell) else cell for cell in cells]


def _type_of(cells: list[Any]) -> type | None:
    """That which all share but the blanks. A mixture is read as text would be."""
    types = set(map(type, cells)) - {type(None)} or {float}
    return types.pop() if len(types) == 1 else None
