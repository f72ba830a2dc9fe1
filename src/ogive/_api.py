"""`ogive.fit`."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ogive._config.job import FROM_A_FRAME, Job
from ogive._config.loading import load_config
from ogive._config.overrides import value_of
from ogive._errors import OgiveError
from ogive._model import Model
from ogive._run import run


def fit(
    data: Any = None,
    model: str | None = None,
    *,
    overrides: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> Model:
    """Train on a frame or a file, and return the model.

    `keys` are the `data.` config keys, and `overrides` any others, as on the command line. The model is
    `embed_mlp` unless named. Nothing is written unless `out` names a folder for the run.
    """
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    if model is not None and not isinstance(model, str):
        raise OgiveError("model must be a plugin's name. Give a class one with @ogive.register(NAME).")
    named = [] if model is None or value_of(overrides, "model") else [f"model={model}"]
    config = load_config([*named, *overrides])
    data = keys.pop("path", None) if data is None else data
    config["data"] |= {key: _plain(value) for key, value in keys.items()}
    is_path = isinstance(data, str | os.PathLike)
    if data is not None:
        config["data"]["path"] = os.fspath(data) if is_path else FROM_A_FRAME
    if out is not None:
        config["out"] = os.fspath(out)
    return run(Job(config, None if is_path else data))  # type: ignore[return-value]


def _plain(value: Any) -> Any:
    """What the config can hold: NumPy numbers, paths and any kind of list become Python's own."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_list = isinstance(value, tuple | set | range) or getattr(value, "ndim", None) == 1
    return [_plain(item) for item in value] if is_list or isinstance(value, list) else value
