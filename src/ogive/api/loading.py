"""`ogive.load`."""

import os
from typing import Any

from ogive.api.model import Model
from ogive.core import OgiveError
from ogive.model import Targets, store
from ogive.system import places

_Path = str | os.PathLike[str]


def load(folder: _Path, device: str = "cpu", *, run: _Path | None = None, data: Any = None) -> Model:
    """Open a saved model. Nothing in its files is run as code.

    Args:
        folder: a folder that `Model.save` wrote, a run's folder, or a `.ckpt` file that a run kept.
        device: where the model predicts, such as "cuda".
        run: for a checkpoint that lies outside its run's folder, that folder.
        data: for a checkpoint, the training frame, file or DataModule, on which it is calibrated. It is needed only if
            the run had no file, or the file has moved.

    Returns:
        The model, ready to predict.

    Example:
        >>> model.save("my_model")
        >>> ogive.load("my_model").predict("new_houses.csv").shape
        (200, 4)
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
