"""What `model.json` holds. See docs/reference/format.md; its migrations are in `runtime/formats.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval, MinLen

from ogive.core.arguments import Count
from ogive.plugin import Blueprint
from ogive.predict import Calibration
from ogive.runtime import FORMAT, Dependence


@dataclass(frozen=True)
class Versions:
    """Of the code that gives the saved numbers their meaning."""

    plugin: Count = 1
    head: Count = 1
    arithmetic: Count = 1


@dataclass(frozen=True)
class SavedComponent:
    """One component of the ensemble. Its `settings` are for its own class to read."""

    kind: str
    weight: Annotated[float, Interval(ge=0, le=1)]
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Description(Blueprint):
    """The model of one target. That of the first target also holds those of the others."""

    format: int = FORMAT
    versions: Versions
    kind: Literal["table", "series"]
    spec: dict[str, Any]  # it follows from the encoding, and must agree with it
    data_keys: dict[str, Any]
    encoding: dict[str, Any]  # the codec of that kind
    levels: list[float]
    components: Annotated[Sequence[SavedComponent], MinLen(1)]
    calibration: Calibration
    dependence: Dependence | None = None
    siblings: Sequence[dict[str, Any]] = ()  # the description of each further target
    between: Sequence[Sequence[Annotated[float, Interval(ge=-1, le=1)]]] = ((1.0,),)
    weights_sha256: str
