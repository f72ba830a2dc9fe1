"""`ogive.fit` and `ogive.backtest`."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import lightning
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from ogive.config import Config, attachments, own_data
from ogive.config.job import FROM_A_FRAME, TOP_KEYS, Job
from ogive.config.loading import load_config
from ogive.config.overrides import value_of
from ogive.core import OgiveError
from ogive.core.arguments import plain
from ogive.model import Model
from ogive.run import backtesting, folder
from ogive.run.launch import launch
from ogive.scoring import checked_metrics
from ogive.system import places
from ogive.system.signals import Interrupted

_Folder = str | os.PathLike[str] | None


def fit(
    data: Any = None,
    model: str | None = None,
    *,
    overrides: Sequence[str] = (),
    out: _Folder = None,
    init: _Folder = None,
    resume: _Folder = None,
    calibrate: bool | None = None,
    callbacks: Callback | Sequence[Callback] | None = None,
    logger: Logger | Sequence[Logger] | None = None,
    metrics: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Model:
    """Train on a frame, a file or an Ogive DataModule, and return the model.

    `keys` are the `data.` config keys, and `overrides` any others, as on the command line. The model is
    `embed_mlp` unless named. Nothing is written unless `out` names a folder for the run. `init` is a saved
    model to start from, and `resume` an interrupted run to carry on. `calibrate=False` keeps the networks' own
    distribution. `callbacks` and `logger` take Lightning's objects, which join those of the config.
    `metrics` are torchmetrics metrics by name, to score the test rows with.
    """
    with _ending_on_sigterm():
        return launch(_job(data, model, overrides, out, init, resume, calibrate, callbacks, logger, metrics, **keys))


def backtest(
    data: Any = None,
    model: str | None = None,
    *,
    start: Any = None,
    every: int | str | None = None,
    refit: bool | int = False,
    compare: Any = None,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    out: _Folder = None,
    resume: _Folder = None,
    **keys: Any,
) -> backtesting.Backtest:
    """Train on the series as they were at `start`, and forecast from then on as you would in use.

    `every` is the steps between origins, or a span such as "1d"; by default, the horizon. `refit=True` trains anew at
    each origin, and `refit=7` at every seventh. `compare` names a column with your present point forecast, which is
    never an input. With `out`, the fits, scores and report are written there. `keys` are those of `fit`, and the model
    is `dense` unless named.
    """
    job, place = _job(data, model or (None if keys.get("init") else "dense"), **keys), resume or out
    with _ending_on_sigterm(), ExitStack() as stack:
        if path := places.named(place) if place else None:
            stack.enter_context(folder.held(path))
            if not resume:
                folder.refuse_if_used(path)
                if folder.has_work(path / "fit1"):
                    raise OgiveError(
                        f"{path} holds an interrupted backtest. Give it as resume=, or choose another out=."
                    )
        return backtesting.backtest(job, path, start, every, refit, compare, quantiles)


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    try:
        yield
    except Interrupted as interruption:
        if interruption.number == signal.SIGTERM:  # the checkpoint is written, and the program was asked to end
            raise SystemExit(128 + signal.SIGTERM) from interruption
        raise


def _job(
    data: Any,
    model: str | None,
    overrides: Sequence[str] = (),
    out: _Folder = None,
    init: _Folder = None,
    resume: _Folder = None,
    calibrate: bool | None = None,
    callbacks: Any = None,
    logger: Any = None,
    metrics: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Job:
    objects = attachments.given(callbacks, Callback, "callbacks"), attachments.given(logger, Logger, "logger")
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    if model is not None and not isinstance(model, str):
        raise OgiveError("model must be a plugin's name. Give a class one with @ogive.register(NAME).")
    for key in keys.keys() & TOP_KEYS:
        raise OgiveError(f'{key} is not a data. key. Pass it as overrides=["{key}={keys[key]}"].')
    module = data if isinstance(data, lightning.LightningDataModule) else None
    if module is not None:
        data, keys, overrides = own_data.unpacked(module, keys, overrides)
    overrides += [] if calibrate is None else [f"calibrate={calibrate}"]
    named = [] if model is None or value_of(overrides, "model") else [f"model={model}"]
    folders = {"out": out, "init": init, "resume": resume}
    if wrong := [key for key, path in folders.items() if not isinstance(path, str | os.PathLike | None)]:
        raise OgiveError(f"{wrong[0]} must be a folder's path. To start from a model in memory, save it first.")
    config = load_config([*named, *overrides, *(f'{key}="{os.fspath(path)}"' for key, path in folders.items() if path)])
    if (kind := getattr(module, "kind", None)) not in (None, config["data"]["kind"]):
        raise OgiveError(f"{type(module).__name__} holds {kind} data. Choose a {kind} model with model=.")
    data = keys.pop("path", None) if data is None else data
    _set_data_keys(config, {key: plain(value) for key, value in keys.items()})
    is_path = isinstance(data, str | os.PathLike)
    if "name" in config["data"] and data is not None and not is_path:
        raise OgiveError(f"data={config['data']['name']} brings its own rows. Leave out the frame or DataModule.")
    if data is not None:
        config["data"]["path"] = os.fspath(data) if is_path else FROM_A_FRAME
    return Job(config, None if is_path else data, checked_metrics({} if metrics is None else metrics), *objects)


def _set_data_keys(config: Config, keys: dict[str, Any]) -> None:
    section = config["data"]
    for key, value in keys.items():
        is_a_source = key in ("test_path", "labels")
        if config.get("resume") and not is_a_source and section.get(key) not in (value, [value]):
            raise OgiveError(f"resume carries a run on as it was planned, so data.{key} cannot change.")
        section[key] = value
    own_data.note_given(section, [f"data.{key}" for key in keys])
