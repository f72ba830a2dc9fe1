"""What a lowered step consists of: loops over formulas, and calls."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ogive.native.expressions import Buffer, Expr, Shape, axes_of, linear, load, substitute, terms, walk
from ogive.native.pointwise import SCALAR_FUNCTIONS
from ogive.native.trace import dense_strides

# Rough cycles for one vector of each operation; the rest count as a half.
_COSTS = {"const": 0, "axis": 0, "sum": 0, "load": 1, "checked": 1, "div": 8, "sqrt": 10, "uniform": 8, "log1p": 24}
_COSTS |= dict.fromkeys(("exp", "expm1", "log", "sin", "cos", "sigmoid"), 12) | {"softplus": 20, "tanh": 24, "erf": 14}
_COSTS |= dict.fromkeys((*SCALAR_FUNCTIONS, "pow", "fmod"), 40)


def own_cost(e: Expr) -> float:
    return _COSTS.get(e.op, 0.5)


def cost(e: Expr, size: int) -> float:
    """For each of `size` elements. What varies along fewer axes is computed less often."""
    return sum(own_cost(part) * part.size for part in walk(e)) / size


def dense_position(shape: Shape) -> Expr:
    return linear(zip(axes_of(shape), dense_strides(shape), strict=True))


@dataclass(frozen=True)
class Strided:
    """A tensor that exists in memory."""

    buffer: Buffer
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    def position(self, index: Sequence[Expr] | None = None) -> Expr:
        return linear(zip(axes_of(self.shape) if index is None else index, self.strides, strict=True), self.offset)

    @property
    def is_dense(self) -> bool:
        return self.position() is dense_position(self.shape) + self.offset

    def element(self) -> Expr:
        return load(self.buffer, self.position(), self.dtype)


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    offset: Expr
    value: Expr

    def substitute(self, replacements: dict[Expr, Expr]) -> "Store":
        return Store(self.buffer, substitute(self.offset, replacements), substitute(self.value, replacements))


@dataclass(frozen=True)
class Loop:
    """Does its stores at each point of `axes`, after computing all their values there.

    With `combine`, values that meet at one offset are merged by that operation: a reduction if the loop is `fresh`,
    and an accumulation into what the buffer holds if it is not.
    """

    axes: tuple[Expr, ...]
    stores: tuple[Store, ...]
    combine: str | None = None
    fresh: bool = True
    vector: Expr | None = None  # chosen by `ordered`, which also puts the axes in their final order, outermost first
    cycles: float = 0  # its estimate of the time
    shared: Expr | None = None  # the axis that a team of threads divides among itself

    @property
    def formulas(self) -> list[Expr]:
        return [e for store in self.stores for e in (store.offset, store.value)]

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for e in self.formulas for buffer in e.buffers]

    @property
    def writes(self) -> list[Buffer]:
        return [store.buffer for store in self.stores]


@dataclass(frozen=True)
class Code:
    """A C++ statement, in which `@0@`, `@1@` and so on stand for pointers to the inputs and then the outputs."""

    text: str
    inputs: Sequence[Strided]
    outputs: Sequence[Strided]
    header: str | None = None
    shared_cycles: float = 0  # an estimate of the work that it shares among the `team`

    @property
    def reads(self) -> list[Buffer]:
        return [tensor.buffer for tensor in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [tensor.buffer for tensor in self.outputs]


Statement = Loop | Code


def loop(shape: Sequence[int], *stores: Store, combine: str | None = None, fresh: bool = True) -> Loop:
    return Loop(tuple(a for a in axes_of(shape) if a.axes), stores, combine, fresh)


def as_strided(value: Expr, shape: Shape) -> Strided | None:
    """The memory that a formula merely reads, if that is all it does."""
    if value.op != "load":
        return None
    factors, offset = terms(value.args[0])
    strides = tuple(factors.pop(a, 0) for a in axes_of(shape))
    return None if factors else Strided(value.data, value.dtype, shape, strides, offset)
