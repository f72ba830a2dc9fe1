"""Saves a run so that it can go on bit for bit, and turns signals into a last checkpoint."""

import pickle
import signal
import threading
import time
import zipfile
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import CheckpointIO

from ogive import _atomic
from ogive._errors import OgiveError
from ogive.training.fused import count_steps
from ogive.training.plan import Plan

_SECONDS_BETWEEN_SAVES = 30
_STEPS_BETWEEN_VOTES = 16  # ranks must agree to save or stop, and agreeing costs a round trip


class Interrupted(KeyboardInterrupt):
    """A signal ended the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.status = 128 + number


def read(path: Path) -> dict[str, Any]:
    """A checkpoint, checked for damage. Nothing in it is run."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum does not match")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        if not (isinstance(checkpoint, dict) and "ogive" in checkpoint):
            raise ValueError("Ogive did not write it")
    except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        cause = "it holds more than weights" if isinstance(error, pickle.UnpicklingError) else error
        raise OgiveError(
            f"the checkpoint {path} is damaged ({cause}). Restore a copy, or delete it to train from the start."
        ) from error
    return checkpoint


class AtomicIO(CheckpointIO):
    """Lightning's own goes through the system's temporary folder, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with _atomic.replacing(Path(path)) as scratch, scratch.open("wb") as stream:
            try:
                torch.save(checkpoint, stream)
            except RuntimeError as error:  # how torch reports a failed write
                raise error.__context__ if isinstance(error.__context__, OSError) else OSError(str(error)) from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpoints(lightning.Callback):
    """Saves between batches only, where the step's number says everything about what comes next.

    Batches, learning rates and random numbers are all functions of that number, so Lightning's record of its
    loops is set aside on loading, and there is no random state to keep.
    """

    def __init__(self, path: Path | None, plan: Plan, facts: dict[str, str]) -> None:
        self._path, self._plan, self._facts = path, plan, facts
        self._saved_at: float | None = None
        self._signal = 0
        self._handlers: dict[int, Any] = {}

    def on_save_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["ogive"] = {"step": self._plan.step, "main_ended": self._plan.main_ended, **self._facts}

    def on_load_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.pop("loops", None)
        plan = self._plan
        plan.step, plan.main_ended = checkpoint["ogive"]["step"], checkpoint["ogive"]["main_ended"]
        count_steps(module, plan.step)
        epochs = trainer.fit_loop.epoch_progress.current
        epochs.ready = epochs.started = epochs.processed = epochs.completed = plan.step // plan.steps_per_epoch
        trainer.should_stop = plan.step >= plan.end

    def on_train_start(self, *_: Any) -> None:
        # Lightning's handler for SIGTERM saves nothing and, under DDP, deadlocks. Ours only sets a flag.
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}

    def _note(self, number: int, frame: Any) -> None:
        self._signal = number

    def release_signals(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        now = time.monotonic()
        if self._saved_at is None:
            due = self._plan.step >= min(self._plan.steps_per_epoch, 10_000)
        else:
            due = now - self._saved_at > _SECONDS_BETWEEN_SAVES
        number = self._signal
        if trainer.world_size > 1:
            if batch_idx % _STEPS_BETWEEN_VOTES:
                return
            votes = module.all_gather(torch.tensor([number, due], device=module.device))
            number, due = votes.max(0).values.tolist()
        if due or number:
            self._save(trainer)
        if number:
            raise Interrupted(number)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if self._plan.step >= self._plan.end:
            self._save(trainer)
        self.release_signals()
        if self._signal:
            raise Interrupted(self._signal)

    def on_exception(self, *_: Any) -> None:
        self.release_signals()

    def _save(self, trainer: lightning.Trainer) -> None:
        if self._path is not None:
            trainer.save_checkpoint(self._path, weights_only=False)
        self._saved_at = time.monotonic()
