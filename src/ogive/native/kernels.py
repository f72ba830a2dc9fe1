"""Writes one loop nest as a C++ function. Each value is computed in the outermost loop that it can be."""

import math
import struct

import torch

from ogive.native.expressions import BOOL, C_TYPES, FLOAT, INT, Buffer, Expr, const, linear, stride_along, terms
from ogive.native.ordering import LANES, VECTOR_TYPES, blanked_run, is_vector
from ogive.native.statements import Loop, Store, Strided

_MOST_UNROLLED_LINES = 36
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def _literal(value: float, dtype: torch.dtype) -> str:
    if dtype is BOOL:
        return "true" if value else "false"
    if not dtype.is_floating_point:
        return str(value) if dtype is INT and abs(value) < 2**31 else f"{C_TYPES[dtype]}({value % 2**64}ull)"
    if dtype is FLOAT and abs(value) >= 2**128 - 2**103:
        value *= math.inf
    if math.isfinite(value):
        return f"{struct.unpack('f', struct.pack('f', value))[0]!r}f" if dtype is FLOAT else repr(value)
    text = '__builtin_nan("")' if math.isnan(value) else "__builtin_inf()" if value > 0 else "-__builtin_inf()"
    return f"{C_TYPES[dtype]}({text})"


def _identity(combine: str, dtype: torch.dtype) -> Expr:
    if combine == "add":
        return const(0, dtype)
    if dtype is BOOL:
        return const(combine == "minimum", BOOL)
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return const(low if combine == "maximum" else high, dtype)


def _operation(op: str, args: list[str]) -> str:
    if op in _INFIX:
        return f"{args[0]} {_INFIX[op]} {args[1]}"
    if op == "where":
        return f"{args[0]} ? {args[1]} : {args[2]}"
    return f"{args[0]} == 0" if op == "not" else f"math::{op}({', '.join(args)})"


class Kernel:
    """`text` is the function's parameters and body. It returns true if an index is out of range.

    If the loop has a shared axis, the first two parameters are the part of it to do.
    """

    def __init__(self, loop: Loop) -> None:
        self.loop, self.vector = loop, loop.vector
        self.depths = {axis: depth + 1 for depth, axis in enumerate(self.loop.axes)}
        self.before: list[list[str]] = [[] for _ in range(len(self.depths) + 1)]
        self.after: list[list[str]] = [[] for _ in self.before]
        self.names: dict[Expr, str] = {axis: f"i{depth}" for axis, depth in self.depths.items()}
        self.pointers: dict[tuple[Buffer, torch.dtype], tuple[str, int]] = {}
        self.vectors: dict[Expr, str] = {}
        self.positions: dict[Expr, str] = {}
        self.count = 0
        if self.loop.combine:
            self._accumulate(self.loop.stores[0], self.loop.combine)
        else:
            values = [self._operand(store.value, self.vector is not None) for store in self.loop.stores]
            self.after[-1] += map(self._store, self.loop.stores, values, [self.vector] * len(values))
        self.arguments = [Strided(b, dtype, (), (), offset) for (b, dtype), (_, offset) in self.pointers.items()]
        pointers = [f"{C_TYPES[dtype]}* {name}" for (_, dtype), (name, _) in self.pointers.items()]
        parameters = ", ".join(["int64_t first", "int64_t end"] * bool(loop.shared) + pointers)
        self.text = "\n".join(
            [f"({parameters}) {{", "  bool failed = false;", *self._lines(0), "  return failed;", "}"]
        )

    def _lines(self, depth: int) -> list[str]:
        inner = self._over(self.loop.axes[depth], self._lines(depth + 1)) if depth < len(self.depths) else []
        return [f"  {line}" for line in self.before[depth] + inner + self.after[depth]]

    def _over(self, axis: Expr, body: list[str]) -> list[str]:
        name, size = self.names[axis], axis.size
        first, end = ("first", "end") if axis is self.loop.shared else (0, size)
        if axis is not self.vector:
            return [f"for (int64_t {name} = {first}; {name} < {end}; ++{name}) {{", *body, "}"]
        is_short = end == size > LANES and len(body) * math.ceil(size / LANES) <= _MOST_UNROLLED_LINES
        header = f"{'UNROLLED ' * is_short}for (int64_t {name} = {first}; {name} < {end}; {name} += LANES) {{"
        return [header, f"  const int lanes = lanes_from<{size}>({name});", *body, "}"]

    def _define(self, kind: str, code: str, lines: list[str]) -> str:
        self.count += 1
        lines.append(f"{kind} v{self.count} = {code};")
        return f"v{self.count}"

    def _lines_for(self, e: Expr) -> list[str]:
        return self.before[max((self.depths[axis] for axis in e.axes), default=0)]

    def _sum(self, factors: dict[Expr, int], offset: int, lane: "_Lane | None") -> str:
        parts = [self._scalar(term, lane) + (f" * {_literal(f, INT)}" if f != 1 else "") for term, f in factors.items()]
        return " + ".join(parts + [_literal(offset, INT)] * (bool(offset) or not parts))

    def _address(self, buffer: Buffer, dtype: torch.dtype, offset: Expr, lane: "_Lane | None" = None) -> str:
        """Constant offsets go to the caller, so that layers of one shape share their functions."""
        factors, constant = terms(offset)
        name, start = self.pointers.setdefault((buffer, dtype), (f"p{len(self.pointers)}", constant))
        return f"{name} + ({self._sum(factors, constant - start, lane)})"

    def _scalar(self, e: Expr, lane: "_Lane | None" = None) -> str:
        """A node's value. Where it varies along the vector axis, that is in `lane`, or else in the first lane."""
        if e.op == "const":
            return _literal(e.data, e.dtype)
        lane = lane if self.vector in e.axes else None
        names, lines = (lane.names, lane.lines) if lane else (self.names, self._lines_for(e))
        if e in names:
            return names[e]
        if e.op == "load":
            code = f"*({self._address(e.data, e.dtype, e.args[0], lane)})"
        elif e.op == "sum":
            code = self._sum(*terms(e), lane)
        else:
            code = _scalar_code(e, [self._scalar(arg, lane) for arg in e.args])
        name = names[e] = self._define(C_TYPES[e.dtype], code, lines)
        if e.op in ("checked", "window"):
            lines.append(f"if (outside({name}, {e.data or 0}, {self._scalar(e.args[1])})) return true;")
        return name

    def _operand(self, e: Expr, vector: bool = True) -> str:
        if not vector:
            return self._scalar(e)
        if self.vector is None or self.vector not in e.axes:
            return f"{'longs' if e.dtype is INT else 'splat'}({self._scalar(e)})"
        if e not in self.vectors:
            lines, kind = self._lines_for(e), VECTOR_TYPES[e.dtype]
            if is_vector(e, self.vector):
                name = self.vectors[e] = self._define(kind, self._vector_code(e, self.vector), lines)
                if e.op == "checked":
                    lines.append(f"if (wrap({name}, lanes, {', '.join(map(self._scalar, e.args[1:]))})) return true;")
            else:
                lane = _Lane(self.vector, self.names[self.vector])
                value = "-" * (e.dtype is BOOL) + self._scalar(e, lane)
                name = self.vectors[e] = self._define(kind, "{}", lines)
                lane.lines.append(f"lane_of({name}, lane) = {value};" if e.dtype is INT else f"{name}[lane] = {value};")
                lines += ["for (int lane = 0; lane < lanes; ++lane) {", *(f"  {line}" for line in lane.lines), "}"]
        return self.vectors[e]

    def _vector_code(self, e: Expr, along: Expr) -> str:
        match e.op:
            case "load" if stride_along(e.args[0], along) == 1:
                return f"load({self._address(e.data, e.dtype, e.args[0])}, lanes)"
            case "load" if (stride := stride_along(e.args[0], along)) is not None:
                return f"load({self._address(e.data, e.dtype, e.args[0])}, lanes, {stride})"
            case "load" if parts := blanked_run(e, along):
                condition, *scalars = parts
                operands = [self._operand(condition), self._address(e.data, e.dtype, const(0))]
                operands += map(self._scalar, scalars)
                return f"load_where({', '.join(operands)}, lanes, failed)"
            case "load":
                varying = linear((term, f) for term, f in terms(e.args[0])[0].items() if along in term.axes)
                if varying not in self.positions:
                    code = f"{{{self._operand(varying)}, lanes}}"
                    self.positions[varying] = self._define("Positions", code, self._lines_for(varying))
                return f"gather({self._address(e.data, e.dtype, e.args[0] - varying)}, {self.positions[varying]})"
            case "uniform" | "negative":
                return f"math::{e.op}({', '.join(map(self._scalar, e.args))}, {stride_along(e.args[-1], along)})"
            case "axis" | "sum":
                uneven = {term: f for term, f in terms(e)[0].items() if along in term.axes and term is not along}
                even = e - linear(uneven.items())
                scaled = [f" + {self._operand(term)} * longs({_literal(f, INT)})" for term, f in uneven.items()]
                return f"ramp({self._scalar(even)}, {stride_along(even, along)})" + "".join(scaled)
            case "quotient":
                return f"{self._operand(e.args[0])} >> longs({e.data.bit_length() - 1})"
            case "checked":
                return self._operand(e.args[0])
            case "where":
                return f"choose({', '.join(map(self._operand, e.args))})"
        return _operation(e.op, [self._operand(arg) for arg in e.args])

    def _store(self, store: Store, value: str, along: Expr | None, shift: str = "") -> str:
        """Store one element, or a vector of those `along` an axis."""
        address = self._address(store.buffer, store.value.dtype, store.offset) + shift
        combine = None if self.loop.fresh else self.loop.combine
        if along is None:
            return f"*({address}) = {_operation(combine, [f'*({address})', value]) if combine else value};"
        stride = stride_along(store.offset, along)
        where = f"{address}, lanes" + (f", {stride}" if stride != 1 else "")
        return f"store({_operation(combine, [f'load({where})', value]) if combine else value}, {where});"

    def _accumulate(self, store: Store, combine: str) -> None:
        """Loops that do not move the offset add to a variable, which is stored after them."""
        axes, vector, dtype = self.loop.axes, self.vector, store.value.dtype
        depth = next((depth for depth, axis in enumerate(axes) if axis not in store.offset.axes), len(axes))
        value, start = (self._operand(e, vector is not None) for e in (store.value, _identity(combine, dtype)))
        kind = VECTOR_TYPES[dtype] if vector else C_TYPES[dtype]
        if depth == len(axes):
            self.after[depth].append(self._store(store, value, vector))
            return
        if vector is axes[-1] and vector in store.offset.axes:
            self.before[depth] += [f"{kind} totals[({vector.size} + LANES - 1) / LANES];"]
            total = f"totals[{self.names[vector]} / LANES]"
            self.before[depth] += self._over(vector, [f"  {total} = {start};"])
            self.after[depth] += self._over(vector, [f"  {self._store(store, total, vector)}"])
        elif vector is None or vector in store.offset.axes:
            total = self._define(kind, start, self.before[depth])
            self.after[depth].append(self._store(store, total, vector))
        else:
            total, value = self._define(kind, start, self.before[depth]), f"first_lanes(lanes, {value}, {start})"
            self._store_across_lanes(store, total, depth, _operation(combine, ["a", "b"]))
        self.after[-1].append(f"{total} = {_operation(combine, [total, value])};")

    def _store_across_lanes(self, store: Store, total: str, depth: int, combined: str) -> None:
        """Merging the lanes of one vector is slow, so the totals of several rows wait and are merged together."""
        merge = f"[](auto a, auto b) {{ return {combined}; }}"
        row = self.loop.axes[depth - 1]
        if not depth or row.size < LANES or stride_along(store.offset, row) != 1:
            self.after[depth].append(self._store(store, f"across_lanes({total}, {merge})", None))
            return
        self.before[0].append(f"{VECTOR_TYPES[store.value.dtype]} rows[LANES] = {{}};")
        self.after[depth] += [
            f"const int lanes = i{depth} % LANES + 1;",
            f"rows[lanes - 1] = {total};",
            f"if (lanes == LANES || i{depth} == {row.size - 1})",
            f"  {self._store(store, f'across_each(rows, {merge})', row, ' - (lanes - 1)')}",
        ]


class _Lane:
    """The body of a loop over the lanes of a vector, for what has no vector form."""

    def __init__(self, along: Expr, first: str) -> None:
        self.names = {along: f"({first} + lane)"}
        self.lines: list[str] = []


def _scalar_code(e: Expr, args: list[str]) -> str:
    match e.op:
        case "cast" | "window":
            return args[0]
        case "checked":
            return f"{args[0]} < 0 ? {args[0]} + {args[2]} : {args[0]}"
        case "negative":
            return f"{args[0]} < 0"
        case "quotient" if e.data.bit_count() == 1:
            return f"{args[0]} >> {e.data.bit_length() - 1}"
        case "quotient":
            return f"{args[0]} / {e.data}" + ("" if e.args[0].low >= 0 else f" - ({args[0]} % {e.data} < 0)")
        case "maximum" | "minimum":
            return f"math::{e.op}<{C_TYPES[e.dtype]}>({', '.join(args)})"
    return _operation(e.op, args)
