"""From a command line to checked, typed settings. Hydra is known here and in the commands, and nowhere below."""

from typing import Any

Config = dict[str, Any]


def flat(node: Any, prefix: str = "") -> dict[str, Any]:
    """A nested config by dotted keys."""
    if not isinstance(node, dict):
        return {prefix.removesuffix("."): node}
    return {key: value for name, child in node.items() for key, value in flat(child, f"{prefix}{name}.").items()}
