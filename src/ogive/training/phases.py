"""Lets a fused step depend on `global_step` and `current_epoch`, although its Python runs only once.

The plugin gets stand-ins that remember the arithmetic done on them. Where one meets a tensor, it becomes data that the
host works out for every step. Where one is compared, as in `min(1, step / 500)`, the answer holds for some steps only.
Those steps are a phase, and each phase is traced on its own.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive.system.torch_private import pytree

Formula = Callable[[Any], Any]  # of a step's number, or an array of them


@dataclass
class Phase:
    """Records what one pass of the loss, at the step `first`, does with the counts."""

    first: int
    steps_per_epoch: int
    given: Tensor | None = None  # the values of `numbers` at the step being taken; without them, those at `first`
    numbers: list[Formula] = field(default_factory=list)  # the formulas that met a tensor, in order
    conditions: list[tuple[Formula, Any]] = field(default_factory=list)  # those that Python read, with their answers

    def counts(self) -> tuple["TracedCount", "TracedCount"]:
        """Return stand-ins for `global_step` and `current_epoch`."""
        return TracedCount(self, lambda step: step), TracedCount(self, lambda step: step // self.steps_per_epoch)

    def holds(self, steps: np.ndarray) -> np.ndarray:
        """Tell for each step whether it is in this phase, that is, whether every condition has the same answer."""
        holds = np.ones(len(steps), dtype=bool)
        with np.errstate(all="ignore"):
            for formula, answer in self.conditions:
                holds &= formula(steps.astype(float)) == answer
        return holds

    def values(self, steps: np.ndarray) -> Tensor:
        """Return the values [S, numbers] of the formulas that met a tensor."""
        columns = [formula(steps.astype(float)) for formula in self.numbers]
        return torch.from_numpy(np.stack(columns, 1).astype(np.float32))


class TracedCount:
    """Stands in for a number that follows from the step's number by a formula."""

    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class

    def __init__(self, phase: Phase, formula: Formula) -> None:
        self.phase, self.formula = phase, formula

    def tensor(self) -> Tensor:
        """Return the value as a tensor, which becomes one of the step's inputs."""
        phase = self.phase
        position = len(phase.numbers)
        phase.numbers.append(self.formula)
        if phase.given is None:
            return torch.tensor(float(self.formula(phase.first)))
        return phase.given[position]

    def settled(self) -> Any:
        """Return the value at the phase's first step as a Python number. The phase then ends where it changes."""
        answer = self.formula(self.phase.first)
        self.phase.conditions.append((self.formula, answer))
        return answer

    def combined(self, operation: Callable[..., Any], *operands: Any) -> Any:
        """Apply an operation. The result is a tensor if an operand is one, and otherwise another stand-in."""
        if any(isinstance(operand, Tensor) for operand in operands):
            return self.__torch_function__(operation, (), operands)

        def formula(step: Any) -> Any:
            return operation(*(x.formula(step) if isinstance(x, TracedCount) else x for x in operands))

        return TracedCount(self.phase, formula)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map_only(TracedCount, TracedCount.tensor, (args, kwargs or {}))
        return func(*args, **kwargs)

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


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")

for _name in (*_ARITHMETIC, *_COMPARISONS, "neg", "abs"):
    setattr(TracedCount, f"__{_name}__", _method(getattr(operator, _name)))
for _name in _ARITHMETIC:
    setattr(TracedCount, f"__r{_name}__", _reflected_method(getattr(operator, _name)))
