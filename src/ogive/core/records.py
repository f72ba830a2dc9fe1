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
    """What pydantic's error says that a value should have been, in the words of our messages."""
    wordings = (
        next((words for start, words in _WORDING.items() if error["type"].startswith(start)), "valid").format(
            **error.get("ctx", {})
        )
        for error in fault.errors()
    )
    return " or ".join(dict.fromkeys(wordings)).replace("' or '", ", ").replace("'", "")


def to_json(record: Any) -> dict[str, Any]:
    return adapter(type(record)).dump_python([record], mode="json", warnings=False)[0]


def from_json(kind: type[_Record], saved: Any, place: str) -> _Record:
    """A field that is absent takes its default. Raises a `ValueError` that names the first faulty one."""
    try:
        return adapter(kind).validate_json(json.dumps([saved]), strict=True)[0]
    except ValueError as fault:
        error = fault.errors()[0]  # type: ignore[attr-defined]
        path = ".".join(map(str, [place, *error["loc"][1:]]))
        raise ValueError(f"{path} is not valid ({error['msg'].removeprefix('Value error, ')})") from None
