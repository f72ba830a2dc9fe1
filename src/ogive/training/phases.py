"""Lets a fused step depend on numbers that change, such as `global_step` or a rate, although its Python runs only once.

The step gets stand-ins that remember the arithmetic done on them. Where one meets a tensor, it becomes data that the
host works out for every step. Where one is compared, as in `min(1, step / 500)`, the answer holds for some steps only.
Those steps are a phase, and each phase is traced on its own.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive.system.torch_private import pytree

Counts = Mapping[str, Any]
"""The numbers that change, by name. `"step"` is always there. Each is one number, or an array [S] for some steps."""

Formula = tuple[Any, ...]
"""An operation and its operands, which are numbers or formulas; or None and the name of a count."""


def _evaluated(formula: Formula, counts: Counts) -> Any:
    operation, *operands = formula
    if operation is None:
        return counts[operands[0]]
    return operation(*[_evaluated(x, counts) if isinstance(x, tuple) else x for x in operands])


def _as_floats(counts: Counts) -> Counts:
    """NumPy's integers overflow, and refuse a negative power."""
    return {name: x.astype(float) if isinstance(x, np.ndarray) else x for name, x in counts.items()}


@dataclass
class Phase:
    """Records what one pass of a step does with the counts, when they are those of `first`."""

    first: Counts
    dtype: torch.dtype = torch.float32  # of the numbers
    given: Tensor | None = None  # the values of `numbers` at the step being taken; without them, those at `first`
    numbers: dict[Formula, int] = field(default_factory=dict)  # the formulas that met a tensor, and their positions
    conditions: dict[Formula, Any] = field(default_factory=dict)  # those that Python read, and their answers

    def count(self, name: str) -> "TracedCount":
        return TracedCount(self, (None, name))

    def step_and_epoch(self, steps_per_epoch: int) -> tuple["TracedCount", "TracedCount"]:
        """Return stand-ins for `global_step` and `current_epoch`, where all epochs have one length."""
        step = self.count("step")
        return step, step.combined(operator.floordiv, step, steps_per_epoch)

    def reading(self, given: Tensor | None) -> "Phase":
        """Return the phase for a later pass, which takes its numbers from `given`. Without them, this one goes on."""
        return self if given is None else Phase(self.first, self.dtype, given)

    def holds(self, counts: Counts) -> np.ndarray:
        """Tell for each step whether it is in this phase, that is, whether every condition has the same answer."""
        holds = np.ones(len(counts["step"]), dtype=bool)
        if self.conditions:
            counts = _as_floats(counts)
            with np.errstate(all="ignore"):
                for formula, answer in self.conditions.items():
                    holds &= _evaluated(formula, counts) == answer
        return holds

    def values(self, counts: Counts) -> Tensor:
        """Return the values [S, numbers] of the formulas that met a tensor."""
        values, counts = np.empty((len(counts["step"]), len(self.numbers))), _as_floats(counts)
        for formula, position in self.numbers.items():
            values[:, position] = _evaluated(formula, counts)
        return torch.from_numpy(values).to(self.dtype)


class TracedCount:
    """Stands in for a number that follows from the counts by a formula."""

    def __init__(self, phase: Phase, formula: Formula) -> None:
        self.phase, self.formula = phase, formula

    def tensor(self) -> Tensor:
        """Return the value as a tensor, which becomes one of the step's inputs."""
        phase = self.phase
        position = phase.numbers.setdefault(self.formula, len(phase.numbers))
        if phase.given is None:
            return torch.tensor(float(_evaluated(self.formula, phase.first)), dtype=phase.dtype)
        return phase.given[position]

    def settled(self) -> Any:
        """Return the value at the phase's first step as a Python number. The phase then ends where it changes."""
        return self.phase.conditions.setdefault(self.formula, _evaluated(self.formula, self.phase.first))

    def combined(self, operation: Callable[..., Any], *operands: Any) -> Any:
        """Apply an operation. The result is a tensor if an operand is one, and otherwise another stand-in."""
        if any(isinstance(operand, Tensor) for operand in operands):
            return self.__torch_function__(operation, (), operands)
        return TracedCount(self.phase, (operation, *(x.formula if isinstance(x, TracedCount) else x for x in operands)))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map_only(TracedCount, TracedCount.tensor, (args, kwargs or {}))
        for keyword in ("alpha", "value"):  # torch would read such a factor back into Python
            if isinstance(kwargs.get(keyword), Tensor) and func.__name__.rstrip("_") in _SCALE_THEIR_SECOND:
                args = args[0], args[1] * kwargs.pop(keyword), *args[2:]
        return func(*args, **kwargs)

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any) -> Any:
        return self.combined(getattr(function, method), *operands)

    def __bool__(self) -> bool:
        return bool(self.combined(operator.ne, self, 0).settled())

    def __float__(self) -> float:
        return float(self.settled())

    def __index__(self) -> int:
        return int(self.combined(np.trunc, self).settled())

    def __hash__(self) -> int:
        return hash(self.settled())

    def __format__(self, form: str) -> str:
        return format(self.settled(), form)


def _method(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *other: self.combined(operation, self, *other)


def _reflected_method(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.combined(operation, other, self)


_SCALE_THEIR_SECOND = ("add", "sub", "addcmul", "addcdiv")  # by `alpha` or `value`
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")

for _name in (*_ARITHMETIC, *_COMPARISONS, "neg", "abs"):
    setattr(TracedCount, f"__{_name}__", _method(getattr(operator, _name)))
for _name in _ARITHMETIC:
    setattr(TracedCount, f"__r{_name}__", _reflected_method(getattr(operator, _name)))
