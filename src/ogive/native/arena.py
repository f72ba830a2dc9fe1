"""Places a step's temporary buffers in one block of memory, which is kept small so that it stays in the cache."""

from ogive.native.expressions import Buffer
from ogive.native.statements import Statement


def lay_out(statements: list[Statement]) -> tuple[dict[Buffer, int], int]:
    """Each outermost buffer's offset in bytes, the lowest that is free while it is in use; and the bytes in all."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end, last moment of use
    total = 0
    for buffer, (first, last) in _spans(statements).items():
        taken = sorted(block for block in taken if block[2] >= first)
        start, size = 0, (buffer.size * buffer.dtype.itemsize // 64 + 1) * 64
        for other_start, other_end, _ in taken:
            if start + size <= other_start:
                break
            start = other_end
        offsets[buffer], total = start, max(total, start + size)
        taken.append((start, start + size, last))
    return offsets, total


def _spans(statements: list[Statement]) -> dict[Buffer, list[int]]:
    """The first and last statement to use each outermost buffer."""
    spans: dict[Buffer, list[int]] = {}
    for moment, statement in enumerate(statements):
        for buffer in statement.writes + statement.reads:
            if (root := buffer.root()[0]).group == "arena":
                spans.setdefault(root, [moment, moment])[1] = moment
    return spans
