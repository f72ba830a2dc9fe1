"""Chooses a loop's vector axis and the order of its axes, by an estimate of the cycles that each choice takes."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ogive.native.expressions import BOOL, FLOAT, INT, Expr, checked, load, stride_along, terms, walk
from ogive.native.pointwise import VECTOR_FUNCTIONS
from ogive.native.statements import Loop, own_cost

LANES = 16  # for estimates and alignment; the C++ uses the machine's own number, which divides it
_WORTH_SHARING = 15_000  # cycles; handing out a loop takes about a thousand, and its data must move between cores
_ENOUGH_PARTS = 16
_STRIDED_LOAD = 1.0  # cycles for each lane
LONGEST_ROW = 1024  # of totals that are kept while rows are added to them
VECTOR_TYPES = {FLOAT: "Floats", BOOL: "Mask", INT: "Longs"}
_VECTOR_OPS = {*VECTOR_FUNCTIONS, "add", "sub", "mul", "div", "maximum", "minimum", "where", "and", "or", "xor", "not"}
_VECTOR_OPS |= {"lt", "le", "eq", "ne", "axis", "sum", "checked"}


def is_vector(e: Expr, along: Expr) -> bool:
    """Whether a node that varies along an axis can be computed from whole vectors, rather than lane by lane."""
    if e.dtype not in VECTOR_TYPES:
        return False
    match e.op:
        case "load":
            factors = [factor for term, factor in terms(e.args[0])[0].items() if along in term.axes]
            stride = stride_along(e.args[0], along)
            return stride == 1 or (e.dtype is FLOAT and (factors == [1] or stride is not None))
        case "uniform" | "negative":
            step = stride_along(e.args[-1], along)
            return step is not None and abs(step) < 2**24 and all(along not in a.axes for a in e.args[:-1])
        case "quotient":
            return e.data.bit_count() == 1
        case "abs" | "not" if e.args[0].dtype is INT:
            return False
    return e.op in _VECTOR_OPS and all(a.dtype in VECTOR_TYPES for a in e.args)


def blanked_run(e: Expr, along: Expr) -> tuple[Expr, ...] | None:
    """Of a load at `where(condition, consecutive run, blank)`: the condition, run, size, wrap and the blank's value."""
    index = e.args[0]
    if e.op != "load" or index.op != "checked" or index.args[0].op != "where":
        return None
    (condition, run, blank), bounds = index.args[0].args, index.args[1:]
    is_run = blank.op == "const" and stride_along(run, along) == 1
    return (condition, run, *bounds, load(e.data, checked(blank, *bounds), e.dtype)) if is_run else None


def ordered(loop: Loop, vectorise: bool = True) -> Loop:
    vectors = [axis for axis in loop.axes[::-1] if vectorise and _can_store_vectors(loop, axis)]
    choices = []
    for vector in [*vectors, None]:
        work = _work(loop, vector)
        choices += [(_cycles(loop, axes, vector, work), axes, vector) for axes in _orders(loop, vector)]
    cycles, axes, vector = min(choices, key=lambda choice: choice[0])
    loop = replace(loop, axes=axes, vector=vector, cycles=cycles)
    return replace(loop, shared=_shared_axis(loop)) if cycles >= _WORTH_SHARING else loop


def grain(loop: Loop, axis: Expr) -> int:
    """Parts of a shared axis begin at multiples of this, so that each writes whole vectors."""
    is_consecutive = any(stride_along(store.offset, axis) == 1 for store in loop.stores)
    return LANES if axis is loop.vector or is_consecutive else 1


def _shared_axis(loop: Loop) -> Expr | None:
    """The outermost axis with enough parts whose steps store to different places, and so share no sum."""
    stored_along = [terms(store.offset)[0] for store in loop.stores]
    if any(term.op != "axis" for factors in stored_along for term in factors):
        return None
    parts = {a: a.size // grain(loop, a) for a in loop.axes if all(a in factors for factors in stored_along)}
    best = max(parts, key=lambda axis: min(parts[axis], _ENOUGH_PARTS), default=None)
    return best if best and parts[best] > 1 else None


def _can_store_vectors(loop: Loop, along: Expr) -> bool:
    strides = [stride_along(store.offset, along) for store in loop.stores]
    types = (FLOAT, BOOL) if loop.combine else VECTOR_TYPES
    moves = None not in strides and (0 not in strides or loop.combine is not None)
    return moves and all(store.value.dtype in types for store in loop.stores)


def _orders(loop: Loop, vector: Expr | None) -> Iterator[tuple[Expr, ...]]:
    """Reduced axes go inside the others, so that totals stay in registers."""
    offset = loop.stores[0].offset
    axes = sorted(loop.axes, key=lambda axis: axis is vector)
    reduced = [axis for axis in axes if loop.combine and axis not in offset.axes]
    kept = [axis for axis in axes if axis not in reduced]
    if (
        vector
        and vector in kept
        and LANES < vector.size <= LONGEST_ROW
        and math.prod(axis.size for axis in reduced) >= 12
    ):
        yield (*kept[:-1], *reduced, vector)  # whole rows are read in order, into several totals at once
        return
    yield (*kept, *reduced)
    if not reduced and not offset.buffers:
        for inner in kept[:-1]:
            yield (*(axis for axis in kept if axis is not inner), inner)


def _scalar_cost(e: Expr) -> float:
    cost = own_cost(e)
    return cost if cost < 8 else cost / 2 if cost < 12 else cost * 2  # plain, a division, or a library call


def _work(loop: Loop, vector: Expr | None) -> dict[Expr, float]:
    """The cycles for each node, each time it is computed."""
    work: dict[Expr, float] = {}
    waiting = [store.value for store in loop.stores]
    while waiting:
        if (e := waiting.pop()) in work:
            continue
        if vector is None or vector not in e.axes:
            work[e] = _scalar_cost(e)
            waiting += e.args
        elif not is_vector(e, vector):
            work[e] = min(vector.size, LANES) * (0.7 + sum(_scalar_cost(n) for n in walk(e) if vector in n.axes))
        elif e.op == "load" and stride_along(e.args[0], vector) not in (1, None):
            work[e] = min(vector.size, LANES) * _STRIDED_LOAD
        elif e.op in ("load", "uniform", "negative") and stride_along(e.args[-1], vector) is not None:
            work[e] = own_cost(e)
        elif e.op == "load" and (parts := blanked_run(e, vector)):
            work[e] = 3
            waiting.append(parts[0])
        else:
            work[e] = {"load": 5, "checked": 10}.get(e.op, 2 if e.dtype is INT else own_cost(e))
            waiting += e.args
    return work


def _cycles(loop: Loop, axes: tuple[Expr, ...], vector: Expr | None, work: dict[Expr, float]) -> float:
    trips, count = {}, 1
    for axis in axes:
        trips[axis] = count = count * (math.ceil(axis.size / LANES) if axis is vector else axis.size)

    def times(e: Expr) -> int:
        return max((trips[axis] for axis in e.axes), default=1)

    def jumps(offset: Expr) -> bool:
        """Whether each trip of the innermost loop moves to a distant part of memory."""
        return abs(stride_along(offset, axes[-1]) or 0) > LANES

    total = count * (2 if loop.combine else 0.5)
    for e, cycles in work.items():
        total += times(e) * (cycles + (2 if e.op == "load" and e.axes and jumps(e.args[0]) else 0))
    for store in loop.stores:
        stride = stride_along(store.offset, vector) if vector else 1
        lanes = min(vector.size, LANES) if vector else 1
        total += times(store.offset) * (4 if stride == 0 else 1.5 if stride == 1 else 1.7 * lanes)
        total += times(store.offset) * (3 if store.offset.axes and jumps(store.offset) else 0)
    return total
