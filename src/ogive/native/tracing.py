"""Runs a step once, on copies of its arguments, and records the operators that reach torch's kernels."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from ogive.native.decompositions import decomposition, in_real_numbers
from ogive.native.expressions import Buffer
from ogive.native.lowerings import lowering
from ogive.native.randomness import KeyedMode, from_uniform, is_random, seeded
from ogive.native.toolchain import NotCompilable
from ogive.native.trace import Op, Storage, Trace, View, name_of, views_in
from ogive.system.torch_private import (
    Operator,
    assert_later,
    composite_kernel,
    is_all_true,
    no_dispatch_modes,
    pytree,
    schema_of,
    storage_id,
)

Tensors = dict[str, Tensor]
Step = Callable[[Tensors, Tensors, Tensors], None]
_READS_VALUE = "the step reads a tensor's value in Python (.item(), .tolist(), .numpy() or a branch on a value)"


def tensor_at(address: int, size: int, dtype: torch.dtype) -> Tensor:
    """A flat tensor over memory that someone else keeps alive."""
    if not size:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer((ctypes.c_char * (size * dtype.itemsize)).from_address(address), dtype=dtype)


def trace_step(step: Step, own: Tensors, shared: Tensors, each: Tensors) -> Trace:
    """Record the first step of the first member."""
    dense = torch.contiguous_format
    groups = {
        "own": {name: t[0].detach().clone(memory_format=dense) for name, t in own.items()},
        "shared": {name: tensor_at(t.data_ptr(), t.numel(), t.dtype).view(t.shape) for name, t in shared.items()},
        "each": {name: t[0, 0].detach().clone(memory_format=dense) for name, t in each.items()},
    }
    tracer = _Tracer(groups["each"].get("key", 0))
    for group, tensors in groups.items():
        for name, tensor in tensors.items():
            tracer.trace.arguments[group, name] = tracer.adopt(tensor, group, name)
    try:
        with sdpa_kernel(SDPBackend.MATH), HostReads(), tracer:
            step(*groups.values())
    except (NotCompilable, IndexError):
        raise
    except Exception as error:
        reason = next(iter(str(error).splitlines()), "")
        raise NotCompilable(f"the step could not be traced ({type(error).__name__}: {reason})") from error
    return tracer.trace


class HostReads(TorchFunctionMode):
    """Catches the ways of reading a value that bypass torch's dispatcher."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise NotCompilable(_READS_VALUE)
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            raise NotCompilable("the step gives a tensor other memory, by assigning to its .data; use copy_")
        if func in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            lists = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, list | tuple)]
            if any(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(lists)):
                raise NotCompilable("the step builds a tensor from a list of tensors; use torch.stack")
        if func is torch.nn.functional.one_hot and (levels := kwargs.get("num_classes", [*args, -1][1])) > 0:
            assert_later(((args[0] >= 0) & (args[0] < levels)).all())
            return (args[0].unsqueeze(-1) == torch.arange(levels)).long()  # torch's own reads the largest value
        if func is torch.nn.functional.scaled_dot_product_attention:
            with sdpa_kernel(SDPBackend.MATH):  # whichever kernel the step asks for
                return func(*args, **kwargs)
        return func(*args, **kwargs)


class _Tracer(KeyedMode):
    def __init__(self, key: int | Tensor) -> None:
        super().__init__(key)
        self.trace = Trace()
        self.storages: dict[int, Storage] = {}
        self.alive: list[Tensor] = []  # so that no storage's address is used twice
        self.fixed: set[Storage] = set()  # the same in every step
        self.decomposing: list[Operator] = []

    def adopt(self, tensor: Tensor, group: str = "arena", name: str = "") -> View:
        """The view for a tensor. A storage not seen before joins `group`."""
        if tensor.layout != torch.strided or not tensor.is_cpu or tensor.is_neg():
            raise NotCompilable("the step uses a tensor that is sparse, lazily negated, or not on the CPU")
        memory = tensor.untyped_storage()
        identifier, size = storage_id(memory), memory.nbytes() // tensor.itemsize
        if identifier not in self.storages or not self.storages[identifier].size:
            self.alive.append(tensor)
            storage = self.storages[identifier] = Storage(size, tensor.dtype, shape=tuple(tensor.shape))
            if group != "arena":
                storage.buffer = Buffer(size, tensor.dtype, group, name)
            if storage.buffer and group == "constant":
                self.trace.constants[storage.buffer] = tensor.detach().as_strided((size,), (1,), 0)
                self.fixed.add(storage)
        storage = self.storages[identifier]
        offset = int(tensor.storage_offset())
        return View(storage, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset, tensor.is_conj())

    def describe(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.adopt(value, "constant")
        return [self.describe(item) for item in value] if isinstance(value, list | tuple) else value

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.lift_fresh.default:  # torch.tensor(...), which the step is free to change
            func = torch.ops.aten.clone.default
        if is_all_true(func):  # a distribution checks its arguments. So will the compiled step, and Python goes on
            with self:
                assert_later(args[0].all())
            self.describe(passed := torch.tensor(True))
            return passed
        with self:
            if (result := in_real_numbers(func, args, kwargs)) is not NotImplemented:
                return result
        if func not in self.decomposing and (result := self.decompose(func, args, kwargs)) is not NotImplemented:
            return result
        if func.is_view or torch.Tag.inplace_view in func.tags:
            self.describe(args)
            return func(*args, **kwargs)
        reads_values = torch.Tag.data_dependent_output in func.tags
        if reads_values and all(view.storage in self.fixed for view in views_in(self.describe(args))):
            return func(*args)
        _refuse_data_dependence(func, args)
        return self.record(func, args, kwargs)

    def decompose(self, func: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an operator that has no lowering as simpler ones, where that is possible."""
        if (lowering(func) and not is_random(func)) or func.namespace not in ("aten", "prims"):
            return NotImplemented
        composite = composite_kernel(func)
        simpler = None if func.is_view and func.namespace == "aten" else decomposition(func)
        if not (composite or simpler or is_random(func)):
            return NotImplemented
        self.decomposing.append(func)
        try:
            with self:
                if composite:
                    return composite(*args, **kwargs)
                if is_random(func):
                    return from_uniform(func, args, kwargs, self.uniform)
                return simpler(*args, **kwargs) if simpler else NotImplemented
        finally:
            self.decomposing.pop()

    def uniform(self, shape: Sequence[int]) -> Tensor:
        with no_dispatch_modes():
            numbers = super().uniform(shape).clone()
        op = Op(torch.ops.aten.uniform.default, [self.key_view()], {}, [self.adopt(numbers)], draw=self.draw)
        self.trace.ops.append(op)
        return numbers

    def key_view(self) -> View:
        key = self.trace.arguments.get(("each", "key"))
        if key is None or key.dtype != torch.int64 or key.size != 1:
            raise NotCompilable('the step draws random numbers, but each["key"] is not one int64 a step')
        return key

    def record(self, func: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        op = Op(func, [], {}, [], grad_enabled=torch.is_grad_enabled())
        for position, argument in enumerate(schema_of(func).arguments):
            value = args[position] if position < len(args) else kwargs.get(argument.name, argument.default_value)
            if not argument.kwarg_only:
                op.args.append(self.describe(value))
            elif argument.name in kwargs:
                op.kwargs[argument.name] = self.describe(value)
            if argument.alias_info and argument.alias_info.is_write:
                op.mutated += [view for view in views_in(self.describe(value)) if view.size]
        if any(view.storage.group in ("shared", "each", "constant") for view in op.mutated):
            raise NotCompilable(f"the step changes a tensor that is not a parameter or a buffer, by {name_of(func)}")
        if is_random(func):
            self.key_view()
            with seeded(self.next_seed()):
                result = func(*args, **kwargs)
            op.draw = self.draw
        else:
            result = func(*args, **kwargs)
        results = pytree.tree_leaves(result)
        fixed = op.draw is None and all(view.storage in self.fixed for view in op.inputs)
        if name_of(func) == "unsafe_view":
            return result
        op.outputs = [self.adopt(item) if isinstance(item, Tensor) else None for item in results]
        for view in op.targets:
            (self.fixed.add if fixed else self.fixed.discard)(view.storage)
        gives_one_float_tensor = len(results) == 1 and op.targets and op.out.dtype.is_floating_point
        if fixed and op.inputs and not op.mutated and gives_one_float_tensor:
            # The value is known, so it becomes a constant. The step gets a copy, which it is free to change.
            op = Op(torch.ops.aten.clone.default, [self.adopt(results[0].clone(), "constant")], {}, op.outputs)
        self.trace.ops.append(op)
        return result


def _refuse_data_dependence(func: Operator, args: Any) -> None:
    if torch.Tag.data_dependent_output in func.tags:
        raise NotCompilable(_READS_VALUE)
    if name_of(func) == "index":
        if any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1]):
            raise NotCompilable("the step selects by a boolean mask, so a shape depends on the data")
    elif torch.Tag.dynamic_output_shape in func.tags:
        raise NotCompilable(f"the step calls {name_of(func)}, whose shape depends on the data")
