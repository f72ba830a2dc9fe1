"""Builds the callbacks, loggers and other objects that a config names by `_target_`."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import hydra.utils
from filelock import FileLock
from hydra.errors import InstantiationException
from omegaconf.errors import OmegaConfBaseException

from ogive.config import Config, without_keys
from ogive.config.overrides import escaped
from ogive.core import OgiveError

_SQLITE = "sqlite:///"
_EXTRA_OF_LOGGER = {"TensorBoardLogger": "tensorboard", "MLFlowLogger": "mlflow", "WandbLogger": "wandb"}
# These take no other objects as arguments, so a `_target_` inside their section is a further logger.
_SIMPLE_LOGGERS = ("CSVLogger", "TensorBoardLogger")


def given(objects: Any, kind: type, key: str) -> tuple[Any, ...]:
    """Check the argument `key` of `ogive.fit`, which is None, one object of `kind` or a list, and return a tuple."""
    if objects is None:
        return ()
    items = tuple(objects) if isinstance(objects, list | tuple) else (objects,)
    for item in items:
        if not isinstance(item, kind):
            example = f'overrides=["{key}={item if isinstance(item, str) else "..."}"]'
            raise OgiveError(
                f"{key} takes Lightning's {kind.__name__} objects, not {item!r}. For the config's, use {example}."
            )
    return items


def instantiate(section: Config, label: str) -> Any:
    """Build every `_target_` in a section. `label` names the section in an error."""
    if "_target_" not in repr(section):
        return section
    try:
        return hydra.utils.instantiate(escaped(section), _convert_="all")
    except (InstantiationException, OmegaConfBaseException) as error:
        cause = error.__cause__ or error
        extra = _EXTRA_OF_LOGGER.get(label.rpartition(".")[2])
        if extra and isinstance(cause, ImportError):
            raise OgiveError(f'logger={extra} needs its extra: pip install "ogive[{extra}]".') from error
        raise OgiveError(f"cannot build {label}: {cause}") from error


def instantiate_each(section: Any, out: Path | None = None) -> list[Any]:
    """Build the loggers or callbacks of a section, which is one `_target_`, or a list or mapping of them."""
    if not section:
        return []
    if isinstance(section, list):
        return [built for entry in section for built in instantiate_each(entry, out)]
    if not isinstance(section, dict):
        raise OgiveError(f"a logger or callback needs a _target_ that names its class, not {section!r}.")
    if "_target_" not in section:
        return instantiate_each(list(section.values()), out)

    target = section["_target_"]
    nested = {key: value for key, value in section.items() if isinstance(value, dict) and "_target_" in value}
    if nested and target.endswith(_SIMPLE_LOGGERS):
        return instantiate_each([without_keys(section, *nested), *nested.values()], out)
    try:
        located = _with_place_for_records(section, hydra.utils.get_object(target), out)
    except (ImportError, ValueError, TypeError) as error:
        raise OgiveError(f"cannot import {target}. Is its module on PYTHONPATH?") from error
    return [] if located is None else [instantiate(located, target)]


def _with_place_for_records(section: Config, target: Callable[..., Any], out: Path | None) -> Config | None:
    """Tell a logger where to keep its records. The result is None if it needs a folder, and the run has none."""
    parameters = inspect.signature(target).parameters
    if section.get("tracking_uri", "") is None:  # filled in only now: a URI may hold a password, and configs are saved
        uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{Path('mlflow.db').absolute()}"
        section = section | {"tracking_uri": uri}
    if str(section.get("tracking_uri")).startswith(_SQLITE) and "experiment_name" in parameters:
        experiment = section.get("experiment_name", parameters["experiment_name"].default)
        _create_mlflow_experiment(section["tracking_uri"], experiment)

    if "save_dir" not in parameters or section.get("save_dir"):
        return section
    if out is not None:
        return section | {"save_dir": out}  # a Path, since Hydra would look for ${...} in a text
    if parameters["save_dir"].default is inspect.Parameter.empty:
        return None
    return without_keys(section, "save_dir")


def _create_mlflow_experiment(uri: str, experiment: str) -> None:
    """Create the experiment under a lock, since processes that all make the database at once leave it broken."""
    with suppress(Exception):  # building the logger meets the same fault, and reports it
        from mlflow import MlflowClient

        database = uri.removeprefix(_SQLITE).partition("?")[0]
        with FileLock(f"{database}.lock"):
            client = MlflowClient(uri)
            if client.get_experiment_by_name(experiment) is None:
                client.create_experiment(experiment)
