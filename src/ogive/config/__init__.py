"""From a command line to checked, typed settings. Hydra is known here and in the commands, and nowhere below."""

from typing import Any

Config = dict[str, Any]


def flat(node: Any, prefix: str = "") -> dict[str, Any]:
    """A nested config by dotted keys."""
    if not isinstance(node, dict):
        return {prefix.removesuffix("."): node}
    return {key: value for name, child in node.items() for key, value in flat(child, f"{prefix}{name}.").items()}


# What a config meant before it had these keys. A run that began then carries on so.
UNSAID: Config = {"calibrate": "overall", "adapt_head": False, "data.outcome": "real", "data.copies": False}
UNSAID |= dict.fromkeys(["data.exposure", "data.censored", "data.group"])
