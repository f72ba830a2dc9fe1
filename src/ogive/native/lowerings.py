"""Turns each torch operator into formulas and loops. A lowering may give NotImplemented, and torch is called."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ogive.native import expressions as ex
from ogive.native.calls import matrix_product
from ogive.native.expressions import BOOL, C_TYPES, FLOAT, INT, Expr, Shape, axes_of, cast, const, where
from ogive.native.memory import Memory
from ogive.native.pointwise import FORMULAS, PREDICATES, maximum, minimum
from ogive.native.statements import Code, Store, dense_position, loop
from ogive.native.trace import Op, View, look_up, name_of
from ogive.system.torch_private import Operator, schema_of

# Takes the memory, the call, and the call's arguments. Gives the result's formula, or None if it stored the result.
Lowering = Callable[..., Any]
_LOWERINGS: dict[str, Lowering] = {}
READ_ON_DEMAND: set[Lowering] = set()
"""Lowerings that read about one element of each input for each element read of their result."""


def lowering(func: Operator) -> Lowering | None:
    return look_up(_LOWERINGS, func)


def _lowers(names: str, on_demand: bool = True) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        _LOWERINGS.update(dict.fromkeys(names.split(), function))
        if on_demand:
            READ_ON_DEMAND.add(function)
        return function

    return register


@_lowers(" ".join(FORMULAS | PREDICATES))
def elementwise(memory: Memory, op: Op, *args: Any, **kwargs: Any) -> Any:
    name, dtype = name_of(op.func), op.out.dtype
    if name in PREDICATES:
        samples = [torch.empty([1] * len(a.shape), dtype=a.dtype) if isinstance(a, View) else a for a in args]
        dtype = torch.result_type(samples[0], samples[-1])
    elif op.mutated and any(isinstance(a, View) and a.shape and a.dtype == torch.float64 for a in args):
        dtype = torch.float64 if dtype.is_floating_point else dtype
    flags = {a.name for a in schema_of(op.func).arguments if str(a.type) == "bool"}

    def operand(argument: str, value: Any) -> Any:
        if isinstance(value, View):
            return memory.read(value) if argument in ("condition", "mask") else cast(memory.read(value), dtype)
        return const(value, dtype) if isinstance(value, int | float) and argument not in flags else value

    formula = PREDICATES.get(name) or look_up(FORMULAS, op.func)
    operands = map(operand, [a.name for a in schema_of(op.func).arguments], args)
    return formula(*operands, **{key: operand(key, value) for key, value in kwargs.items()})


@_lowers("clone to_copy lift_fresh_copy")
def _clone(memory: Memory, op: Op, source: View, **_: Any) -> Expr:
    return memory.read(source)


@_lowers("copy fill full full_like new_full scalar_tensor")
def _fill(memory: Memory, op: Op, *args: Any, **_: Any) -> Expr:
    value = args[1] if name_of(op.func) == "copy" else args[-1]
    return memory.read(value) if isinstance(value, View) else const(value, op.out.dtype)


@_lowers("zero zeros zeros_like new_zeros empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
@_lowers("ones ones_like new_ones")
def _zeros_or_ones(memory: Memory, op: Op, *args: Any, **_: Any) -> Expr:
    return const("ones" in name_of(op.func), op.out.dtype)


@_lowers("arange")
def _arange(memory: Memory, op: Op, *ends: Any, **_: Any) -> Expr:
    start, step = ends[0] if len(ends) > 1 else 0, ends[2] if len(ends) > 2 else 1
    whole = isinstance(start, int) and isinstance(step, int)
    return cast(axes_of(op.out.shape)[0], INT if whole else torch.float64) * step + start


@_lowers("uniform.default")
def _uniform(memory: Memory, op: Op, key: View) -> Expr:
    seed = ex.node("seed", (memory.read(key), const(op.draw or 0)), INT)
    return ex.node("uniform", (seed, dense_position(op.out.shape)), FLOAT)


@_lowers("flip")
def _flip(memory: Memory, op: Op, source: View, dims: list[int]) -> Expr:
    flipped = {dim % len(source.shape) for dim in dims if source.shape}
    return memory.read(source, [a.high - a if d in flipped else a for d, a in enumerate(axes_of(source.shape))])


@_lowers("repeat")
def _repeat(memory: Memory, op: Op, source: View, repeats: list[int]) -> Expr:
    axes = axes_of(op.out.shape)[len(repeats) - len(source.shape) :]
    return memory.read(source, [a % size for a, size in zip(axes, source.shape, strict=True)])


def _embedded(memory: Memory, source: View, index: Sequence[Expr], outside: Expr) -> Expr:
    """A tensor's element where `index` falls inside it. The tests and clamps vanish when the loop is split."""
    inside = const(bool(source.size), BOOL)
    for position, size in zip(index, source.shape, strict=True):
        inside = inside & (position >= 0) & (position < size)
    clamped = [minimum(maximum(position, 0), size - 1) for position, size in zip(index, source.shape, strict=True)]
    return where(inside, cast(memory.read(source, clamped), outside.dtype), outside)


def _shifted(shape: Shape, dim: int, start: int) -> list[Expr]:
    return [a - start if d == dim else a for d, a in enumerate(axes_of(shape))]


@_lowers("cat")
def concatenate(memory: Memory, op: Op, parts: list[View], dim: int) -> Expr | None:
    dim, parts = dim % len(op.out.shape), [part for part in parts if part.size]
    starts = [sum(part.shape[dim] for part in parts[:count]) for count in range(len(parts))]
    if (op.wanted >= op.out.size or len(parts) > 8) and op.out.is_whole:
        pieces = [(op.out.narrow(dim, s, p.shape[dim]), memory.read(p)) for s, p in zip(starts, parts, strict=True)]
        memory.assemble(op.out, pieces)
        return None
    value = const(0, op.out.dtype)
    for start, part in zip(starts, parts, strict=True):
        value = _embedded(memory, part, _shifted(op.out.shape, dim, start), value)
    return value


@_lowers("constant_pad_nd")
def _pad(memory: Memory, op: Op, source: View, pads: list[int], value: float) -> Expr:
    before = [0] * (len(source.shape) - len(pads) // 2) + pads[-2::-2]
    index = [a - pad for a, pad in zip(axes_of(op.out.shape), before, strict=True)]
    return _embedded(memory, source, index, const(value, op.out.dtype))


@_lowers("slice_backward")
def _slice_backward(memory: Memory, op: Op, source: View, _: Any, dim: int, start: int, end: int, step: int) -> Any:
    if step != 1:
        memory.write(op.out, const(0, op.out.dtype))
    dim %= len(op.out.shape)
    start = slice(start, end).indices(op.out.shape[dim])[0]
    if step == 1:
        return _embedded(memory, source, _shifted(op.out.shape, dim, start), const(0, op.out.dtype))
    if source.size:
        index = [a * step + start if d == dim else a for d, a in enumerate(axes_of(source.shape))]
        memory.update(op.out, index, source.shape, memory.read(source))
    return None


@_lowers("select_backward")
def _select_backward(memory: Memory, op: Op, source: View, _: Any, dim: int, position: int) -> Expr:
    index = axes_of(op.out.shape)
    along, position = index.pop(dim), position % op.out.shape[dim]
    return where((along >= position) & (along <= position), memory.read(source, index), 0)


def _broadcast(memory: Memory, view: View, axes: Sequence[Expr]) -> Expr:
    """A tensor's element, with its dimensions matched to the last of `axes`."""
    last = axes[len(axes) - len(view.shape) :]
    return memory.read(view, [a if size > 1 else const(0) for a, size in zip(last, view.shape, strict=True)])


def _indexed(memory: Memory, source: View, indices: Sequence[View | None]) -> tuple[Shape, list[Expr]]:
    """The shape of `source[indices]`, and where in `source` each of its elements is."""
    tensors = {dim: index for dim, index in enumerate(indices) if index is not None}
    rank = max(len(index.shape) for index in tensors.values())
    sizes = zip(*[(1,) * (rank - len(index.shape)) + index.shape for index in tensors.values()], strict=True)
    common = [max(size) if min(size) else 0 for size in sizes]
    kept = [size for dim, size in enumerate(source.shape) if dim not in tensors]
    first = min(tensors) if max(tensors) - min(tensors) + 1 == len(tensors) else 0
    shape = (*kept[:first], *common, *kept[first:])
    axes = axes_of(shape)
    chosen, others = axes[first : first + rank], iter(axes[:first] + axes[first + rank :])
    return shape, [
        memory.checked(source, dim, _broadcast(memory, tensors[dim], chosen), wraps=True)
        if dim in tensors
        else next(others)
        for dim in range(len(source.shape))
    ]


@_lowers("index.Tensor unsafe_index")
def _index(memory: Memory, op: Op, source: View, indices: list[View | None]) -> Expr:
    return memory.read(source, _indexed(memory, source, indices)[1])


@_lowers("embedding")
def _embedding(memory: Memory, op: Op, table: View, rows: View, *_: Any) -> Expr:
    *at, column = axes_of(op.out.shape)
    return memory.read(table, [memory.checked(table, 0, memory.read(rows, at), wraps=False), column])


def _along(memory: Memory, source: View, dim: int, positions: View, shape: Shape, whole: bool) -> list[Expr]:
    """The axes of `shape`, with one replaced by positions that vary along it alone, or along the `whole` shape."""
    axes = axes_of(shape)
    position = memory.read(positions) if whole else _broadcast(memory, positions, [axes[dim]])
    axes[dim] = memory.checked(source, dim % len(shape), position, wraps=False)
    return axes


@_lowers("gather index_select")
def _gather(memory: Memory, op: Op, source: View, dim: int, positions: View, **_: Any) -> Any:
    if not source.shape or not op.out.shape:
        return NotImplemented
    return memory.read(source, _along(memory, source, dim, positions, op.out.shape, name_of(op.func) == "gather"))


def _scatter_into(memory: Memory, op: Op, at: list[Expr], shape: Shape, value: Expr, add: bool) -> None:
    if op.out != op.args[0]:
        memory.write(op.out, memory.read(op.args[0]))
    if math.prod(shape):
        memory.update(op.out, at, shape, value, "add" if add else None)


@_lowers("index_put unsafe_index_put index_put_impl", on_demand=False)
def _index_put(memory: Memory, op: Op, target: View, indices: Any, values: View, add: bool, *_: Any) -> Any:
    masks = [index for index in indices if index is not None and index.dtype in (BOOL, torch.uint8)]
    if len(indices) == len(masks) == 1 and values.size == 1 and not add:
        chosen = cast(memory.read(masks[0], axes_of(target.shape)[: len(masks[0].shape)]), BOOL)
        return where(chosen, memory.read(values), memory.read(target))
    if masks:
        return NotImplemented
    shape, at = _indexed(memory, op.out, indices)
    return _scatter_into(memory, op, at, shape, memory.read(values), add)


@_lowers("index_add index_copy", on_demand=False)
def _index_add(memory: Memory, op: Op, target: View, dim: int, rows: View, values: View, alpha: float = 1) -> Any:
    if not target.shape or len(values.shape) != len(target.shape):
        return NotImplemented
    at = _along(memory, op.out, dim, rows, values.shape, whole=False)
    return _scatter_into(memory, op, at, values.shape, memory.read(values) * alpha, name_of(op.func) == "index_add")


@_lowers("scatter_add scatter.src scatter.value", on_demand=False)
def _scatter(memory: Memory, op: Op, target: View, dim: int, positions: View, values: View | float) -> Any:
    if not target.shape or not positions.shape:
        return NotImplemented
    at = _along(memory, op.out, dim, positions, positions.shape, whole=True)
    value = memory.read(values, axes_of(positions.shape)) if isinstance(values, View) else const(values, target.dtype)
    return _scatter_into(memory, op, at, positions.shape, value, name_of(op.func) == "scatter_add")


def reduce(memory: Memory, combine: str, value: Expr, shape: Shape, dims: Sequence[int], keepdim: bool) -> Expr:
    kept = tuple(1 if dim in dims else size for dim, size in enumerate(shape))
    if not math.prod(shape):
        return const(0, value.dtype)
    result = memory.allocate(kept, value)
    if kept != shape:
        memory.statements.append(loop(shape, Store(result.buffer, result.position(), value), combine=combine))
        value = result.element()
    if keepdim:
        return value
    remaining = [dim for dim in range(len(shape)) if dim not in dims]
    new_axes = axes_of([shape[dim] for dim in remaining])
    return ex.substitute(value, dict(zip([axes_of(shape)[dim] for dim in remaining], new_axes, strict=True)))


@_lowers("sum mean amax amin max.default min.default any all", on_demand=False)
def _reduction(memory: Memory, op: Op, source: View, dims: Any = None, keepdim: bool = False, **_: Any) -> Any:
    name, rank = name_of(op.func), len(source.shape)
    if name in ("any", "all") and (dims == [] or not source.size):
        return NotImplemented
    dims = [dim % rank for dim in ([dims] if isinstance(dims, int) else dims or range(rank)) if rank]
    if name in ("sum", "mean"):
        count = math.prod(source.shape[dim] for dim in dims)
        dtype = FLOAT if source.dtype is BOOL and count < 2**24 else op.out.dtype  # floats are vectorised
        total = reduce(memory, "add", cast(memory.read(source), dtype), source.shape, dims, keepdim)
        return cast(total, op.out.dtype) / count if name == "mean" else total
    # The gradient of an extreme looks for elements equal to it, so they must be stored rather than computed twice.
    logical = name in ("any", "all")
    value = cast(cast(memory.read(source), BOOL), FLOAT) if logical else memory.strided(source).element()
    combine = "maximum" if name in ("amax", "max", "any") else "minimum"
    return reduce(memory, combine, value, source.shape, dims, keepdim)


@_lowers("cumsum", on_demand=False)
def _cumulative_sum(memory: Memory, op: Op, source: View, dim: int, **_: Any) -> Any:
    if not source.shape:
        return memory.read(source)
    dim, shape = dim % len(source.shape), source.shape
    values, sums = memory.copy(cast(memory.read(source), op.out.dtype), shape), memory.allocate(shape, op.out)
    sizes = f"{math.prod(shape[:dim])}, {shape[dim]}, {math.prod(shape[dim + 1 :])}"
    memory.statements.append(Code(f"cumulative_sum<{C_TYPES[op.out.dtype]}, {sizes}>(@0@, @1@);", [values], [sums]))
    return sums.element()


@_lowers("assert_async", on_demand=False)
def check(memory: Memory, op: Op, condition: View, *_: Any) -> None:
    memory.statements.append(Code("if (!*@0@) return BAD_VALUE;", [memory.strided(condition)], []))


def _sort_lines(memory: Memory, op: Op, dim: int, descending: bool, stable: bool, in_order: bool = True) -> Any:
    source = op.args[0]
    if not source.shape or op.mutated:
        return NotImplemented
    dim, shape = dim % len(source.shape), source.shape
    values, results = memory.strided(source, dense=True), [memory.allocate(view.shape, view) for view in op.targets]
    sizes = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]), op.out.shape[dim]
    parameters = ", ".join(str(int(number)) for number in (*sizes, descending, stable, in_order))
    text = f"sort_lines<{C_TYPES[source.dtype]}, {parameters}>(@0@, @1@, @2@);"
    memory.statements.append(Code(text, [values], results, "sorting.h"))
    for view, result in zip(op.targets, results, strict=True):
        memory.write(view, result.element())
    return None


@_lowers("sort", on_demand=False)
def _sort(memory: Memory, op: Op, source: View, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return _sort_lines(memory, op, dim, descending, stable=True)


@_lowers("topk", on_demand=False)
def _top(memory: Memory, op: Op, source: View, count: int, dim: int, largest: bool, in_order: bool) -> Any:
    return _sort_lines(memory, op, dim, largest, stable=False, in_order=in_order)


@_lowers("mm.default mm.out bmm.default bmm.out", on_demand=False)
def product(memory: Memory, op: Op, left: View, right: View) -> Any:
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    if op.out.dtype is FLOAT and min(rows, inner, columns) > 1:
        return matrix_product(memory, left, right)
    shape = (*left.shape, columns)
    *batch, row, along, column = axes_of(shape)
    value = memory.read(left, [*batch, row, along]) * memory.read(right, [*batch, along, column])
    return reduce(memory, "add", value, shape, [len(shape) - 2], keepdim=False)
