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


@dataclass(frozen=True)
class Call:
    """One use of an operator. `args` follows its schema, defaults filled in, with a `Pointer` for each tensor."""

    args: list[Any]
    outputs: list[Pointer]
    scratch: Callable[[int], Pointer]
    """Gives that many uninitialised floats, aligned to 64 bytes, for the length of the call."""


Writer = Callable[[Call], str | None]
DIRECT: dict[str, tuple[str, Writer]] = {}


def direct_call(name: str, header: str) -> Callable[[Writer], Writer]:
    """Register the function that writes the C++ statement for the operator `name`, such as "ogive::lstm".

    `header` is a file of this folder. The statement must fill every output, change no input and be safe to run on
    several threads. Returning None leaves that use to torch.
    """

    def register(writer: Writer) -> Writer:
        DIRECT[name] = (header, writer)
        return writer

    return register
