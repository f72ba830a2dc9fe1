"""`ogive.fit` and `ogive.backtest`."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import lightning
from annotated_types import Ge
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from ogive.config import Config, attachments, own_data
from ogive.config.job import FROM_A_FRAME, TOP_KEYS, Job
from ogive.config.loading import load_config
from ogive.config.overrides import value_of
from ogive.config.request import parse
from ogive.core import OgiveError
from ogive.core.arguments import converted, plain
from ogive.model import Model, Summary
from ogive.run import backtesting, command, folder
from ogive.run.launch import launch
from ogive.scoring import checked_metrics
from ogive.system import places, signals
from ogive.system.signals import Interrupted

_Folder = str | os.PathLike[str] | None
_DEFAULT_FOLDS = 5  # as on the command line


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
    folds: int | None = None,
    start: Any = None,
    every: int | str | None = None,
    refit: bool | int = False,
    compare: Any = None,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    out: _Folder = None,
    resume: _Folder = None,
    **keys: Any,
) -> backtesting.Backtest:
    """Score a model on data that it was not trained on: from past origins as you would in use, or by folds.

    Args:
        data: a frame, a file or an Ogive DataModule.
        model: a plugin's name. It is `dense` by default; with `folds` and no `horizon`, it is that of `fit`.
        folds: refit and score on so many folds, in time order if there is a time. It takes the place of the next
            four. A model that does not forecast can only be backtested so, and has 5 by default.
        start: the first origin. The model is trained on the series as they were then.
        every: the steps between origins, or a span such as "1d"; by default, the horizon.
        refit: True trains anew at each origin, and 7 at every seventh.
        compare: a column with your present point forecast. It is scored too, and is never an input.
        quantiles: those that the predictions have.
        out: a folder for the fits, the scores and the report. Without it, nothing is written.
        resume: the folder of an interrupted backtest, to carry on with the same arguments.
        keys: any other arguments of `fit`.

    Returns:
        A result with `metrics`, `predictions`, `by_step`, `by_series` and `report(path)`.

    Example:
        >>> ogive.backtest("houses.csv", target="price", folds=3).metrics["test/crps"]  # doctest: +SKIP
    """
    if model is None and not keys.get("init") and (folds is None or "horizon" in keys):
        model = "dense"
    job, summary = _job(data, model, **keys), Summary(quantiles)

    schedule = {"start": start, "every": every, "refit": refit or None, "compare": compare}
    schedule_keys = [key for key, value in schedule.items() if value is not None]
    if folds is not None and schedule_keys:
        raise OgiveError(f"folds= makes a schedule of its own, so leave out either it or {schedule_keys[0]}=.")
    splitter: backtesting.Splitter
    if folds is None and (schedule_keys or backtesting.is_forecast(job)):
        splitter = backtesting.OnSchedule(job, start, every, refit, compare)
    else:
        folds = converted(_DEFAULT_FOLDS if folds is None else folds, Annotated[int, Ge(2)], "folds")
        splitter = backtesting.ByFolds(job, folds)

    place = resume or out
    path = places.named(place) if place else None
    with _ending_on_sigterm(), ExitStack() as stack:
        if path:
            stack.enter_context(signals.advising(f"Carry on by repeating the call with resume={str(path)!r}."))
            stack.enter_context(_claimed(path, bool(resume), folds))
        return backtesting.backtest(splitter, summary, path, job.frame)


@contextmanager
def _claimed(path: Path, is_resumed: bool, folds: int | None) -> Iterator[None]:
    """Hold the folder of a backtest. It must be new, unless the backtest is resumed."""
    if folds:
        # A fold's config does not say how many folds there are, so the folder records that as the command does.
        request = parse([f"folds={folds}", *([f'resume="{path}"'] if is_resumed else [])])
        with command.claimed(path, command.recalled(request)):
            yield
        return
    with folder.held(path):
        if not is_resumed:
            folder.refuse_if_used(path)
            if folder.has_work(path / "fit1"):
                raise OgiveError(f"{path} holds an interrupted backtest. Give it as resume=, or choose another out=.")
        yield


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
