"""The operators that become calls: matrix products, registered C++ kernels, and torch itself for the rest."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ogive.native.expressions import C_TYPES, Expr
from ogive.native.memory import Memory
from ogive.native.randomness import seed_of, seeded
from ogive.native.statements import Code, Strided
from ogive.native.trace import Op, View
from ogive.system.torch_private import pytree, schema_of


@dataclass(frozen=True)
class Pointer:
    """A contiguous tensor. In an f-string it is a typed C++ pointer, such as a `float*`."""

    code: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return self.code


DIRECT: dict[str, tuple[str, Callable[[list[Any], list[Pointer]], tuple[str, float]]]] = {}
"""By an operator's name, such as "ogive::recurrent": a header of this folder, and what writes its C++ statement.

The writer gets the arguments (in the schema's order, defaults filled in, a `Pointer` for each tensor) and the outputs.
The statement must fill every output, change no input and be safe to run on several threads. Beside it, the writer
gives an estimate of the cycles that the statement shares among the `team`.
"""


def _transposed(matrix: Strided) -> Strided:
    shape, strides = ((*values[:-2], values[-1], values[-2]) for values in (matrix.shape, matrix.strides))
    return replace(matrix, shape=shape, strides=strides)


def _product_cost(left: Strided, right: Strided) -> float:
    """The kernel works on vectors along the rows of `right`, and must first gather them if they are not contiguous."""
    vectors = right.shape[-2] * math.ceil(right.shape[-1] / 16)
    packing = 1.5 if right.strides[-1] == 1 else 6 if right.strides[-2] == 1 else 24
    return vectors * (left.shape[-2] * 0.55 + packing)


def matrix_product(memory: Memory, left: View, right: View) -> Expr:
    """Computes the product or its transpose, whichever fills the vectors better."""
    a, b = memory.strided(left), memory.strided(right)
    reading_transposed = math.prod(a.shape[-2:-1]) * b.shape[-1] * 1.5
    swap = _product_cost(_transposed(b), _transposed(a)) + reading_transposed < _product_cost(a, b)
    if swap:
        a, b = _transposed(b), _transposed(a)
    result = memory.allocate((*a.shape[:-1], b.shape[-1]), left)
    sizes = (1, *a.shape, b.shape[-1])[-4:]
    a_strides, b_strides = (", ".join(map(str, (0, *matrix.strides)[-3:])) for matrix in (a, b))
    text = f"gemm(team, {', '.join(map(str, sizes))}, {{@0@, {a_strides}}}, {{@1@, {b_strides}}}, @2@);"
    memory.statements.append(Code(text, [a, b], [result], shared_cycles=sizes[0] * _product_cost(a, b)))
    return (_transposed(result) if swap else result).element()


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_mapped(item, kind, change) for item in value]
    return change(value) if isinstance(value, kind) else value


def call_directly(memory: Memory, op: Op) -> bool:
    """Emit the C++ that was registered for an operator, if there is any."""
    name = schema_of(op.func).name
    if name not in DIRECT or op.mutated or any(v.dtype not in C_TYPES for v in op.inputs + op.targets):
        return False
    header, writer = DIRECT[name]
    tensors: list[Strided] = []

    def pointer(tensor: Strided) -> Pointer:
        tensors.append(tensor)
        return Pointer(f"@{len(tensors) - 1}@", tensor.shape)

    args = _mapped([*op.args, *op.kwargs.values()], View, lambda view: pointer(memory.strided(view, dense=True)))
    inputs = len(tensors)
    results = [memory.allocate(view.shape, view) for view in op.targets]
    text, shared_cycles = writer(args, [pointer(result) for result in results])
    memory.statements.append(Code(f"{{ {text}; }}", tensors[:inputs], tensors[inputs:], header, shared_cycles))
    for view, result in zip(op.targets, results, strict=True):
        if view.size:
            memory.write(view, result.element())
    return True


@dataclass(frozen=True)
class Fallback:
    """A call of torch's own kernel, on tensors that the compiled step points to."""

    op: Op
    views: list[View]
    places: list[Strided]
    key: View | None

    def __call__(self, tensors: list[Tensor]) -> None:
        op = self.op
        found = {view: t.conj() if view.conjugated else t for view, t in zip(self.views, tensors, strict=True)}
        args, values = _mapped([op.args, list(op.kwargs.values())], View, found.__getitem__)
        random = seeded(seed_of(int(found[self.key]), op.draw or 0)) if self.key else nullcontext()
        with random, torch.set_grad_enabled(op.grad_enabled):
            results = op.func(*args, **dict(zip(op.kwargs, values, strict=True)))
        for view, result in zip(op.outputs, pytree.tree_leaves(results), strict=True):
            if view and view.size and view not in op.inputs:
                found[view].copy_(result)


def call_torch(memory: Memory, op: Op) -> None:
    key = None if op.draw is None else memory.trace.arguments["each", "key"]
    changed = {view.storage for view in op.mutated}
    for view in op.mutated:
        memory.writable(view.storage)
    inputs = {
        view: memory.place(view) if view.storage in changed else memory.laid_out(view)
        for view in [*op.inputs, *([key] if key else [])]
    }
    outputs = {view: memory.place(view) for view in op.targets}
    views, places = [*inputs, *outputs], [*inputs.values(), *outputs.values()]
    pointers = ", ".join(f"@{number}@" for number in range(len(views)))
    call = f"call_torch({len(memory.fallbacks)}, tensors)"
    text = f"{{ void* tensors[] = {{{pointers}}}; if ({call}) return TORCH_FAILED; }}"
    memory.fallbacks.append(Fallback(op, views, places, key))
    memory.statements.append(Code(text, list(inputs.values()), list(outputs.values())))
