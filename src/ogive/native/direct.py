"""Lets a custom torch operator be emitted as a direct C++ call, instead of a call back into torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Pointer:
    """A contiguous tensor. In an f-string it is a typed C++ pointer, such as a `float*`."""

    code: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return self.code


DIRECT: dict[str, tuple[str, Callable[[list[Any], list[Pointer]], str]]] = {}
"""By an operator's name, such as "ogive::recurrent": a header of this folder, and what writes its C++ statement.

The writer gets the arguments (in the schema's order, defaults filled in, a `Pointer` for each tensor) and the outputs.
The statement must fill every output, change no input and be safe to run on several threads.
"""
