"""Gives an attribute or an entry another value for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(holder: dict[str, Any], **values: Any) -> Iterator[None]:
    """Change a dict inside the block. For an object's attributes and methods, pass `vars` of it."""
    before = {key: holder[key] for key in values if key in holder}
    holder.update(values)
    try:
        yield
    finally:
        for key in values.keys() - before.keys():
            del holder[key]
        holder.update(before)
