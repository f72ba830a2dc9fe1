"""The versions of `model.json`, and how each earlier format becomes the present one. See docs/reference/format.md.

A new field needs only a default under which earlier models behave as they did. Any other change needs a migration.
"""

from collections.abc import Callable
from typing import Any

from ogive.core import OgiveError
from ogive.encoding import Codec, SeriesCodec, TableCodec

FORMAT = 3
ARITHMETIC = 1  # of the constants of `ogive.nn`, of the encoders and of the windows' scaling
CODECS: dict[str, type[Codec]] = {TableCodec.kind: TableCodec, SeriesCodec.kind: SeriesCodec}

Saved = dict[str, Any]


def _from_1(saved: Saved) -> Saved:
    """Format 1 left its versions and its levels unsaid."""
    tail = [1e-5, 1e-4, 0.001, 0.0025, 0.005, 0.01, 0.015]
    levels = [*tail, *(step / 40 for step in range(1, 40)), *(1 - level for level in tail[::-1])]
    return saved | {"versions": {}, "levels": levels}


def _from_2(saved: Saved) -> Saved:
    """Format 2 had no list of components. It kept their weights in the calibration, and the link's correction too."""
    saved, calibration = dict(saved), dict(saved["calibration"])
    members = {
        "shares": calibration.pop("shares", [1.0]),
        "variants": saved.pop("variants", None),
        "trained_for": saved.pop("trained_for", [0, 0]),
    }
    prior_share = calibration.pop("prior_share", 0.0)
    components = [{"kind": "members", "weight": 1 - prior_share, "settings": members}]
    if prior_share:
        components.append({"kind": "prior", "weight": prior_share, "settings": {}})
    link = {"slope": calibration.pop("slope", 1.0), "intercepts": calibration.pop("intercepts", [])}
    return saved | {"components": components, "calibration": calibration | {"link": link}}


_MIGRATIONS: dict[int, Callable[[Saved], Saved]] = {1: _from_1, 2: _from_2}


def migrated(saved: Saved, name: str) -> Saved:
    """The description of the model called `name`, in the present format."""
    number = saved["format"]
    if type(number) is not int or not 0 < number < 10**6:
        raise ValueError("format is not a version number")
    if number > FORMAT:
        raise OgiveError(f"{name} has format {number}, and this Ogive reads format {FORMAT}. Upgrade Ogive.")
    for earlier in range(number, FORMAT):
        saved = _MIGRATIONS[earlier](saved)
    return saved | {"format": FORMAT}
