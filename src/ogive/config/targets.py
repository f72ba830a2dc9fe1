"""Turns a `data` section with several targets into one section for each."""

from collections.abc import Sequence
from typing import Any

from ogive.config import Config
from ogive.core import OgiveError, listing, suggestion

_PER_TARGET_KEYS = ("outcome", "lower", "upper", "exposure", "censored")


def each_target(data: Config) -> list[Config]:
    """Return a section for each target. A table's targets never see each other, and a series sees the others' past."""
    if not isinstance(data.get("target"), list):
        return [data]
    names = [str(name) for name in data["target"]]
    if not names or len(set(names)) < len(names):
        raise OgiveError(f"data.target must name each column to predict once, not [{listing(names)}].")
    if len(names) > 1 and data.get("layout") in ("wide", "rows"):
        raise OgiveError(f"data.layout={data['layout']} holds one target. Give one data.target, or none.")

    values_by_key = {key: shared_out(data[key], names, f"data.{key}") for key in _PER_TARGET_KEYS if key in data}
    if "outcome" in values_by_key:
        values_by_key["outcome"] = [outcome or "auto" for outcome in values_by_key["outcome"]]
    for key in ("future", "static"):
        if inputs := [name for name in names if name in as_list(data.get(key))]:
            raise OgiveError(f'column "{inputs[0]}" is in both data.target and data.{key}. Keep it in one.')

    sections = []
    for index, name in enumerate(names):
        section = data | {"target": name} | {key: values[index] for key, values in values_by_key.items()}
        if len(names) > 1:
            section |= _keys_about_other_targets(section, names, values_by_key.get("censored", []))
        sections.append(section)
    return sections


def _keys_about_other_targets(section: Config, names: list[str], censoring_columns: list[str | None]) -> Config:
    """Return the keys that keep from one target's model whatever would give another target away."""
    others = [name for name in names if name != section["target"]]
    keys: Config = {"other_targets": others}
    is_forecast = section["kind"] != "table" and section.get("horizon") != 0
    if not is_forecast:
        others_censoring = [column for column in censoring_columns if column and column != section["censored"]]
        keys["drop"] = [*as_list(section.get("drop")), *others, *others_censoring]
    if "past" in section:
        keys["past"] = [column for column in as_list(section["past"]) if column != section["target"]]
    return keys


def shared_out(value: Any, names: Sequence[str], key: str) -> list[Any]:
    """Return a value for each target, from one for all, a list in their order, or a mapping by name."""
    if isinstance(value, dict):
        by_name = {str(name): item for name, item in value.items()}
        for name in by_name:
            if name not in names:
                raise OgiveError(f'{key} has a value for "{name}", which is not a target. {suggestion(name, names)}')
        return [by_name.get(name) for name in names]
    if not isinstance(value, list):
        return [value] * len(names)
    if len(value) != len(names):
        raise OgiveError(
            f"{key} has {len(value)} values for {len(names)} targets. Give one for each, or null for none."
        )
    return value


def as_list(value: Any) -> list[Any]:
    """Return a key's value as a list: null is an empty one, and a lone value a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
