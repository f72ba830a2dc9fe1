"""`ogive.load`."""

import os
from typing import Any

from ogive.api.model import Model
from ogive.core import OgiveError
from ogive.model import Targets, store
from ogive.system import places

_Path = str | os.PathLike[str]


def load(folder: _Path, device: str = "cpu", *, run: _Path | None = None, data: Any = None) -> Model:
    """Open a saved model, the model of a run, or a run's `.ckpt` file. Nothing in them is run as code.

    A checkpoint is calibrated on its run's data. Give `run` if the file is not inside that run's folder, and `data`
    (a frame, file or DataModule) if the run had no file or the file has moved.
    """
    return Model(opened(folder, device, run, data))


def opened(folder: _Path, device: str = "cpu", run: _Path | None = None, data: Any = None) -> Targets:
    """What `load` makes its `Model` of."""
    path = places.named(folder)
    if places.is_exported(path):
        raise OgiveError(f'{path} is an exported model. Open it with ogive.runtime.load("{path}").')
    if places.is_checkpoint(path):
        from ogive.run.restoring import from_checkpoint  # a saved model opens without Hydra

        return store.moved(from_checkpoint(path, run, data), device)
    if run is not None or data is not None:
        raise OgiveError("run= and data= are for a .ckpt file. A saved model needs neither.")
    return store.load(path, device)
