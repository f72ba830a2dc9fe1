"""Checks named values against a signature before any work starts, and reports every fault at once."""

import inspect
import os
import types
import typing
from collections.abc import Callable, Hashable, Iterator, KeysView, Mapping, Sequence
from typing import Annotated, Any

from annotated_types import Ge, Gt, Interval

from ogive.core.errors import OgiveError, suggestion
from ogive.core.records import adapter, wanted

_UNIONS = (typing.Union, types.UnionType)
Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Interval(ge=0, lt=1)]


def checked(
    function: Callable[..., Any], values: Mapping[str, Any], prefix: str = "", skip: Sequence[str] = ()
) -> dict[str, Any]:
    """`values` converted to the types that `function` declares. Arguments in `skip` are the caller's to supply."""
    known, hints = parameters(function, skip), hints_of(function)
    result, faults = {}, []
    for name, value in values.items():
        if name not in known:
            faults.append(f"unknown key {prefix}{name}. {suggestion(prefix + name, [prefix + key for key in known])}")
            continue
        try:
            is_default = value is None and known[name].default is None
            result[name] = None if is_default else converted(value, hints.get(name, Any), prefix + name)
        except OgiveError as fault:
            faults.append(str(fault))
    required = [name for name, parameter in known.items() if parameter.default is parameter.empty]
    faults += [f"{prefix}{name} is required." for name in required if name not in values]
    if faults:
        raise OgiveError("\n".join(faults))
    return result


def converted(value: Any, hint: Any, name: str) -> Any:
    """A lone value may stand for a list of one. A type that no config could hold is the plugin's own affair."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple and ... not in parts:  # a pair, say, of which only the kind is checked
        hint = Sequence[parts[0] if len(parts) == 1 else Any]  # type: ignore[misc]
    elif not _is_of_data(hint) or (origin in _UNIONS and type(value) in parts):
        return value
    given, faults = plain(value), []
    as_list = [] if given is None else [given]
    for candidate in [tuple(given)] if isinstance(given, list) else [given, tuple(as_list), as_list]:
        try:  # a number may name a column, but neither text nor true is a number
            (result,) = adapter(hint).validate_python([candidate], strict=isinstance(given, str | bool))
            return result
        except ValueError as fault:
            faults.append(wanted(fault))
    raise OgiveError(f"{name} must be {faults[faults[0] == 'a list' and len(faults) > 1]}, not {value!r}.")


def _is_of_data(hint: Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (*_UNIONS, Sequence, list, tuple):
        return all(map(_is_of_data, parts))
    return hint in (bool, int, float, str, type(None), ...) or (
        origin in (Annotated, typing.Literal) and all(isinstance(part, Hashable) for part in parts)
    )


def parameters(function: Callable[..., Any], skip: Sequence[str] = ()) -> dict[str, inspect.Parameter]:
    """The arguments that can be given by name."""
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in skip and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def hints_of(function: Any) -> dict[str, Any]:
    annotated = function if hasattr(function, "__dataclass_fields__") or not inspect.isclass(function) else None
    try:
        return typing.get_type_hints(annotated or function.__init__, include_extras=True)
    except (NameError, TypeError):  # a plugin's annotations need not be resolvable
        return {}


def plain(value: Any) -> Any:
    """What a config can hold: NumPy numbers, paths and any kind of list become Python's own."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set):
        return sorted(map(plain, value), key=str)
    dimensions = getattr(value, "ndim", None)
    if dimensions == 1 or (isinstance(value, Sequence | KeysView | Iterator) and not isinstance(value, str | bytes)):
        return [plain(item) for item in value]
    return value.item() if dimensions == 0 else value


def is_data(value: Any) -> bool:
    """Whether YAML and JSON can hold it."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_data(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return value is None or type(value) in (bool, int, float, str)
