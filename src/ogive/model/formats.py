"""What `model.json` holds, and how each earlier format becomes the present one. See docs/format.md.

A new field needs only a default under which earlier models behave as they did. Any other change needs a migration.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval

from ogive.core.arguments import Count
from ogive.plugin import Blueprint
from ogive.predict import Calibration, Dependence

FORMAT = 2
ARITHMETIC = 1  # see `Versions`


@dataclass(frozen=True)
class Versions:
    """Of the code that gives the saved numbers their meaning."""

    plugin: Count = 1
    head: Count = 1
    arithmetic: Count = 1  # the constants of `ogive.nn`, of the encoders and of the windows' scaling


@dataclass(frozen=True, kw_only=True)
class Description(Blueprint):
    format: int = FORMAT
    versions: Versions
    kind: Literal["table", "series"]
    spec: dict[str, Any]  # it follows from the encoding, and must agree with it
    data_keys: dict[str, Any]
    encoding: dict[str, Any]  # the codec of that kind
    levels: list[float]
    calibration: Calibration
    trained_for: tuple[int, int] = (0, 0)  # steps and epochs, which a plugin may read
    variants: Count | None = None  # that are left, if the others had no weight
    dependence: Dependence | None = None
    siblings: Sequence[dict[str, Any]] = ()  # the description of each further target
    between: Sequence[Sequence[Annotated[float, Interval(ge=-1, le=1)]]] = ((1.0,),)
    weights_sha256: str


def _from_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 left its versions and its levels unsaid."""
    tail = [1e-5, 1e-4, 0.001, 0.0025, 0.005, 0.01, 0.015]
    return saved | {"versions": {}, "levels": [*tail, *(i / 40 for i in range(1, 40)), *(1 - t for t in tail[::-1])]}


_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_1}


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    for number in range(saved["format"], FORMAT):
        saved = _MIGRATIONS[number](saved)
    return saved | {"format": FORMAT}
