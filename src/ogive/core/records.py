"""Dataclasses to JSON and back, by pydantic. Their type hints and `__post_init__` say which values are valid."""

import functools
import json
from typing import Any, TypeVar

_Record = TypeVar("_Record")
_WORDING = {  # by the start of the type of pydantic's error
    "int_": "a whole number",
    "float_": "a number",
    "finite_": "a number",
    "string_": "text",
    "bool_": "true or false",
    "greater_than_equal": "{ge:g} or more",
    "greater_than": "above {gt:g}",
    "less_than_equal": "{le:g} or less",
    "less_than": "below {lt:g}",
    "literal_": "one of {expected}",
    "sequence_": "a list",
    "is_instance_of": "a list",
    "list_": "a list",
    "tuple_": "a list",
}


def _new_adapter(hint: Any) -> Any:
    import pydantic  # here, so that help is instant

    config = pydantic.ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, extra="forbid")
    return pydantic.TypeAdapter(list[hint], config=config)  # a dataclass takes a config only from around it


adapter: Any = functools.cache(_new_adapter)  # for a list of the type


def wanted(fault: Any) -> str:
    """Say what a value should have been, from pydantic's error but in the words of Ogive's messages."""
    alternatives = " or ".join(dict.fromkeys(map(_worded, fault.errors())))
    return alternatives.replace("' or '", ", ").replace("'", "")  # the choices of a Literal come quoted


def _worded(error: dict[str, Any]) -> str:
    for start, wording in _WORDING.items():
        if error["type"].startswith(start):
            return wording.format(**error.get("ctx", {}))
    return "valid"


def to_json(record: Any) -> dict[str, Any]:
    """Turn a dataclass into the dicts, lists and numbers of JSON."""
    (saved,) = adapter(type(record)).dump_python([record], mode="json", warnings=False)
    return saved


def from_json(kind: type[_Record], saved: Any, place: str) -> _Record:
    """Build a dataclass from what `to_json` gave. A field that is absent takes its default.

    Raises a `ValueError` that names the first faulty field, by its path from `place`.
    """
    try:
        return adapter(kind).validate_json(json.dumps([saved]), strict=True)[0]
    except ValueError as fault:
        error = fault.errors()[0]  # type: ignore[attr-defined]
        _, *fields = error["loc"]  # the first is its place in the adapter's list
        path = ".".join(map(str, [place, *fields]))
        raise ValueError(f"{path} is not valid ({error['msg'].removeprefix('Value error, ')})") from None
