"""Checks named values against a signature before any work starts, and reports every fault at once."""

import inspect
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from ogive.core.errors import OgiveError, suggestion


@dataclass(frozen=True)
class Rule:
    """A condition on a value, attached to its type with `Annotated`."""

    wording: str
    holds: Callable[[Any], bool]


Count = Annotated[int, Rule("1 or more", lambda value: value >= 1)]
Whole = Annotated[int, Rule("0 or more", lambda value: value >= 0)]
Positive = Annotated[float, Rule("above 0", lambda value: value > 0)]
NonNegative = Annotated[float, Rule("0 or more", lambda value: value >= 0)]
Share = Annotated[float, Rule("at least 0 and below 1", lambda value: 0 <= value < 1)]


class _Mismatch(Exception):
    """Holds what the value should have been."""


def checked(
    function: Callable[..., Any], values: Mapping[str, Any], prefix: str = "", skip: Sequence[str] = ()
) -> dict[str, Any]:
    """`values` converted to the types that `function` declares. Arguments in `skip` are the caller's to supply."""
    known = parameters(function, skip)
    hints = _hints(function)
    result, faults = {}, []
    for name, value in values.items():
        if name not in known:
            faults.append(f"unknown key {prefix}{name}. {suggestion(prefix + name, [prefix + key for key in known])}")
            continue
        try:
            is_default = value is None and known[name].default is None
            result[name] = None if is_default else _convert(value, hints.get(name, Any))
        except _Mismatch as wanted:
            faults.append(f"{prefix}{name} must be {wanted}, not {value!r}.")
    required = [name for name, parameter in known.items() if parameter.default is parameter.empty]
    faults += [f"{prefix}{name} is required." for name in required if name not in values]
    if faults:
        raise OgiveError("\n".join(faults))
    return result


def parameters(function: Callable[..., Any], skip: Sequence[str] = ()) -> dict[str, inspect.Parameter]:
    """The arguments that can be given by name."""
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in skip and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _hints(function: Any) -> dict[str, Any]:
    annotated = function if hasattr(function, "__dataclass_fields__") or not inspect.isclass(function) else None
    try:
        return typing.get_type_hints(annotated or function.__init__, include_extras=True)
    except (NameError, TypeError):  # a plugin's annotations need not be resolvable
        return {}


def _convert(value: Any, hint: Any) -> Any:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        value = _convert(value, inner[0])
        for rule in inner[1:]:
            if isinstance(rule, Rule) and not rule.holds(value):
                raise _Mismatch(rule.wording)
        return value
    if origin in (typing.Union, types.UnionType):
        return _convert_to_any(value, inner)
    if origin is Literal:
        if value not in inner:
            raise _Mismatch("one of " + ", ".join(map(str, inner)))
        return value
    if origin in (list, tuple, Sequence):
        is_many = hasattr(value, "__iter__") and not isinstance(value, str | Mapping)
        items = list(value) if is_many else [] if value is None else [value]
        item_hint = inner[0] if len(inner) == 1 or inner[-1:] == (...,) else Any
        converted = [_convert(item, item_hint) for item in items]
        return converted if origin is list else tuple(converted)
    return _convert_scalar(value, hint)


def _convert_to_any(value: Any, hints: tuple[Any, ...]) -> Any:
    if type(value) in hints:
        return value
    wanted = []
    for hint in hints:
        try:
            if hint is not type(None):
                return _convert(value, hint)
        except _Mismatch as mismatch:
            wanted.append(str(mismatch))
    raise _Mismatch(" or ".join(wanted))


def _convert_scalar(value: Any, hint: Any) -> Any:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if hint is bool and not isinstance(value, bool):
        raise _Mismatch("true or false")
    if hint is int:
        if not (is_number and value == int(value)):
            raise _Mismatch("a whole number")
        return int(value)
    if hint is float:
        if not is_number:
            raise _Mismatch("a number")
        return float(value)
    if hint is str:
        if not (is_number or isinstance(value, str | os.PathLike)):  # a column may be called 2024
            raise _Mismatch("text")
        return str(value)
    return value


def is_data(value: Any) -> bool:
    """Whether YAML and JSON can hold it."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_data(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return value is None or type(value) in (bool, int, float, str)
