"""Keeps computed Python numbers out of the source, so that a centre or a scale that follows the data is data too."""

import math
from typing import Any

import torch

from ogive.native.expressions import FLOAT, Buffer
from ogive.native.trace import Op, Storage, Trace, View, name_of

_ARITHMETIC = ("add", "sub", "rsub", "mul", "div")


def _is_computed(value: Any) -> bool:
    """Numbers that a person would type stay in the source, where 0, 1 and their like simplify the formulas."""
    return type(value) is float and math.isfinite(value) and float(f"{value:.6g}") != value


def _places(op: Op) -> list[int]:
    """Which of the operator's arguments to move."""
    if not op.targets or any(view.dtype is not FLOAT for view in op.inputs + op.targets):
        return []
    name = name_of(op.func)
    operands = (0, 1) if name in _ARITHMETIC else (1,) if name == "full" else ()
    return [place for place in operands if _is_computed(op.args[place])]


def move_to_table(trace: Trace) -> None:
    """Have the operators read such numbers from one constant tensor."""
    found = [(op, place) for op in trace.ops for place in _places(op)]
    numbers = list(dict.fromkeys(op.args[place] for op, place in found))
    buffer = Buffer(len(numbers), FLOAT, "constant")
    table, trace.constants[buffer] = (
        Storage(len(numbers), FLOAT, buffer),
        torch.tensor(numbers, dtype=FLOAT, device="cpu"),
    )
    for op, place in found:
        offset = numbers.index(op.args[place])
        if name_of(op.func) == "full":
            spread = View(table, FLOAT, op.out.shape, (0,) * len(op.out.shape), offset)
            op.func, op.args, op.kwargs = torch.ops.aten.clone.default, [spread], {}
        else:
            op.args[place] = View(table, FLOAT, (), (), offset)
