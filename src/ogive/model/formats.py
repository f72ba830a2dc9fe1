"""What `model.json` holds. See docs/format.md; its migrations are in `runtime/formats.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval

from ogive.core.arguments import Count
from ogive.plugin import Blueprint
from ogive.predict import Calibration, Dependence
from ogive.runtime import ARITHMETIC, FORMAT, migrated

__all__ = ["ARITHMETIC", "FORMAT", "Description", "Versions", "migrated"]


@dataclass(frozen=True)
class Versions:
    """Of the code that gives the saved numbers their meaning."""

    plugin: Count = 1
    head: Count = 1
    arithmetic: Count = 1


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
