"""A traced step: operators on views of storages, exactly as eager torch laid them out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ogive.native.expressions import Buffer, Shape
from ogive.system.torch_private import Operator, schema_of


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


@dataclass(eq=False)
class Storage:
    """The memory behind some tensors. Only arguments and constants come with a buffer."""

    size: int
    dtype: torch.dtype
    buffer: Buffer | None = None
    shape: Shape = ()

    @property
    def group(self) -> str:
        return self.buffer.group if self.buffer else "arena"


@dataclass(frozen=True)
class View:
    """A tensor. All of torch's view operators reduce to these numbers, so none needs a lowering."""

    storage: Storage
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int
    conjugated: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The dimensions longer than one, slowest in memory first."""
        return sorted((dim for dim, size in enumerate(self.shape) if size > 1), key=lambda dim: -self.strides[dim])

    @property
    def is_whole(self) -> bool:
        """Whether it holds each element of its storage once."""
        dense = dense_strides(tuple(self.shape[dim] for dim in self.order))
        same = (self.size, self.dtype) == (self.storage.size, self.storage.dtype)
        return same and dense == tuple(self.strides[dim] for dim in self.order)

    def narrow(self, dim: int, start: int, length: int) -> "View":
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[dim])


def views_in(value: Any) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from views_in(item)


def name_of(func: Operator) -> str:
    """An operator's name, the same for its in-place and `out=` forms."""
    return schema_of(func).name.removeprefix("aten::").strip("_")


def look_up(table: dict[str, Any], func: Operator) -> Any:
    """The entry for this overload, such as "max.dim", else for the operator's name, else None."""
    return table.get(f"{name_of(func)}.{schema_of(func).overload_name or 'default'}") or table.get(name_of(func))


@dataclass(eq=False)
class Op:
    """One call. `args` and `kwargs` follow its schema, defaults filled in, with a `View` for each tensor."""

    func: Operator
    args: list[Any]
    kwargs: dict[str, Any]
    outputs: list[View | None]
    mutated: list[View] = field(default_factory=list)
    draw: int | None = None
    grad_enabled: bool = False
    wanted: float = 0
    """How many elements of the result later operators read, repeats included."""

    @property
    def inputs(self) -> list[View]:
        return list(views_in([self.args, list(self.kwargs.values())]))

    @property
    def targets(self) -> list[View]:
        return list(dict.fromkeys(views_in([self.outputs, self.mutated])))

    @property
    def out(self) -> View:
        return self.targets[0]


@dataclass
class Trace:
    ops: list[Op] = field(default_factory=list)
    arguments: dict[tuple[str, str], View] = field(default_factory=dict)
    constants: dict[Buffer, Tensor] = field(default_factory=dict)
