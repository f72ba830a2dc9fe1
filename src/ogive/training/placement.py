"""Follows, on the CPU, where each tensor would be if the network were on a GPU.

While it watches, tensors that would be on the device report `cpu:0` as their device, and the others `cpu`. That is
how `device=x.device` is told from no device at all.
"""

import inspect
import linecache
import sysconfig
import traceback
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ogive.system.torch_private import MODULE_TO_HELPERS, DispatchMode, has_storage, no_function_modes, pytree

DEVICE = torch.device("cpu", 0)

_OGIVE = Path(__file__).parents[1]
_TORCH_AND_NUMPY = tuple(f"{Path(str(module.__file__)).parent}/" for module in (torch, np))
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

_READ = "reads a value back from the device (.item(), float(), printing). Keep it a tensor"
_SIZED = "has a size that depends on values, which the host must wait for. Use torch.where, or multiply by a mask"
_UPLOAD = "copies from the host at every step. Make it once with self.register_buffer, or on the device"
_BY_FUNCTION = {
    **dict.fromkeys(["cpu", "numpy", "tolist", "__array__"], "copies to the host. Use torch operations on the device"),
    **dict.fromkeys(["__repr__", "__format__"], _READ),
    "__bool__": "branches on a value, which the host must wait for. Use torch.where",
}
_MOVES = {"to", "type_as", "tensor", "as_tensor", "asarray", "new_tensor"}
_WAITS_IN_BACKWARD = {"prod", "cumprod"}
_Line = tuple[str, int]  # a file and a line's number


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _storage(tensor: Tensor) -> torch.UntypedStorage | None:
    with no_function_modes():
        return tensor.untyped_storage() if has_storage(tensor) else None


def _culprit() -> _Line | None:
    """The innermost line of the user's own, back to the guard; else of an installed package; else of Ogive."""
    stack = traceback.walk_stack(inspect.currentframe())
    callers = takewhile(lambda entry: entry[0].f_globals.get("__name__") != "ogive.training.guard", stack)
    lines = [(frame.f_code.co_filename, number) for frame, number in callers]
    lines = [line for line in lines if not line[0].startswith((__file__, *_TORCH_AND_NUMPY))]
    return min(lines, key=lambda at: (Path(at[0]).is_relative_to(_OGIVE), at[0].startswith(_INSTALLED)), default=None)


class Placement(TorchFunctionMode):
    """Records the faults of the calls in it and its `Operators`. Views share a place, so it goes by storage."""

    def __init__(self) -> None:
        super().__init__()
        self._on_device: set[torch.UntypedStorage | None] = {None}
        self._made_at: dict[torch.UntypedStorage | None, _Line | None] = {}
        self._attributes: dict[torch.UntypedStorage | None, str] = {}
        self._found: dict[_Line, str] = {}
        self._call = ""
        self._call_is_on_host = False

    def begin(self, module: nn.Module) -> None:
        """Forget the faults so far, and learn the names of the module's plain tensor attributes."""
        self._found.clear()
        for path, layer in module.named_modules(prefix="self"):
            for name, value in vars(layer).items():
                self._attributes |= {_storage(tensor): f"{path}.{name}" for tensor in _tensors(value)}

    def faults(self) -> list[str]:
        return [
            f"{file}:{number}: `{linecache.getline(file, number).strip()}` {problem}."
            for (file, number), problem in self._found.items()
        ]

    def _report(self, problem: str, line: _Line | None = None) -> None:
        if line := line or _culprit():  # torch's own backward has no line, and only repeats a fault of the forward
            self._found.setdefault(line, problem)

    def _is_on_device(self, tensor: Tensor) -> bool:
        return _storage(tensor) in self._on_device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func == Tensor.device.__get__ and self._is_on_device(args[0]):
            return DEVICE
        if name in ("__get__", "__set__", *MODULE_TO_HELPERS):
            return func(*args, **kwargs)
        tensors = _tensors((args, kwargs))
        from_device = any(map(self._is_on_device, tensors))
        to_device = self._destination(name, args, kwargs, from_device)
        uploads = False
        if name in _MOVES:
            source = [*args, kwargs.get("data")][name == "new_tensor"]
            was_on_device = isinstance(source, Tensor) and self._is_on_device(source)
            uploads = to_device and not was_on_device
            if was_on_device != to_device:
                self._report(_UPLOAD if uploads else _BY_FUNCTION["cpu"])
            to_device |= was_on_device  # one report is enough
        elif from_device:
            self._inspect(name, args, tensors)

        self._call, self._call_is_on_host = name, not to_device
        try:
            result = func(*args, **kwargs).clone() if uploads else func(*args, **kwargs)
        finally:
            self._call, self._call_is_on_host = "", False
        if not to_device:
            origin = self._made_at.get(_storage(tensors[0])) if tensors else _culprit()
            for tensor in _tensors(result):
                self._made_at.setdefault(_storage(tensor), origin)
        return result

    def _destination(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], from_device: bool) -> bool:
        """Whether the call's result would be on the device."""
        named = [kwargs.get("device"), *(args[1:] if name in ("to", "type_as") else [])]
        for place in named:
            if isinstance(place, Tensor):
                return self._is_on_device(place)
            if isinstance(place, str | torch.device):
                return torch.device(place) == DEVICE
        return from_device

    def _inspect(self, name: str, args: Sequence[Any], tensors: list[Tensor]) -> None:
        """Look at a call that involves the device."""
        if name == "__bool__" and inspect.stack(0)[2].filename.endswith("distributions/distribution.py"):
            self._report("checks a distribution's values, which the host must wait for. Pass validate_args=False")
        if name in _BY_FUNCTION:
            self._report(_BY_FUNCTION[name])
        if name in _WAITS_IN_BACKWARD and tensors[0].requires_grad:
            self._report("looks for zeros in its backward pass, which the host must wait for. Add logarithms")
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            if any(isinstance(index, list | range | np.ndarray) for index in indices):
                self._report("copies its index from the host at every step. Use a slice, or a buffer of indices")
        if name in ("view_as", "reshape_as", "expand_as"):
            return
        for tensor in tensors:  # torch takes a lone number from the host for free
            if tensor.dim() and not self._is_on_device(tensor):
                self._report_stray(_storage(tensor))

    def _report_stray(self, storage: torch.UntypedStorage | None) -> None:
        if storage in self._attributes:
            self._report(f"uses {self._attributes[storage]}, which stays on the CPU. Use self.register_buffer")
        elif line := self._made_at.get(storage):
            self._report("makes a tensor on the CPU. Pass device=, such as the batch's", line)
        else:
            self._report("uses a tensor that stays on the CPU. Keep it with self.register_buffer")

    def see_operator(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        if self._call_is_on_host or op is torch.ops.aten.lift_fresh.default:
            return
        inputs = {_storage(tensor) for tensor in _tensors((args, kwargs))}
        self._on_device |= {_storage(tensor) for tensor in _tensors(result)} - inputs
        if not inputs & self._on_device:
            return
        if torch.Tag.data_dependent_output in op.tags and self._call != "one_hot":  # it checks its input on a CPU only
            self._report(_READ)
        elif _is_sized_by_values(op, args, kwargs):
            self._report(_SIZED)


def _is_sized_by_values(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    name = op.overloadpacket.__name__
    if name in ("index", "index_put", "index_put_"):
        masked = any(index is not None and index.dtype == torch.bool for index in args[1])
        return masked and (name == "index" or args[2].numel() > 1)  # filling with one number needs no count
    return torch.Tag.dynamic_output_shape in op.tags and kwargs.get("output_size") is None


class Operators(DispatchMode):
    """Sees what a torch function does inside, such as reading a tensor that was given as a size."""

    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self._placement = placement

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with no_function_modes():
            result = op(*args, **(kwargs or {}))
            self._placement.see_operator(op, args, kwargs or {}, result)
        return result
