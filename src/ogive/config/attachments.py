"""The callbacks and loggers of a run: those that its config names, and those that came as objects."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from ogive.config import Config
from ogive.core import OgiveError

_SQLITE = "sqlite:///"
_EXTRAS = {"TensorBoardLogger": "tensorboard", "MLFlowLogger": "mlflow", "WandbLogger": "wandb"}


def given(objects: Any, kind: type, key: str) -> tuple[Any, ...]:
    """An argument of `ogive.fit`: none, one or several."""
    found = tuple(objects) if isinstance(objects, list | tuple) else () if objects is None else (objects,)
    for item in found:
        if not isinstance(item, kind):
            name = f'overrides=["{key}={item if isinstance(item, str) else "..."}"]'
            raise OgiveError(
                f"{key} takes Lightning's {kind.__name__} objects, not {item!r}. For the config's, use {name}."
            )
    return found


def located(section: Config, target: Callable[..., Any], out: Path | None) -> Config | None:
    """With a place for a logger's records. None if it needs a folder, and the run has none."""
    takes = inspect.signature(target).parameters
    if section.get("tracking_uri", "") is None:  # only now, since a URI may hold a password and configs are saved
        uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{Path('mlflow.db').absolute()}"
        section = section | {"tracking_uri": uri}
    if str(section.get("tracking_uri")).startswith(_SQLITE) and "experiment_name" in takes:
        _prepare_mlflow(section["tracking_uri"], section.get("experiment_name", takes["experiment_name"].default))
    if "save_dir" not in takes or section.get("save_dir"):
        return section
    if out is not None:
        return section | {"save_dir": out}  # as text, Hydra would look for ${...} in it
    if takes["save_dir"].default is inspect.Parameter.empty:
        return None
    return {key: value for key, value in section.items() if key != "save_dir"}


def _prepare_mlflow(uri: str, experiment: str) -> None:
    """Ranks, or a sweep's jobs, that all make the database at once leave it broken. So they take turns."""
    with suppress(Exception):  # building the logger meets the same fault, and says so
        from mlflow import MlflowClient

        with FileLock(uri.removeprefix(_SQLITE).partition("?")[0] + ".lock"):
            if (client := MlflowClient(uri)).get_experiment_by_name(experiment) is None:
                client.create_experiment(experiment)


def refusal(label: str, cause: BaseException) -> OgiveError:
    if (extra := _EXTRAS.get(label.rpartition(".")[2])) and isinstance(cause, ImportError):
        return OgiveError(f'logger={extra} needs its extra: pip install "ogive[{extra}]".')
    return OgiveError(f"cannot build {label}: {cause}")
