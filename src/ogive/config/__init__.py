"""From a command line to checked, typed settings.

`request.py` reads the command line, `loading.py` has Hydra compose it into a `Config`, and `job.py` checks that and
turns it into the arguments of the layers below, which know nothing of Hydra.
"""

from collections.abc import Callable
from typing import Any

Config = dict[str, Any]

MISSING = "???"  # OmegaConf's mark for a value that has to be given
FROM_A_FRAME = MISSING  # data.path in the config of a run that was given a frame, so that repeating it asks for a file

# What the configs of earlier formats meant, which had none of these keys. A run that began then carries on so.
FORMAT_2_DEFAULTS: Config = {"floor": False, "boosted_trees": False, "kernel_ridge": False}
FORMAT_2_DEFAULTS |= {"data.ranks": False, "data.seed": None, "data.events": None, "data.adapt": False}
FORMAT_2_DEFAULTS |= {f"data.{key}": [] for key in ("text", "ensemble", "increasing", "decreasing")}
FORMAT_1_DEFAULTS: Config = FORMAT_2_DEFAULTS | {
    "calibrate": "overall",
    "adapt_head": False,
    "data.outcome": "real",
    "data.copies": False,
    "data.exposure": None,
    "data.censored": None,
    "data.group": None,
    "data.until": None,
    "data.frequency": None,
    "data.fill": None,
    "data.holidays": None,
    "data.wild": "keep",
    "data.calendar": "plain",
    "prior": False,
    "optim.race": False,
}


def flat(node: Any, prefix: str = "") -> dict[str, Any]:
    """Return the values of a nested config by their dotted keys."""
    if not isinstance(node, dict):
        return {prefix.removesuffix("."): node}
    values: dict[str, Any] = {}
    for name, child in node.items():
        values |= flat(child, f"{prefix}{name}.")
    return values


def map_texts(node: Any, change: Callable[[str], Any]) -> Any:
    """Return a copy of a nested config in which `change` has been applied to every text."""
    if isinstance(node, dict):
        return {key: map_texts(item, change) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [map_texts(item, change) for item in node]
    return change(node) if isinstance(node, str) else node


def without_keys(section: Config, *keys: str) -> Config:
    """Return a copy of a section that lacks `keys`."""
    return {key: value for key, value in section.items() if key not in keys}
