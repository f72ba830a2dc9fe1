"""Runs a function's torch operators again on new inputs, without the Python and the `vmap` that chose them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ogive.native.tracing import HostReads
from ogive.system.torch_private import DispatchMode, Operator, pytree, schema_of

_BY_VALUE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_RESHAPES = {getattr(torch.ops.aten, name).default for name in ("expand", "view", "_unsafe_view")}


class _Slot(int):
    """Where a tensor that depends on the inputs is kept."""


class Replay(DispatchMode):
    """For inputs of the same shapes. What does not depend on them is worked out once.

    Raises an error for a function that reads a value, draws one or changes a tensor in place.
    """

    def __init__(self, function: Callable[[], Tensor], inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._kept, self._calls = list(inputs), list[tuple[Callable[..., Any], list[Any], dict[str, Any]]]()
        self._aliases = list[Tensor]()  # held, so that no other tensor gets their ids
        self._slots = {id(tensor): _Slot(at) for at, tensor in enumerate(inputs)}
        with HostReads(), self:
            self._result = self._noted(function())
        self._kept, self._aliases = [], []

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, noted = kwargs or {}, self._noted(args)
        varies = any(isinstance(leaf, _Slot) for leaf in pytree.tree_leaves(noted))
        is_impure = schema_of(func).is_mutable or torch.Tag.nondeterministic_seeded in func.tags
        is_lookup = func is torch.ops.aten.index.Tensor and all(x is None or x.dtype == torch.int64 for x in args[1])
        is_by_value = varies and _BY_VALUE & {*func.tags} and not is_lookup
        if is_impure or is_by_value or any(isinstance(value, Tensor) for value in kwargs.values()):
            raise ValueError(f"{func} cannot be replayed")
        result = func(*args, **kwargs)
        if varies and func in _RESHAPES and result.shape == args[0].shape:  # `vmap` makes many that change nothing
            self._slots[id(result)] = noted[0]
            self._aliases.append(result)
        elif varies:
            self._calls.append((func.op, noted, kwargs))
            for tensor in result if isinstance(result, list | tuple) else [result]:
                self._slots[id(tensor)] = _Slot(len(self._kept))
                self._kept.append(tensor)
        return result

    def _noted(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            items = [self._noted(item) for item in value]  # a tuple has nothing to fill in
            return items if any(type(item) in (_Slot, list) for item in items) else tuple(items)
        return self._slots.get(id(value), value) if isinstance(value, Tensor) else value

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        kept = list(inputs)

        def filled(values: list[Any]) -> list[Any]:
            return [kept[x] if type(x) is _Slot else filled(x) if type(x) is list else x for x in values]

        with torch.inference_mode():
            for func, args, kwargs in self._calls:
                result = func(*filled(args), **kwargs)
                kept += result if isinstance(result, list | tuple) else [result]
        return filled([self._result])[0].clone()  # which may be changed in place again
