"""Checks on a saved model's description, which may hold anything."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import polars as pl
import torch
from torch.overrides import TorchFunctionMode

from ogive.encoding.columns import Calendar, Category, Number
from ogive.encoding.series.codec import SeriesCodec
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.scaling import WindowScale
from ogive.encoding.table import TargetScale

_LONGEST_WINDOW = 10_000_000  # steps
_DAY = 86_400_000_000  # microseconds


def _is_zone(zone: str | None) -> bool:
    return zone is None or pl.Series([0], dtype=pl.Datetime("us")).dt.convert_time_zone(zone).dtype.time_zone == zone  # type: ignore[attr-defined]


_RULES: dict[type, Callable[[Any], bool]] = {
    Number: lambda x: x.scale > 0,
    TargetScale: lambda x: x.scale > 0,
    Category: lambda x: len(x._type().categories) == len(x.levels),
    Calendar: lambda x: (
        _is_zone(x.zone)
        and set(x.cycles) <= {"day", "half day", "year"}
        and (x.trend is None or (len(x.trend) == 2 and x.trend[1] > 0))
    ),
    Frequency: lambda x: _is_zone(x.zone) and x.stride > 0 and 0 <= x.time_of_day < _DAY and -1 <= x.day <= 31,
    WindowScale: lambda x: 0 < x.span <= _LONGEST_WINDOW and 0 < x.relative <= 1 and x.typical > 0,
    SeriesCodec: lambda x: (
        min(x.lookback - 1, x.gap, x.horizon, *(season - 1 for season in x.seasons)) >= 0
        and len(set(x.seasons)) == len(x.seasons) <= 1000
        and x.lookback + x.gap + x.horizon <= _LONGEST_WINDOW
    ),
}
_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def check(record: Any, place: str) -> None:
    """Raise a `ValueError` unless a dataclass, and every one inside it, holds usable values of the declared types."""
    for field in dataclasses.fields(record):
        if not _conforms(getattr(record, field.name), _hints(type(record))[field.name], f"{place}.{field.name}"):
            raise ValueError(f"{place}.{field.name} is of the wrong type or size")
    lower, upper = getattr(record, "lower", None), getattr(record, "upper", None)
    is_disordered = lower is not None and upper is not None and lower >= upper
    if is_disordered or not _RULES.get(type(record), lambda _: True)(record):
        raise ValueError(f"{place} holds an impossible value")


def _conforms(value: Any, hint: Any, place: str) -> bool:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, choice, place) for choice in inner)
    if origin is Literal:
        return value in inner
    if origin in (list, tuple, Sequence):
        if not isinstance(value, list | tuple):
            return False
        if inner[0] is str:  # there may be a million levels
            return set(map(type, value)) <= {str}
        return all(_conforms(item, inner[0], f"{place}[{at}]") for at, item in enumerate(value))
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(_conforms(item, inner[1], place) for item in value.values())
    if hint is float:
        return math.isfinite(value) if type(value) is float else _conforms(value, int, place)
    if hint is int:
        return type(value) is int and abs(value) < 2**63
    if dataclasses.is_dataclass(value) and type(value) is hint:
        check(value, place)
    return hint is Any or isinstance(value, hint)


class Allowance(TorchFunctionMode):
    """Inside this block, building a network far larger than its saved `weights` is an error.

    The sizes come from model.json, and could otherwise exhaust the memory before the weights are compared with them.
    """

    _SHAPED = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)

    def __init__(self, weights: Mapping[str, torch.Tensor], members: int) -> None:
        super().__init__()
        self._numbers = 16 * sum(tensor.numel() for tensor in weights.values()) + 50_000_000
        self._calls = 200 * len(weights) + 10_000 * members

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        asked = 0
        if func in self._SHAPED and args:
            asked = math.prod(args if isinstance(args[0], int) else args[0])
        elif func is torch.arange and len(args) == 1:
            asked = int(args[0])
        self._calls -= 1
        if self._calls < 0 or self._numbers < max(asked, 0):
            raise ValueError("its arguments ask for a far larger network than its weights hold")
        result = func(*args, **(kwargs or {}))
        is_given = any(result is given for given in (*args, *(kwargs or {}).values()))
        if isinstance(result, torch.Tensor) and result._base is None and not is_given:
            self._numbers -= result.numel()
        return result
