"""Keeps each storage's contents as a formula for as long as that pays, and emits the loops that put it in memory."""

import math
from collections.abc import Sequence
from typing import Any

from ogive.native.expressions import INT, Buffer, Expr, Shape, axes_of, cast, checked, const, load, substitute, walk
from ogive.native.statements import Loop, Statement, Store, Strided, as_strided, cost, dense_position, loop
from ogive.native.trace import Storage, Trace, View, dense_strides

_STORE_COST = 3  # of writing a value and reading it back
_LARGEST_FORMULA = 160


class Memory:
    """A storage is either `pending`, as a formula over a dense shape, or held in its buffer in `homes`."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.statements: list[Statement] = []
        self.pending: dict[Storage, tuple[Shape, Expr]] = {}
        self.homes: dict[Storage, Buffer] = {}
        self.copies: dict[tuple[Shape, Expr], Strided] = {}
        self.changed: set[Buffer] = set()
        self.pieces: list[tuple[Loop, Buffer, Strided]] = []
        self.row_counts: dict[str, Buffer] = {}
        self.fixed_rows: set[str] = set()  # shared tensors whose number of rows is in the source after all
        self.fallbacks: list[Any] = []

    def home(self, storage: Storage) -> Buffer:
        if storage not in self.homes:
            self.homes[storage] = storage.buffer or Buffer(storage.size, storage.dtype)
        return self.homes[storage]

    def place(self, view: View) -> Strided:
        return Strided(self.home(view.storage), view.dtype, view.shape, view.strides, view.offset)

    def read(self, view: View, index: Sequence[Expr] | None = None) -> Expr:
        """The formula of a tensor's element, at its own axes or at `index`."""
        storage = view.storage
        if not view.size:
            return const(0, view.dtype)
        if storage.buffer and storage.group == "shared":
            by_row = index and self.row_counts.get(storage.buffer.name) in index[0].buffers
            if not by_row:
                self.fixed_rows.add(storage.buffer.name)
        if view.dtype != storage.dtype:
            self.realise(storage)
        flat = self.place(view).position(index)
        if storage not in self.pending:
            return load(self.home(storage), flat, view.dtype)
        shape, value = self.pending[storage]
        counts = [const(0), *(flat // stride for stride in dense_strides(shape))]
        inner = [counts[dim + 1] - counts[dim] * size for dim, size in enumerate(shape)]
        return substitute(value, dict(zip(axes_of(shape), inner, strict=True)))

    def checked(self, view: View, dim: int, index: Expr, wraps: bool) -> Expr:
        """An index into a tensor, from its end if it `wraps`. Shared data's rows are counted when the step runs."""
        storage, size = view.storage, const(view.shape[dim])
        if storage.buffer and storage.group == "shared" and dim == 0 and storage.shape:
            row = math.prod(storage.shape[1:])
            if view.strides[0] == row and view.offset < row and view.shape[0] == storage.shape[0]:
                count = self.row_counts.setdefault(storage.buffer.name, Buffer(1, INT, "rows", storage.buffer.name))
                size = load(count, const(0))
        return checked(index, size, size if wraps else const(0))

    def write(self, view: View, value: Expr, wanted: float = 0) -> None:
        """Set a tensor to a formula, of which later operators will read `wanted` elements."""
        value = cast(value, view.dtype)
        if not view.is_whole:
            self.update(view, axes_of(view.shape), view.shape, value)
            return
        shape, axes = tuple(view.shape[dim] for dim in view.order), axes_of(view.shape)
        value = substitute(value, dict(zip([axes[dim] for dim in view.order], axes_of(shape), strict=True)))
        self.pending[view.storage] = shape, value
        if value.op == "const" or as_strided(value, shape):
            return
        parts, each = walk(value), cost(value, view.size)
        # Positions that follow from the axes are worth more as a formula, which shows that they are consecutive.
        positions = value.dtype is INT and each < 5 and all(e.size < view.size for e in parts if e.op == "load")
        if ((wanted / view.size - 1) * each > _STORE_COST and not positions) or len(parts) > _LARGEST_FORMULA:
            self.realise(view.storage)

    def update(self, view: View, index: Sequence[Expr], shape: Shape, value: Expr, combine: str | None = None) -> None:
        """Change a tensor in place at `index`, for each point of `shape`."""
        buffer, flat = self.home(view.storage), self.place(view).position(index)
        scattered = bool(flat.buffers)
        if buffer in flat.buffers:
            flat = self.copy(flat, shape).element()
        if _reads_elsewhere(value, buffer, None if scattered or view.storage in self.pending else flat):
            value = self.copy(value, shape).element()
        store = Store(self.writable(view.storage), flat, cast(value, view.dtype))
        self.statements.append(loop(shape, store, combine=combine, fresh=False))

    def writable(self, storage: Storage) -> Buffer:
        """Put a storage in its own buffer, and make sure that no pending formula still reads that."""
        buffer = self.home(storage)
        for other, (_, value) in list(self.pending.items()):
            if other is not storage and buffer in value.buffers:
                self.realise(other)
        self.copies.clear()
        self.changed.add(buffer)
        if storage in self.pending:
            self._write_back([storage])
        return buffer

    def _write_back(self, storages: list[Storage]) -> None:
        """One loop that moves pending storages of one shape into their buffers."""
        shape = self.pending[storages[0]][0]
        flat = dense_position(shape)
        stores = []
        for storage in storages:
            if any(_reads_elsewhere(self.pending[storage][1], self.home(other), flat) for other in storages):
                self.realise(storage)
            stores.append(Store(self.home(storage), flat, self.pending.pop(storage)[1]))
        self.statements.append(loop(shape, *stores))

    def allocate(self, shape: Shape, view: View | Expr) -> Strided:
        """New dense memory, of the type of `view`."""
        return Strided(Buffer(math.prod(shape), view.dtype), view.dtype, shape, dense_strides(shape))

    def copy(self, value: Expr, shape: Shape) -> Strided:
        """A formula's values in new dense memory."""
        if (shape, value) not in self.copies:
            copy = self.copies[shape, value] = self.allocate(shape, value)
            if copy.buffer.size:
                self.statements.append(loop(shape, Store(copy.buffer, copy.position(), value)))
        return self.copies[shape, value]

    def realise(self, storage: Storage) -> None:
        """Compute a pending storage now, so that its formula becomes a load."""
        if storage in self.pending:
            shape, value = self.pending[storage]
            self.pending[storage] = shape, self.copy(value, shape).element()

    def strided(self, view: View, dense: bool = False) -> Strided:
        """A tensor in memory, for code that takes a pointer."""
        found = as_strided(self.read(view), view.shape)
        if found is None and view.size >= view.storage.size:
            self.realise(view.storage)
            found = as_strided(self.read(view), view.shape)
        return found if found and (found.is_dense or not dense) else self.copy(self.read(view), view.shape)

    def laid_out(self, view: View) -> Strided:
        """A tensor in memory with the strides that it had when traced, which some of torch's kernels rely on."""
        if view.storage not in self.pending:
            self.read(view)
            return self.place(view)
        if view.size < view.storage.size and view.dtype == view.storage.dtype:
            return self.strided(view, dense=True)
        shape, value = self.pending[view.storage]
        found = as_strided(value, shape)
        if not (found and found.is_dense and view.dtype == view.storage.dtype):
            found = self.copy(value, shape)
        return Strided(found.buffer, view.dtype, view.shape, view.strides, found.offset + view.offset)

    def assemble(self, view: View, pieces: list[tuple[View, Expr]]) -> None:
        """Set a new tensor from the formulas of its parts."""
        whole = Buffer(view.storage.size, view.dtype)
        for part, value in pieces:
            target = Strided(whole, view.dtype, part.shape, part.strides, part.offset)
            statement = loop(part.shape, Store(whole, target.position(), cast(value, view.dtype)))
            self.statements.append(statement)
            source = as_strided(cast(value, view.dtype), part.shape)
            if source and source.is_dense and target.is_dense and source.buffer.size == part.size:
                self.pieces.append((statement, source.buffer, target))
        self.pending[view.storage] = (whole.size,), load(whole, axes_of([whole.size])[0])

    def finish(self) -> list[Statement]:
        """Store the member's new state, and drop the statements that it does not depend on."""
        groups: dict[Shape, list[Storage]] = {}
        for storage, (shape, _) in self.pending.items():
            if storage.group == "own":
                groups.setdefault(shape, []).append(storage)
        for shape in sorted(groups, key=math.prod, reverse=True):
            group = groups.pop(shape)
            buffers = {self.home(storage) for storage in group}
            for later in (storage for rest in groups.values() for storage in rest):
                if buffers & self.pending[later][1].buffers:
                    self.realise(later)
            self._write_back(group)
        return _needed(self._without_piece_copies())

    def _without_piece_copies(self) -> list[Statement]:
        """Have a part of a concatenation computed where it belongs, so that it need not be copied there."""
        dropped = set()
        for statement, source, target in self.pieces:
            is_movable = source.group == "arena" and not source.inside and source not in self.changed
            if is_movable and source.dtype == target.dtype:
                source.inside = target.buffer, target.offset
                dropped.add(id(statement))
        return [statement for statement in self.statements if id(statement) not in dropped]


def _reads_elsewhere(value: Expr, buffer: Buffer, offset: Expr | None) -> bool:
    """Whether writing `buffer` at `offset`, element by element, could change what `value` has yet to read."""
    loads = (e for e in walk(value) if e.op == "load" and e.data is buffer)
    return buffer in value.buffers and any(e.args[0] is not offset for e in loads)


def _needed(statements: list[Statement]) -> list[Statement]:
    needed: set[Buffer] = set()
    kept: list[Statement] = []
    for statement in reversed(statements):
        is_check = not statement.writes
        if is_check or any(buffer.group == "own" or buffer.root()[0] in needed for buffer in statement.writes):
            needed.update(buffer.root()[0] for buffer in statement.reads)
            kept.append(statement)
    return kept[::-1]
