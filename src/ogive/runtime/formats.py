"""The versions of `model.json`, and how each earlier format becomes the present one. See docs/format.md.

A new field needs only a default under which earlier models behave as they did. Any other change needs a migration.
"""

from collections.abc import Callable
from typing import Any

FORMAT = 2
ARITHMETIC = 1  # of the constants of `ogive.nn`, of the encoders and of the windows' scaling


def _from_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 left its versions and its levels unsaid."""
    tail = [1e-5, 1e-4, 0.001, 0.0025, 0.005, 0.01, 0.015]
    return saved | {"versions": {}, "levels": [*tail, *(i / 40 for i in range(1, 40)), *(1 - t for t in tail[::-1])]}


_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_1}


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    for number in range(saved["format"], FORMAT):
        saved = _MIGRATIONS[number](saved)
    return saved | {"format": FORMAT}
