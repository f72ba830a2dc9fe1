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
    """What one pass of the loss, at the step `first`, did with the counts."""

    first: int
    steps_per_epoch: int
    given: Tensor | None = None  # this step's values of `numbers`
    numbers: list[Formula] = field(default_factory=list)
    conditions: list[tuple[Formula, Any]] = field(default_factory=list)

    def counts(self) -> tuple["Count", "Count"]:
        return Count(self, lambda step: step), Count(self, lambda step: step // self.steps_per_epoch)

    def holds(self, steps: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.all([steps >= 0, *(formula(steps * 1.0) == answer for formula, answer in self.conditions)], 0)

    def values(self, steps: np.ndarray) -> Tensor:
        """[S, numbers]"""
        return torch.from_numpy(np.stack([formula(steps * 1.0) for formula in self.numbers], 1).astype(np.float32))


class Count:
    """A number that follows from the step's."""

    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class

    def __init__(self, phase: Phase, formula: Formula) -> None:
        self.phase, self.formula = phase, formula

    def tensor(self) -> Tensor:
        phase = self.phase
        phase.numbers.append(self.formula)
        return (
            torch.tensor(float(self.formula(phase.first)))
            if phase.given is None
            else phase.given[len(phase.numbers) - 1]
        )

    def settled(self) -> Any:
        """The value at the phase's first step, and so the phase ends where it changes."""
        self.phase.conditions.append((self.formula, answer := self.formula(self.phase.first)))
        return answer

    def combined(self, operation: Callable[..., Any], *operands: Any) -> Any:
        if any(isinstance(operand, Tensor) for operand in operands):
            return self.__torch_function__(operation, (), operands)
        return Count(
            self.phase, lambda step: operation(*(x.formula(step) if isinstance(x, Count) else x for x in operands))
        )

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map_only(Count, Count.tensor, (args, kwargs or {}))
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


def _forwards(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *other: self.combined(operation, self, *other)


def _backwards(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.combined(operation, other, self)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Count, f"__r{_name}__", _backwards(getattr(operator, _name)))
for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "neg",
    "abs",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
):
    setattr(Count, f"__{_name}__", _forwards(getattr(operator, _name)))
