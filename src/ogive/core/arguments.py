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
    """Convert `values` to the types that `function` declares. Arguments in `skip` are the caller's to supply."""
    accepted, hints = parameters(function, skip), hints_of(function)
    result: dict[str, Any] = {}
    faults = []
    for name, value in values.items():
        if name not in accepted:
            advice = suggestion(prefix + name, [prefix + key for key in accepted])
            faults.append(f"unknown key {prefix}{name}. {advice}")
            continue
        try:
            is_default = value is None and accepted[name].default is None
            result[name] = None if is_default else converted(value, hints.get(name, Any), prefix + name)
        except OgiveError as fault:
            faults.append(str(fault))
    required = [name for name, parameter in accepted.items() if parameter.default is parameter.empty]
    faults += [f"{prefix}{name} is required." for name in required if name not in values]
    if faults:
        raise OgiveError("\n".join(faults))
    return result


def converted(value: Any, hint: Any, name: str) -> Any:
    """Convert one value to the type `hint`, or raise an error that says what `name` must be.

    A lone value may stand for a list of one. A type that no config could hold is the plugin's affair, and is let be.
    """
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple and ... not in parts:  # a pair, say, of which only the kind is checked
        hint = Sequence[parts[0] if len(parts) == 1 else Any]  # type: ignore[misc]
    elif not _is_of_data(hint) or (origin in _UNIONS and type(value) in parts):
        return value
    given, expectations = plain(value), []
    is_strict = isinstance(given, str | bool)  # a number may name a column, but neither text nor true is a number
    for reading in _readings(given):
        try:
            (result,) = adapter(hint).validate_python([reading], strict=is_strict)
            return result
        except ValueError as fault:
            expectations.append(wanted(fault))
    as_given, *as_lists = expectations
    # Since a lone value would do for a list, it is more help to say what the list's items must be.
    expected = as_lists[0] if as_given == "a list" and as_lists else as_given
    raise OgiveError(f"{name} must be {expected}, not {value!r}.")


def _readings(given: Any) -> list[Any]:
    """List the forms in which to try a value: as it is, and then as the only item of a tuple or a list."""
    if isinstance(given, list):
        return [tuple(given)]
    items = [] if given is None else [given]
    return [given, tuple(items), items]


def _is_of_data(hint: Any) -> bool:
    """Whether a config could hold a value of that type."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (*_UNIONS, Sequence, list, tuple):
        return all(map(_is_of_data, parts))
    if origin in (Annotated, typing.Literal):
        return all(isinstance(part, Hashable) for part in parts)
    return hint in (bool, int, float, str, type(None), ...)


def parameters(function: Callable[..., Any], skip: Sequence[str] = ()) -> dict[str, inspect.Parameter]:
    """Find the arguments that can be given by name."""
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in skip and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def hints_of(function: Any) -> dict[str, Any]:
    """Give the types of the arguments of a function, of a class's constructor, or of a dataclass's fields."""
    is_plain_class = inspect.isclass(function) and not hasattr(function, "__dataclass_fields__")
    try:
        return typing.get_type_hints(function.__init__ if is_plain_class else function, include_extras=True)
    except (NameError, TypeError):  # a plugin's annotations need not be resolvable
        return {}


def plain(value: Any) -> Any:
    """Turn NumPy numbers, paths and any kind of list into the Python values that a config can hold."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set):
        return sorted(map(plain, value), key=str)
    dimensions = getattr(value, "ndim", None)
    is_listlike = isinstance(value, Sequence | KeysView | Iterator) and not isinstance(value, str | bytes)
    if is_listlike or dimensions == 1:
        return [plain(item) for item in value]
    return value.item() if dimensions == 0 else value


def is_data(value: Any) -> bool:
    """Whether YAML and JSON can hold it."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_data(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return value is None or type(value) in (bool, int, float, str)
