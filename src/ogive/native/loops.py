"""Reshapes a loop into nests that run well: no conditions or divisions on axes, long axes, one of them in vectors."""

import functools
import math
from dataclasses import dataclass, replace

import torch

from ogive.native import expressions as ex
from ogive.native.expressions import BOOL, FLOAT, INT, Expr, const, stride_along, terms, walk
from ogive.native.pointwise import VECTOR_FUNCTIONS
from ogive.native.statements import Loop, Store, own_cost

LANES = 16  # for estimates only; the C++ uses the machine's own number
_MOST_PIECES = 48
_VECTOR_OPS = {*VECTOR_FUNCTIONS, "add", "sub", "mul", "div", "maximum", "minimum", "where", "and", "or", "not"}
_VECTOR_OPS |= {"lt", "le", "eq", "ne", "xor", "axis", "sum", "checked"}
_VECTOR_TYPES = (FLOAT, BOOL, INT)


@dataclass(frozen=True)
class Nest:
    """A loop with its axes in their final order, outermost first."""

    loop: Loop
    vector: Expr | None = None


def identity(combine: str, dtype: torch.dtype) -> Expr:
    if combine == "add":
        return const(0, dtype)
    if dtype is BOOL:
        return const(combine == "minimum", BOOL)
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return const(low if combine == "maximum" else high, dtype)


def plan(loop: Loop) -> tuple[list[Nest], list[Nest]]:
    """The nests that do a loop's work, and those that redo it if the first meet a window that is not all in range."""
    pieces = _split(loop, _MOST_PIECES)
    repeatable = loop.fresh and set(loop.reads).isdisjoint(loop.writes)
    quick = [_with_windows(piece) for piece in pieces] if repeatable else pieces
    nests = [nest for piece in quick for nest in _ordered(_merged(piece))]
    return nests, [] if quick == pieces else _ordered(loop, vectorise=False)


def _size(axis: Expr) -> int:
    return axis.data[1]


def _with_axis(loop: Loop, old: Expr, value: Expr, *new: Expr) -> Loop:
    axes = [a for axis in loop.axes for a in (new if axis is old else [axis]) if a.axes]
    return replace(loop, axes=tuple(axes), stores=tuple(store.substitute({old: value}) for store in loop.stores))


def _split(loop: Loop, allowance: int) -> list[Loop]:
    """Cut an axis where a condition on it changes, and make two of one that is divided."""
    for e in walk(*loop.formulas):
        if e.op not in ("negative", "quotient") or len(e.axes) != 1:
            continue
        (axis,) = e.axes
        factor, offset = stride_along(e.args[0], axis), terms(e.args[0])[1]
        if not factor or e.buffers:
            continue
        label, size = axis.data
        if e.op == "quotient" and factor == 1 and offset == 0 and size % e.data == 0:
            outer, inner = ex.axis((label, "outer"), size // e.data), ex.axis((label, "inner"), e.data)
            return _split(_with_axis(loop, axis, outer * e.data + inner, outer, inner), allowance)
        if e.op == "negative" and allowance > 1:
            cut = -(offset // factor) if factor > 0 else offset // -factor + 1
            head, tail = ex.axis(label, cut), ex.axis(label, size - cut)
            first = _split(_with_axis(loop, axis, head, head), allowance - 1)
            rest = _with_axis(loop, axis, tail + cut, tail)
            if loop.combine and axis not in loop.stores[0].offset.axes:
                rest = replace(rest, fresh=False)
            return first + _split(rest, allowance - len(first))
    return [loop]


def _with_windows(loop: Loop) -> Loop:
    """Check a run of consecutive indices once, by its ends, which lets it be read as vectors."""

    @functools.cache
    def visit(e: Expr) -> Expr:
        e = ex.rebuild(e, visit)
        if e.op != "checked":
            return e
        run = ex.linear((term, factor) for term, factor in terms(e.args[0])[0].items() if term.op == "axis")
        if not run.axes:
            return e
        start = ex.node("window", (e.args[0] - run + run.low, e.args[1]), INT, run.high - run.low)
        return start + run - run.low

    return replace(loop, stores=tuple(Store(s.buffer, visit(s.offset), visit(s.value)) for s in loop.stores))


def _merged(loop: Loop) -> Loop:
    """Make one axis of two that are always used as one."""
    nodes = walk(*loop.formulas)
    uses = [terms(e)[0] for e in nodes if e.op == "sum"]
    uses += [{a: 1} for a in [*loop.formulas, *(a for e in nodes if e.op != "sum" for a in e.args)] if a.op == "axis"]
    for outer in loop.axes:
        for inner in loop.axes:
            if outer is not inner and all(use.get(outer, 0) == use.get(inner, 0) * _size(inner) for use in uses):
                both = ex.axis((outer.data[0], inner.data[0]), _size(outer) * _size(inner))
                return _merged(_with_axis(_with_axis(loop, outer, const(0)), inner, both, both))
    return loop


def is_vector(e: Expr, along: Expr) -> bool:
    """Whether a node that varies along an axis can be computed from whole vectors, rather than lane by lane."""
    if e.dtype not in _VECTOR_TYPES:
        return False
    match e.op:
        case "load":
            factors = [factor for term, factor in terms(e.args[0])[0].items() if along in term.axes]
            return factors == [1] and (e.dtype is FLOAT or stride_along(e.args[0], along) == 1)
        case "uniform" | "negative":
            step = stride_along(e.args[-1], along)
            return step is not None and abs(step) < 2**24 and all(along not in a.axes for a in e.args[:-1])
        case "quotient":
            return e.data.bit_count() == 1
        case "abs" | "not" if e.args[0].dtype is INT:
            return False
    return e.op in _VECTOR_OPS and all(a.dtype in _VECTOR_TYPES for a in e.args)


def _scalar_cost(nodes: list[Expr]) -> float:
    return sum(cost if cost < 8 else cost / 2 if cost < 12 else cost * 2 for cost in map(own_cost, nodes))


def _cost(loop: Loop, along: Expr | None) -> float:
    """Estimated cycles for each point of the loop, with vectors along an axis or with none."""
    if along is None:
        return (
            1
            + _scalar_cost([e for e in walk(*loop.formulas) if not e.axes.isdisjoint(loop.axes[-1:])])
            + 2 * bool(loop.combine)
        )
    strides = [stride_along(store.offset, along) for store in loop.stores]
    storable = (FLOAT, BOOL) if loop.combine else _VECTOR_TYPES
    if None in strides or any(store.value.dtype not in storable for store in loop.stores):
        return math.inf
    if 0 in strides and not loop.combine:
        return math.inf
    filled = _size(along) / math.ceil(_size(along) / LANES)
    total = sum(1.5 if stride not in (0, 1) else 1.5 / filled for stride in strides)
    if strides[0] == 0:
        total += 10 / math.prod(_size(a) for a in loop.axes if a not in loop.stores[0].offset.axes)
    seen, waiting = set(), [store.value for store in loop.stores]
    while waiting:
        if (e := waiting.pop()) in seen:
            continue
        seen.add(e)
        if along not in e.axes:
            total += _scalar_cost([inner for inner in walk(e) if inner.axes]) / _size(along)
        elif is_vector(e, along):
            gathers = e.op == "load" and stride_along(e.args[0], along) is None
            total += (12 if gathers else 2 if e.dtype is INT else own_cost(e)) / filled
            waiting += e.args if gathers or e.op not in ("load", "uniform", "negative") else []
        else:
            total += 1 + _scalar_cost([inner for inner in walk(e) if along in inner.axes])
    return total


def _ordered(loop: Loop, vectorise: bool = True) -> list[Nest]:
    """Choose the vector axis, and put reduced axes innermost so that their total stays in a register."""
    vector = min([*loop.axes[::-1], None], key=lambda along: _cost(loop, along)) if vectorise else None
    store = loop.stores[0]
    axes = sorted(loop.axes, key=lambda a: a is vector)
    reduced = [a for a in axes if loop.combine and a not in store.offset.axes]
    kept = [a for a in axes if a not in reduced]
    wide = vector in kept and math.prod(map(_size, kept)) > 2 * LANES and math.prod(map(_size, axes)) > 2**15
    if not (reduced and wide and loop.combine):
        return [Nest(replace(loop, axes=(*kept, *reduced)), vector)]
    # Going down the columns of a large matrix would miss the cache, so whole rows are added to the totals instead.
    start = Loop(tuple(kept), (replace(store, value=identity(loop.combine, store.value.dtype)),))
    return [Nest(start, vector)] * loop.fresh + [Nest(replace(loop, axes=tuple(axes), fresh=False), vector)]
