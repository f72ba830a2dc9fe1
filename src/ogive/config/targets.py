"""A `data` section with several targets, as one section for each."""

from collections.abc import Sequence
from typing import Any

from ogive.config import Config
from ogive.core import OgiveError, listing, suggestion

EACH_ITS_OWN = ("outcome", "lower", "upper", "exposure", "censored")


def each_target(data: Config) -> list[Config]:
    """A table's targets never see each other. A series sees the others' past."""
    if not isinstance(data.get("target"), list):
        return [data]
    names = [str(name) for name in data["target"]]
    if not names or len(set(names)) < len(names):
        raise OgiveError(f"data.target must name each column to predict once, not [{listing(names)}].")
    if len(names) > 1 and data.get("layout") in ("wide", "rows"):
        raise OgiveError(f"data.layout={data['layout']} holds one target. Give one data.target, or none.")
    own = {key: shared_out(data[key], names, f"data.{key}") for key in EACH_ITS_OWN if key in data}
    own |= {"outcome": [kind or "auto" for kind in own["outcome"]]} if "outcome" in own else {}
    for key in ("future", "static"):
        if both := [name for name in names if name in as_list(data.get(key))]:
            raise OgiveError(f'column "{both[0]}" is in both data.target and data.{key}. Keep it in one.')
    sections = []
    for place, name in enumerate(names):
        section = data | {"target": name} | {key: values[place] for key, values in own.items()}
        if others := [other for other in names if other != name]:
            section["other_targets"] = others
            if data["kind"] == "table" or data.get("horizon") == 0:
                flags = [flag for flag in own.get("censored", ()) if flag and flag != section["censored"]]
                section["drop"] = [*as_list(data.get("drop")), *others, *flags]
            if "past" in data:
                section["past"] = [column for column in as_list(data["past"]) if column != name]
        sections.append(section)
    return sections


def shared_out(value: Any, names: Sequence[str], key: str) -> list[Any]:
    """A value for each target, from one for all, a list in their order, or a mapping by name."""
    if isinstance(value, dict):
        for name in map(str, value):
            if name not in names:
                raise OgiveError(f'{key} has a value for "{name}", which is not a target. {suggestion(name, names)}')
        return [{str(own): item for own, item in value.items()}.get(name) for name in names]
    if isinstance(value, list) and len(value) != len(names):
        raise OgiveError(
            f"{key} has {len(value)} values for {len(names)} targets. Give one for each, or null for none."
        )
    return value if isinstance(value, list) else [value] * len(names)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
