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
from typing import Any, NamedTuple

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
_USES_ONLY_A_SHAPE = {"view_as", "reshape_as", "expand_as"}


class _SourceLine(NamedTuple):
    file: str
    number: int


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _storage(tensor: Tensor) -> torch.UntypedStorage | None:
    with no_function_modes():
        return tensor.untyped_storage() if has_storage(tensor) else None


def _culprit() -> _SourceLine | None:
    """Find the line to blame: the innermost of the user's, or else of an installed package, or else of Ogive."""
    stack = traceback.walk_stack(inspect.currentframe())
    inside_the_guard = takewhile(lambda entry: entry[0].f_globals.get("__name__") != "ogive.training.guard", stack)
    lines = [_SourceLine(frame.f_code.co_filename, number) for frame, number in inside_the_guard]
    suspects = [line for line in lines if not line.file.startswith((__file__, *_TORCH_AND_NUMPY))]
    return min(suspects, key=_distance_from_user, default=None)


def _distance_from_user(line: _SourceLine) -> tuple[bool, bool]:
    return Path(line.file).is_relative_to(_OGIVE), line.file.startswith(_INSTALLED)


class Placement(TorchFunctionMode):
    """Records the faults of the torch calls made inside it, with the help of an `OperatorWatcher`.

    A view lies where its base does, so places are kept by storage.
    """

    def __init__(self) -> None:
        super().__init__()
        self._on_device: set[torch.UntypedStorage | None] = {None}
        self._made_at: dict[torch.UntypedStorage | None, _SourceLine | None] = {}
        self._attributes: dict[torch.UntypedStorage | None, str] = {}
        self._problems: dict[_SourceLine, str] = {}
        self._call = ""  # the name of the torch function that is running
        self._call_is_on_host = False

    def begin(self, module: nn.Module) -> None:
        """Forget the faults so far, and learn the names of the module's plain tensor attributes."""
        self._problems.clear()
        for path, layer in module.named_modules(prefix="self"):
            for name, value in vars(layer).items():
                self._attributes |= {_storage(tensor): f"{path}.{name}" for tensor in _tensors(value)}

    def faults(self) -> list[str]:
        return [
            f"{file}:{number}: `{linecache.getline(file, number).strip()}` {problem}."
            for (file, number), problem in self._problems.items()
        ]

    def _report(self, problem: str, line: _SourceLine | None = None) -> None:
        if line := line or _culprit():  # torch's own backward has no line, and only repeats a fault of the forward
            self._problems.setdefault(line, problem)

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
        to_device = self._ends_on_device(name, args, kwargs, from_device)
        uploads = False
        if name in _MOVES:
            was_on_device = self._moves_from_device(name, args, kwargs)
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
            self._note_origin(result, tensors)
        return result

    def _note_origin(self, result: Any, inputs: list[Tensor]) -> None:
        """Remember the line that made a tensor on the host, or made what it was computed from."""
        origin = self._made_at.get(_storage(inputs[0])) if inputs else _culprit()
        for tensor in _tensors(result):
            self._made_at.setdefault(_storage(tensor), origin)

    def _moves_from_device(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Tell whether the data that a call such as `to` or `torch.tensor` copies is on the device."""
        positional = args[1:] if name == "new_tensor" else args  # its first argument only gives the type
        data = positional[0] if positional else kwargs.get("data")
        return isinstance(data, Tensor) and self._is_on_device(data)

    def _ends_on_device(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], from_device: bool) -> bool:
        """Tell whether the call's result would be on the device."""
        named = [kwargs.get("device"), *(args[1:] if name in ("to", "type_as") else [])]
        for place in named:
            if isinstance(place, Tensor):
                return self._is_on_device(place)
            if isinstance(place, str | torch.device):
                return torch.device(place) == DEVICE
        return from_device

    def _inspect(self, name: str, args: Sequence[Any], tensors: list[Tensor]) -> None:
        """Report the faults of a call that involves the device."""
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
        if name in _USES_ONLY_A_SHAPE:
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
        """Put an operator's results on the device, and report it if the host would have to wait for it."""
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
        indices = args[1]
        if not any(index is not None and index.dtype == torch.bool for index in indices):
            return False
        fills_with_one_number = name != "index" and args[2].numel() <= 1  # which needs no count of the mask
        return not fills_with_one_number
    return torch.Tag.dynamic_output_shape in op.tags and kwargs.get("output_size") is None


class OperatorWatcher(DispatchMode):
    """Sees what a torch function does inside, such as reading a tensor that was given as a size."""

    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self._placement = placement

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with no_function_modes():
            result = op(*args, **(kwargs or {}))
            self._placement.see_operator(op, args, kwargs or {}, result)
        return result
