"""Gives each logger one whole run: the config first, then the scores and how it ended. Training adds the curves."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from ogive.config import Config
from ogive.config.job import FROM_A_FRAME, Job
from ogive.core import OgiveError
from ogive.core.arguments import is_data
from ogive.plugin import Blueprint
from ogive.system import console, ranks
from ogive.training import Settings


class Tracking(ExitStack):
    """Leaving it ends the loggers' runs, as failed if an exception passes."""

    def __init__(self) -> None:
        super().__init__()
        self._loggers: list[Logger] = []

    def begin(self, job: Job, blueprint: Blueprint, settings: Settings) -> None:
        self._loggers = list(settings.trainer["logger"] or []) if ranks.is_first() else []
        for logger in self._loggers:
            self.enter_context(_opened(logger, is_ours=all(logger is not theirs for theirs in job.loggers)))
            with _tolerated(logger, "the config"):
                logger.log_hyperparams(_used(job, blueprint, settings))

    def score(self, metrics: dict[str, Any]) -> None:
        numbers = {key: x for key, x in metrics.items() if isinstance(x, int | float) and math.isfinite(x)}
        numbers.pop("train/loss", None)  # the end of its curve
        for logger in self._loggers:
            with _tolerated(logger, "the scores"):
                logger.log_metrics(numbers, step=metrics["train/steps"])


@contextmanager
def _opened(logger: Logger, is_ours: bool) -> Iterator[None]:
    """W&B's logger joins any open run, and never ends one. So end it, unless it is the user's to go on with."""
    ends = is_ours and isinstance(logger, WandbLogger) and getattr(sys.modules.get("wandb"), "run", None) is None
    try:
        experiment: Any = getattr(logger, "experiment", None)
    except OSError:
        raise
    except Exception as error:
        raise OgiveError(f"{type(logger).__name__} could not start: {error}") from error
    status = "failed"
    try:
        yield
        status = "success"
    finally:
        with _tolerated(logger, "the end of the run"):
            logger.save()
            logger.finalize(status)
            if ends:
                experiment.finish(exit_code=int(status == "failed"))


@contextmanager
def _tolerated(logger: Logger, what: str) -> Iterator[None]:
    """A record that is refused must not cost the model."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        console.warn(f"{type(logger).__name__} did not take {what}: {cause}")


def _used(job: Job, blueprint: Blueprint, settings: Settings) -> Config:
    """The config with the defaults that followed the data. Without the logger's own keys, which may hold a secret."""
    config = {key: value for key, value in job.config.items() if key not in ("logger", "search")}
    return config | {
        "data": {key: value if is_data(value) else FROM_A_FRAME for key, value in config["data"].items()},
        "model": {"name": blueprint.plugin, **blueprint.arguments, "members": blueprint.members},
        "head": {"name": blueprint.head, **blueprint.head_arguments},
        "optim": {key: getattr(settings.recipe, key, None) if x is None else x for key, x in config["optim"].items()},
    }
