"""Gives each logger one whole run: the config first, then the scores and how it ended. Training adds the curves."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from ogive.config import FROM_A_FRAME, Config, without_keys
from ogive.config.job import Job
from ogive.core import OgiveError
from ogive.core.arguments import is_data
from ogive.plugin import Blueprint
from ogive.system import console, ranks
from ogive.system.replacing import replaced
from ogive.training import Settings

_LONGEST_CAUSE = 200  # characters; a tracking server's refusal may quote the whole config
_SENT_BY_METHOD = {
    "log_hyperparams": "the config",
    "log_metrics": "some metrics",
    "after_save_checkpoint": "a checkpoint",
    "save": "its records",
    "finalize": "the end of the run",
}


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
        # Lightning reads its rank from SLURM_PROCID, though a task with no strategy is a run of its own.
        self.enter_context(replaced(vars(rank_zero_only), rank=0))
        for logger in self._loggers:
            is_users_object = any(logger is given for given in users_objects)
            self.enter_context(_logger_run(logger, is_users_object))
            logger.log_hyperparams(config)

    def score(self, metrics: dict[str, Any]) -> None:
        """Send each logger the final scores."""
        scores = {
            key: value for key, value in metrics.items() if isinstance(value, int | float) and math.isfinite(value)
        }
        scores.pop("train/loss", None)  # already logged, as the end of its curve
        for logger in self._loggers:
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
    forgiving = partial(_warning_on_failure, logger, set())
    methods = {name: forgiving(what)(getattr(logger, name)) for name, what in _SENT_BY_METHOD.items()}
    with replaced(vars(logger), **methods):  # Lightning, callbacks and the supervisor all call these
        try:
            yield
            status = "success"
        finally:
            logger.save()
            logger.finalize(status)
            if ends_wandb_run:
                forgiving("the end of the run")(experiment.finish)(exit_code=int(status == "failed"))


@contextmanager
def _warning_on_failure(logger: Logger, reported: set[type], what: str) -> Iterator[None]:
    """Turn a logger's error into one warning of its kind, since a record that is lost must not cost the model."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0][:_LONGEST_CAUSE]
        if type(error) not in reported:
            console.warn(f"{type(logger).__name__} did not take {what}, and the run goes on: {cause}")
        reported.add(type(error))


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
