"""The table of our own decompositions, by an operator's name."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

Function = Callable[..., Any]
OURS: dict[str, Function] = {}
"""Each takes the operator's arguments, and gives its results or NotImplemented."""

# A fixed linear map along an axis, such as a Fourier transform, is a product with a constant matrix. That takes more
# arithmetic than torch's kernel does, so it pays only for a short axis, or while a call of torch would take longer.
_SHORT_AXIS = 128
_MULTIPLICATIONS_IN_A_CALL = 4_000_000


def decomposes(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OURS.update(dict.fromkeys(names, function))
        return function

    return register


def only_needed(gradients: Sequence[Tensor], needed: Sequence[bool]) -> tuple[Tensor | None, ...]:
    return tuple(gradient if wanted else None for gradient, wanted in zip(gradients, needed, strict=True))


def is_matrix_cheap(elements: int, length: int) -> bool:
    """Tell whether to map a tensor of that many elements by a matrix, if each meets `length` of its entries."""
    return length <= _SHORT_AXIS or elements * length <= _MULTIPLICATIONS_IN_A_CALL


def mapped_along(x: Tensor, dim: int, matrix: Tensor) -> Tensor:
    """Multiply by a matrix [old length, new length] along one dimension."""
    moved = x.movedim(dim, -1)
    return moved.reshape(-1, len(matrix)).mm(matrix).view(*moved.shape[:-1], -1).movedim(-1, dim)
