"""From a command line to checked, typed settings. Hydra is known here and in the commands, and nowhere below."""

from collections.abc import Callable
from typing import Any

Config = dict[str, Any]


def flat(node: Any, prefix: str = "") -> dict[str, Any]:
    """A nested config by dotted keys."""
    if not isinstance(node, dict):
        return {prefix.removesuffix("."): node}
    return {key: value for name, child in node.items() for key, value in flat(child, f"{prefix}{name}.").items()}


def mapped(node: Any, change: Callable[[str], Any]) -> Any:
    """A nested config with each of its texts changed."""
    if isinstance(node, dict):
        return {key: mapped(item, change) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [mapped(item, change) for item in node]
    return change(node) if isinstance(node, str) else node


# What a config meant before it had these keys. A run that began then carries on so.
UNSAID: Config = {"calibrate": "overall", "adapt_head": False, "data.outcome": "real", "data.copies": False}
UNSAID |= dict.fromkeys(
    ["data.exposure", "data.censored", "data.group", "data.until", "data.frequency", "data.fill", "data.holidays"]
) | {
    "data.wild": "keep",
    "data.calendar": "plain",
    "prior": False,
    "optim.race": False,
}
