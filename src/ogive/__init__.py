"""Ogive trains neural networks that predict the whole distribution of a number.

The public API is what `__all__` lists here and in `heads`, `metrics`, `nn` and `runtime`, and the two estimators.
All else is private. Names are imported on first use, so that `--help` and `ogive.runtime` need no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ogive import heads, metrics, nn, runtime
    from ogive.api.calibrating import calibrate
    from ogive.api.conformance import check
    from ogive.api.estimators import OgiveClassifier as OgiveClassifier
    from ogive.api.estimators import OgiveRegressor as OgiveRegressor  # not in __all__: scikit-learn may be missing
    from ogive.api.fitting import backtest, fit
    from ogive.api.loading import load
    from ogive.api.model import Model
    from ogive.core import Batch, OgiveError, OgiveWarning, Rows, Spec, Windows
    from ogive.data import SeriesDataModule, TableDataModule
    from ogive.heads import Head
    from ogive.plugin import SeriesModule, TableModule, register
    from ogive.predict import Distribution
    from ogive.training import Trainer

__version__ = "0.2.0"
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
    "Trainer",
    "Windows",
    "backtest",
    "calibrate",
    "check",
    "fit",
    "heads",
    "load",
    "metrics",
    "nn",
    "register",
    "runtime",
]

_SUBPACKAGES = ("heads", "metrics", "nn", "runtime")
_NAMES_BY_MODULE = {
    "api.calibrating": ("calibrate",),
    "api.conformance": ("check",),
    "api.estimators": ("OgiveClassifier", "OgiveRegressor"),
    "api.fitting": ("backtest", "fit"),
    "api.loading": ("load",),
    "api.model": ("Model",),
    "core": ("Batch", "OgiveError", "OgiveWarning", "Rows", "Spec", "Windows"),
    "data": ("SeriesDataModule", "TableDataModule"),
    "heads": ("Head",),
    "plugin": ("SeriesModule", "TableModule", "register"),
    "predict": ("Distribution",),
    "training": ("Trainer",),
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"ogive.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"ogive.{module}"), name)
    raise AttributeError(f"module 'ogive' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
