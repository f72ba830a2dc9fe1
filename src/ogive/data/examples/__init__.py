"""The bundled and generated data sets, used when there is no `data.path`."""

from typing import Any

from ogive.core import OgiveError, suggestion
from ogive.data.examples import series, tables


def load(name: str) -> tuple[Any, dict[str, Any]]:
    """Give an example's data, and the `data.` keys that go with it."""
    makers = [tables.flights, tables.embed_linear, tables.bernstein_small, tables.line_fit]
    by_name = {make.__name__: make for make in [*makers, series.weather, series.lstm_small]}
    if name not in by_name:
        raise OgiveError(f'data.example="{name}" is unknown. {suggestion(str(name), by_name)}')
    return by_name[name]()
