"""Reshapes a loop so that it runs well: long axes, no conditions or divisions on them, and few checks of indices."""

import functools
from dataclasses import replace

from ogive.native import expressions as ex
from ogive.native.expressions import INT, Expr, const, stride_along, terms, walk
from ogive.native.ordering import LONGEST_ROW, ordered
from ogive.native.statements import Loop, Store

_MOST_PIECES = 48
_STRETCH = 512  # elements


def plan(loop: Loop) -> tuple[list[Loop], list[Loop]]:
    """The nests that do a loop's work, and those that redo it if the first meet a window that is not all in range."""
    pieces = _split(loop, _MOST_PIECES)
    repeatable = loop.fresh and set(loop.reads).isdisjoint(loop.writes)
    quick = [_with_windows(piece) for piece in pieces] if repeatable else pieces
    nests = [ordered(tile) for piece in quick for tile in _tiled(_merged(piece))]
    return nests, [] if quick == pieces else [ordered(loop, vectorise=False)]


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


def _tiled(loop: Loop) -> list[Loop]:
    """Sum long rows a stretch at a time, so that the totals stay in the cache and the rows are read in order."""
    kept = terms(loop.stores[0].offset)[0]
    is_reduction = loop.combine and any(axis not in loop.stores[0].offset.axes for axis in loop.axes)
    row = next((axis for axis in loop.axes if kept.get(axis) == 1 and axis.size > LONGEST_ROW), None)
    if not (is_reduction and row) or all(
        stride_along(e.args[0], row) != 1 for e in walk(*loop.formulas) if e.op == "load"
    ):
        return [loop]
    (count, rest), label = divmod(row.size, _STRETCH), row.data[0]
    outer, inner, last = ex.axis((label, "outer"), count), ex.axis((label, "inner"), _STRETCH), ex.axis(label, rest)
    stretches = _with_axis(loop, row, outer * _STRETCH + inner, outer, inner)
    return [stretches, _with_axis(loop, row, last + count * _STRETCH, last)] if rest else [stretches]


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
            if outer is not inner and all(use.get(outer, 0) == use.get(inner, 0) * inner.size for use in uses):
                both = ex.axis((outer.data[0], inner.data[0]), outer.size * inner.size)
                axes = tuple(both if axis is inner else axis for axis in loop.axes if axis is not outer)
                stores = tuple(store.substitute({outer: const(0), inner: both}) for store in loop.stores)
                return _merged(replace(loop, axes=axes, stores=stores))
    return loop
