"""One run of a plain LightningModule, top to bottom: build, fit, test, and write down what it logged."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import yaml
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.model_helpers import is_overridden

from ogive.config import flat, own_module, without_keys
from ogive.config.interpolation import placed
from ogive.config.module_job import ModuleJob
from ogive.core import OgiveError
from ogive.core.arguments import is_data
from ogive.plugin import registry
from ogive.run import folder
from ogive.run.tracking import Tracking
from ogive.system import atomic, ranks, signals
from ogive.training import Trainer
from ogive.training.checkpoints import AtomicIO
from ogive.training.setup import refusals_explained

_SECONDS_BETWEEN_SAVES = 30  # an epoch of fused steps can take less time than a save


def has_nothing_left(job: ModuleJob, out: Path) -> bool:
    """Tell whether the job resumes a run that has finished, and leaves its limits as they were."""
    if not (job.config.get("resume") and folder.is_finished(out)):
        return False
    saved, asked = flat(yaml.safe_load((out / "config.yaml").read_bytes())), flat(job.config)
    return all(saved.get(key) == asked.get(key) for key in saved.keys() | asked if key.startswith(own_module.LIMITS))


def run(job: ModuleJob, out: Path) -> dict[str, Any]:
    """Train as `job` says, in a folder that `launch` has claimed, and return the metrics."""
    registry.discover().warn()
    keeper = _Keeper(out, folder.config_text(out, job.config))
    job = replace(job, config=placed(job.config, out))
    lightning.seed_everything(job.seed, workers=True, verbose=False)
    data, module, trainer = job.data_module(), job.module(), _trainer(job, keeper)
    last_checkpoint = folder.checkpoint(out) if folder.checkpoint(out).exists() else None

    with Tracking() as tracking, refusals_explained():
        tracking.start(trainer.loggers, without_keys(job.config, "logger", "search"))  # a logger's keys may be secret
        began = time.monotonic()
        with _interruptible(trainer), _interval_explained():
            trainer.fit(module, datamodule=data, ckpt_path=last_checkpoint, weights_only=True)
        facts = {
            "train/steps": trainer.global_step,
            "train/seconds": time.monotonic() - began,
            "device": str(trainer.strategy.root_device),
            "engine": trainer.engine,
        }
        logged = keeper.logged(trainer)
        if is_overridden("test_step", module) and is_overridden("test_dataloader", module if data is None else data):
            with _interruptible(trainer):
                trainer.test(module, datamodule=data, verbose=False)
        metrics = logged | _numbers_of(trainer) | facts

    if ranks.is_first():
        keeper.write_config()
        folder.write_metrics(out, metrics)
    return metrics


def _trainer(job: ModuleJob, keeper: "_Keeper") -> Trainer:
    arguments = job.trainer_arguments()
    arguments["plugins"].append(AtomicIO())
    if arguments.get("enable_checkpointing", True):
        arguments["callbacks"].append(keeper)
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise OgiveError(f"the trainer's settings are not usable: {error}") from error


def _numbers_of(trainer: lightning.Trainer) -> dict[str, float]:
    """Return the latest of each value that was logged."""
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


@contextmanager
def _interval_explained() -> Iterator[None]:
    """Report a `val_check_interval` that does not suit the data as the config's fault, and not as a crash."""
    try:
        yield
    except ValueError as error:
        if "`val_check_interval`" not in str(error):
            raise
        raise OgiveError(str(error).strip()) from error


@contextmanager
def _interruptible(trainer: lightning.Trainer) -> Iterator[None]:
    """End the block with `Interrupted` after a signal. Lightning holds SIGTERM back until its batch is done."""

    def interrupt_unless_held_back(number: int, frame: Any) -> None:
        if not (number == signal.SIGTERM and trainer.received_sigterm):
            signals.interrupt(number)

    try:
        with signals.handled_by(interrupt_unless_held_back):
            yield
    except SystemExit as stop:  # what Lightning makes of an interruption
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        if not trainer.received_sigterm:
            raise
    if trainer.received_sigterm:
        signals.interrupt(signal.SIGTERM)


class _Keeper(Checkpoint):
    """Keeps the run's folder ready to be resumed. It has no hook for single batches, which would rule fusing out."""

    def __init__(self, out: Path, config_text: str) -> None:
        self._out, self._config_text = out, config_text
        self._saved_at = -float("inf")
        self._logged_earlier: dict[str, float] = {}  # before the run was resumed

    def logged(self, trainer: lightning.Trainer) -> dict[str, float]:
        """Return the latest of each value that the whole run has logged."""
        return self._logged_earlier | _numbers_of(trainer)

    def write_config(self) -> None:
        atomic.write(self._out / "config.yaml", self._config_text)

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        if trainer.world_size > 1:
            signals.handle(signals.interrupt)  # in place of Lightning's own for SIGTERM, which under DDP deadlocks
        if trainer.is_global_zero:  # a finished run that goes on to a higher limit is unfinished again
            (self._out / "metrics.json").unlink(missing_ok=True)
            self.write_config()

    def on_save_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["ogive"] = {"logged": self.logged(trainer)}
        for key in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
            # An object among them could be read back only by running code. Resuming builds it from the config.
            checkpoint[key] = {name: value for name, value in checkpoint[key].items() if is_data(value)}

    def on_load_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self._logged_earlier = checkpoint["ogive"]["logged"]

    def on_validation_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if not trainer.sanity_checking and not trainer.is_last_batch:
            self._save_if_due(trainer)

    def on_train_epoch_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self._save_if_due(trainer)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self._save(trainer)

    def on_exception(self, trainer: lightning.Trainer, module: Any, exception: BaseException) -> None:
        is_between_steps = isinstance(exception, SIGTERMException) and trainer.world_size == 1
        if is_between_steps and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._save(trainer)

    def _save_if_due(self, trainer: lightning.Trainer) -> None:
        if trainer.strategy.broadcast(time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES):
            self._save(trainer)

    def _save(self, trainer: lightning.Trainer) -> None:
        trainer.save_checkpoint(folder.checkpoint(self._out), weights_only=False)  # with the optimisers' state
        self._saved_at = time.monotonic()
