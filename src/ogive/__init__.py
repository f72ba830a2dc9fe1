"""Ogive trains neural networks that predict the whole distribution of a number.

The public API is what `__all__` lists here and in `heads`, `metrics` and `nn`, and `OgiveRegressor`.
All else is private. Names are imported on first use, so that the command line can answer without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ogive import heads, metrics, nn
    from ogive.api.conformance import check
    from ogive.api.estimators import OgiveRegressor as OgiveRegressor  # not in __all__: scikit-learn may be missing
    from ogive.api.fitting import fit
    from ogive.core.contracts import Batch, Rows, Spec, Windows
    from ogive.core.errors import OgiveError, OgiveWarning
    from ogive.data.series import SeriesDataModule
    from ogive.data.table import TableDataModule
    from ogive.heads import Head
    from ogive.model.model import Model, load
    from ogive.plugin.module import SeriesModule, TableModule
    from ogive.plugin.registry import register
    from ogive.predict.distribution import Distribution

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Distribution",
    "Head",
    "Model",
    "OgiveError",
    "OgiveWarning",
    "Rows",
    "SeriesDataModule",
    "SeriesModule",
    "Spec",
    "TableDataModule",
    "TableModule",
    "Windows",
    "check",
    "fit",
    "heads",
    "load",
    "metrics",
    "nn",
    "register",
]

_HOMES = {
    "api.fitting": ["fit"],
    "api.conformance": ["check"],
    "core.contracts": ["Batch", "Rows", "Spec", "Windows"],
    "core.errors": ["OgiveError", "OgiveWarning"],
    "model.model": ["Model", "load"],
    "plugin.registry": ["register"],
    "api.estimators": ["OgiveRegressor"],
    "data.series": ["SeriesDataModule"],
    "data.table": ["TableDataModule"],
    "heads": ["Head"],
    "predict.distribution": ["Distribution"],
    "plugin.module": ["SeriesModule", "TableModule"],
}


def __getattr__(name: str) -> Any:
    if name in ("heads", "metrics", "nn"):
        return importlib.import_module(f"ogive.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"ogive.{home}"), name)
    raise AttributeError(f"module 'ogive' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
