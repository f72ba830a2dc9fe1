"""A bound on what a saved model's description may have built."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ogive.system.torch_private import is_view

# Building may make temporaries, and tensors that are not saved. These leave room for any honest plugin's.
_NUMBERS_PER_WEIGHT, _SPARE_NUMBERS = 16, 50_000_000
_CALLS_PER_TENSOR, _CALLS_PER_MEMBER = 200, 10_000


class BuildLimit(TorchFunctionMode):
    """Inside this block, building a network far larger than its saved `weights` is an error.

    The sizes come from model.json, and could otherwise exhaust the memory before the weights are compared with them.
    """

    _SHAPED = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)

    def __init__(self, weights: Mapping[str, torch.Tensor], members: int) -> None:
        super().__init__()
        self._numbers = _NUMBERS_PER_WEIGHT * sum(tensor.numel() for tensor in weights.values()) + _SPARE_NUMBERS
        self._calls = _CALLS_PER_TENSOR * len(weights) + _CALLS_PER_MEMBER * members

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        asked = 0
        if func in self._SHAPED and args:
            asked = math.prod(args if isinstance(args[0], int) else args[0])
        elif func is torch.arange and len(args) == 1:
            asked = int(args[0])
        self._calls -= 1
        if self._calls < 0 or self._numbers < max(asked, 0):
            raise ValueError("its arguments ask for a far larger network than its weights hold")
        result = func(*args, **(kwargs or {}))
        is_given = any(result is given for given in (*args, *(kwargs or {}).values()))
        if isinstance(result, torch.Tensor) and not is_view(result) and not is_given:
            self._numbers -= result.numel()
        return result
