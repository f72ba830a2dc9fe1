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

from ogive.api.model import Model
from ogive.config import FROM_A_FRAME, Config, attachments, own_data, own_module
from ogive.config.job import TOP_KEYS, Job
from ogive.config.loading import load_config
from ogive.config.overrides import value_of
from ogive.config.request import parse
from ogive.core import OgiveError
from ogive.core.arguments import converted, plain
from ogive.run import backtesting, command, folder
from ogive.run.launch import launch
from ogive.runtime import Columns
from ogive.scoring import checked_metrics
from ogive.system import places, signals
from ogive.system.signals import Interrupted

_Folder = str | os.PathLike[str] | None


class _Default:
    """Stands for a key that is left to the config. None cannot, since it overrules a DataModule's key."""

    def __repr__(self) -> str:
        return "default"


DEFAULT: Any = _Default()


def fit(
    data: Any = None,
    model: str | None = None,
    *,
    target: str | Sequence[str] | None = DEFAULT,
    time: str | Sequence[str] | None = DEFAULT,
    series: str | Sequence[str] | None = DEFAULT,
    horizon: int | None = DEFAULT,
    future: str | Sequence[str] | None = DEFAULT,
    static: str | Sequence[str] | None = DEFAULT,
    holidays: str | None = DEFAULT,
    events: Any = DEFAULT,
    drop: str | Sequence[str] | None = DEFAULT,
    categorical: str | Sequence[str] | None = DEFAULT,
    outcome: str = DEFAULT,
    weight: str | None = DEFAULT,
    test: float | None = DEFAULT,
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
    """Train a model on a table or on series, calibrate it, and score it on rows that it sets aside.

    Args:
        data: a pandas or Polars frame, a file's path or an Ogive DataModule.
        model: a plugin's name. `bernstein` gives a table's best distribution, and `dense` the best forecast. By
            default it is `dense` if there is a `horizon`, and otherwise `embed_mlp`, which gives a table's best mean.
        target: the column to predict, or a list of them.
        time: the column of dates or times. The test rows are then the latest.
        series: for a forecast, the column or columns that name a series.
        horizon: for a forecast, how many steps ahead it goes.
        future: for a forecast, columns that are known ahead, such as a price.
        static: for a forecast, columns that are fixed for each series.
        holidays: for a forecast, a country or region such as "DE" or "US-CA".
        events: for a forecast, a frame or file with the columns `event` and `date`.
        drop: columns that are not to be inputs.
        categorical: columns of numbers that are really codes.
        outcome: "real", "positive", "count", "binary" or "classes". By default it is inferred.
        weight: a column of row weights.
        test: the share of the rows to set aside for the scores: 0.2 by default, or 0.1 of series. 0 trains on all.
        overrides: config keys other than the `data.` ones, as on the command line, such as `["seed=1"]`.
        out: a folder for the run and its report. Without it, nothing is written.
        init: the folder of a saved model to start from.
        resume: the folder of an interrupted run to carry on.
        calibrate: False keeps the networks' own distribution.
        callbacks: Lightning's callbacks, which join those of the config.
        logger: Lightning's loggers, which join those of the config.
        metrics: torchmetrics metrics by name, to score the test rows with.
        keys: any other `data.` config keys, such as `lower`, `exposure` or `increasing`.

    Returns:
        The trained model. Its scores are in `metrics`.

    Example:
        >>> model = ogive.fit("houses.csv", "bernstein", target="price")
        >>> model.predict("new_houses.csv").columns
        ['mean', 'q0.05', 'q0.5', 'q0.95']
        >>> forecaster = ogive.fit("sales.csv", "dense", target="sold", time="day", series="shop", horizon=7)
        >>> forecaster.predict("sales.csv").columns
        ['shop', 'day', 'mean', 'q0.05', 'q0.5', 'q0.95']
    """
    named_keys = {
        "target": target,
        "time": time,
        "series": series,
        "horizon": horizon,
        "future": future,
        "static": static,
        "holidays": holidays,
        "events": events,
        "drop": drop,
        "categorical": categorical,
        "outcome": outcome,
        "weight": weight,
        "test": test,
    }
    keys |= {key: value for key, value in named_keys.items() if value is not DEFAULT}
    with _ending_on_sigterm():
        job = _job(data, model, overrides, out, init, resume, calibrate, callbacks, logger, metrics, **keys)
        return Model(launch(job))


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
        A result with `metrics`, `predictions`, `alerts`, `by_step`, `by_series` and `report(path)`.

    Example:
        >>> result = ogive.backtest("houses.csv", "linear", target="price", folds=3)
        >>> result.predictions.height
        2000
    """
    is_of_series = "horizon" in keys or getattr(type(data), "kind", None) == "series"
    if model is None and not keys.get("init") and (folds is None or is_of_series):
        model = "dense"
    job, columns = _job(data, model, **keys), Columns(quantiles)

    schedule = {"start": start, "every": every, "refit": refit or None, "compare": compare}
    schedule_keys = [key for key, value in schedule.items() if value is not None]
    if folds is not None and schedule_keys:
        raise OgiveError(f"folds= makes a schedule of its own, so leave out either it or {schedule_keys[0]}=.")
    splitter: backtesting.Splitter
    if folds is None and (schedule_keys or backtesting.is_forecast(job)):
        splitter = backtesting.OnSchedule(job, start, every, refit, compare)
    else:
        folds = converted(backtesting.DEFAULT_FOLDS if folds is None else folds, Annotated[int, Ge(2)], "folds")
        splitter = backtesting.ByFolds(job, folds)

    place = resume or out
    path = places.named(place) if place else None
    with _ending_on_sigterm(), ExitStack() as stack:
        if path:
            stack.enter_context(signals.advising(f"Carry on by repeating the call with resume={str(path)!r}."))
            stack.enter_context(_claimed(path, bool(resume), folds))
        return backtesting.backtest(splitter, columns, path, job.frame)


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
    """End the program if training was stopped by SIGTERM, which asked for that. The checkpoint is written by then."""
    try:
        yield
    except Interrupted as interruption:
        if interruption.number == signal.SIGTERM:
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
    """Turn the arguments of `fit` into a checked job."""
    given_callbacks = attachments.given(callbacks, Callback, "callbacks")
    given_loggers = attachments.given(logger, Logger, "logger")
    if model is not None and not isinstance(model, str):
        if isinstance(model, type | lightning.LightningModule):
            raise OgiveError('model must be a plugin\'s name: the text that its class has in @ogive.register("NAME").')
        raise OgiveError(
            'model must be a plugin\'s name, such as "bernstein". Put the outcomes in the frame and name their column '
            "with target=, or use ogive.OgiveRegressor().fit(X, y)."
        )
    for key in keys.keys() & TOP_KEYS:
        hint = f' To fix the split alone, use overrides=["data.seed={keys[key]}"].' if key == "seed" else ""
        raise OgiveError(f'{key} is a top-level key. Pass it as overrides=["{key}={keys[key]}"].{hint}')

    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    module = data if isinstance(data, lightning.LightningDataModule) else None
    if module is not None:
        data, keys, overrides = own_data.unpacked(module, keys, overrides)
    if calibrate is not None:
        overrides = [*overrides, f"calibrate={calibrate}"]
    is_chosen = model or init or resume or any(value_of(overrides, group) for group in ("data", "experiment"))
    if not is_chosen and keys.get("horizon") is not None and getattr(module, "kind", "series") == "series":
        model = "dense"
    if model is not None and not value_of(overrides, "model"):
        overrides = [f"model={model}", *overrides]
    config = load_config([*overrides, *_folder_overrides(out=out, init=init, resume=resume)])
    own_module.refuse(config["model"]["name"])

    module_kind = getattr(module, "kind", None)
    if module_kind not in (None, config["data"]["kind"]):
        raise OgiveError(f"{type(module).__name__} holds {module_kind} data. Choose a {module_kind} model with model=.")
    for key in (keys.keys() & config["model"].keys()) - config["data"].keys() - {"name"}:
        raise OgiveError(f'{key} is a key of the model. Pass it as overrides=["model.{key}={keys[key]}"].')
    if data is None:
        data = keys.pop("path", None)
    _set_data_keys(config, {key: plain(value) for key, value in keys.items()})
    frame = _set_source(config, data)
    return Job(config, frame, checked_metrics({} if metrics is None else metrics), given_callbacks, given_loggers)


def _folder_overrides(**folders: _Folder) -> list[str]:
    for key, path in folders.items():
        if not isinstance(path, str | os.PathLike | None):
            raise OgiveError(f"{key} must be a folder's path. To start from a model in memory, save it first.")
    return [f'{key}="{os.fspath(path)}"' for key, path in folders.items() if path]


def _set_source(config: Config, data: Any) -> Any:
    """Note in the config where the rows come from. Returns the frame, if that is what `data` is."""
    if data is None:
        return None
    if isinstance(data, str | os.PathLike):
        config["data"]["path"] = os.fspath(data)
        return None
    if "name" in config["data"]:
        raise OgiveError(f"data={config['data']['name']} brings its own rows. Leave out the frame or DataModule.")
    config["data"]["path"] = FROM_A_FRAME
    return data


def _set_data_keys(config: Config, keys: dict[str, Any]) -> None:
    section = config["data"]
    for key, value in keys.items():
        is_a_source = key in ("test_path", "labels", "events")
        if config.get("resume") and not is_a_source and section.get(key) not in (value, [value]):
            raise OgiveError(f"resume carries a run on as it was planned, so data.{key} cannot change.")
        section[key] = value
    own_data.note_given(section, [f"data.{key}" for key in keys])
