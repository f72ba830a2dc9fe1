"""Gives each logger one whole run: the config first, then the scores and how it ended. Training adds the curves."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from ogive.config import FROM_A_FRAME, Config, without_keys
from ogive.config.job import Job
from ogive.core import OgiveError
from ogive.core.arguments import is_data
from ogive.plugin import Blueprint
from ogive.system import console, ranks
from ogive.training import Settings

_LONGEST_CAUSE = 200  # characters; a tracking server's refusal may quote the whole config


class Tracking(ExitStack):
    """The loggers of one run. Leaving the block ends their runs, as failed if an exception passes."""

    def __init__(self) -> None:
        super().__init__()
        self._loggers: list[Logger] = []

    def begin(self, job: Job, blueprint: Blueprint, settings: Settings) -> None:
        """Start the loggers of an Ogive model's run."""
        self.start(settings.trainer["logger"] or [], _config_as_used(job, blueprint, settings), job.loggers)

    def start(self, loggers: Sequence[Logger], config: Config, users_objects: Sequence[Logger] = ()) -> None:
        """Start each logger's run, and send it the config. Only the first rank logs."""
        if not ranks.is_first():
            return
        self._loggers = list(loggers)
        for logger in self._loggers:
            is_users_object = any(logger is given for given in users_objects)
            self.enter_context(_logger_run(logger, is_users_object))
            with _warning_on_failure(logger, "the config"):
                logger.log_hyperparams(config)

    def score(self, metrics: dict[str, Any]) -> None:
        """Send each logger the final scores."""
        scores = {
            key: value for key, value in metrics.items() if isinstance(value, int | float) and math.isfinite(value)
        }
        scores.pop("train/loss", None)  # already logged, as the end of its curve
        for logger in self._loggers:
            with _warning_on_failure(logger, "the scores"):
                logger.log_metrics(scores, step=metrics["train/steps"])


@contextmanager
def _logger_run(logger: Logger, is_users_object: bool) -> Iterator[None]:
    """Start a logger's run, and end it after the block.

    W&B's logger joins any open run, and never ends one. So it is ended here, unless it is the user's to go on with.
    """
    has_open_wandb_run = getattr(sys.modules.get("wandb"), "run", None) is not None
    ends_wandb_run = isinstance(logger, WandbLogger) and not is_users_object and not has_open_wandb_run
    try:
        experiment: Any = getattr(logger, "experiment", None)  # asking for it starts the run
    except OSError:
        raise  # `folder.claimed` explains a full disk
    except Exception as error:
        raise OgiveError(f"{type(logger).__name__} could not start: {error}") from error
    status = "failed"
    try:
        yield
        status = "success"
    finally:
        with _warning_on_failure(logger, "the end of the run"):
            logger.save()
            logger.finalize(status)
            if ends_wandb_run:
                experiment.finish(exit_code=int(status == "failed"))


@contextmanager
def _warning_on_failure(logger: Logger, what: str) -> Iterator[None]:
    """Turn a logger's error into a warning, since a record that is refused must not cost the model."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0][:_LONGEST_CAUSE]
        console.warn(f"{type(logger).__name__} did not take {what}: {cause}")


def _config_as_used(job: Job, blueprint: Blueprint, settings: Settings) -> Config:
    """Return the config with the defaults that followed the data. The logger's keys may hold a secret, so they go."""
    optim = dict(job.config["optim"])
    for key, value in optim.items():
        if value is None:
            optim[key] = getattr(settings.recipe, key, None)
    return without_keys(job.config, "logger", "search") | {
        "data": {key: value if is_data(value) else FROM_A_FRAME for key, value in job.config["data"].items()},
        "model": {"name": blueprint.plugin, **blueprint.arguments, "members": blueprint.members},
        "head": {"name": blueprint.head, **blueprint.head_arguments},
        "optim": optim,
    }
