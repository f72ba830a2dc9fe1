"""Pickles of models name the function here, so it must stay where it is."""

from typing import Any

import ogive
from ogive.model import store


def unpickled(description: str, weights: bytes, metrics: dict[str, Any]) -> Any:
    return ogive.Model(store.unpack(description, weights, metrics))
