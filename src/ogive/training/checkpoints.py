"""Saves a run so that it can go on bit for bit, and turns signals into a last checkpoint."""

import pickle
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import CheckpointIO

from ogive.core import OgiveError
from ogive.system import atomic, ranks, signals
from ogive.training.lightning_private import count_epochs, count_steps
from ogive.training.plan import Plan
from ogive.training.sharing import Share

_PROGRESS = {"step": "step", "main_ended": "main_ended", "fruitful": "peaked_at"}  # key: field of the plan
_SECONDS_BETWEEN_SAVES = 30
_SECONDS_TO_INSIST = 2  # a further signal that comes later than this ends the run at once
_STEPS_BETWEEN_VOTES = 16  # ranks must agree to save or stop, and agreeing costs a round trip


def read(path: Path) -> dict[str, Any]:
    """A checkpoint, checked for damage. Nothing in it is run."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum does not match")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        if not (isinstance(checkpoint, dict) and "ogive" in checkpoint):
            raise ValueError("Ogive did not write it")
    except Exception as error:  # damage can surface as almost any error
        cause = "it holds more than weights" if isinstance(error, pickle.UnpicklingError) else error
        raise OgiveError(
            f"the checkpoint {path} is damaged ({cause}). Restore a copy, or delete it to train from the start."
        ) from error
    return checkpoint


class AtomicIO(CheckpointIO):
    """Lightning's own goes through the system's temporary folder, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic.replacing(Path(path)) as scratch, scratch.open("wb") as stream:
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

    def __init__(self, path: Path | None, plan: Plan, facts: dict[str, Any], share: Share) -> None:
        self._path, self._plan, self._facts, self._share = path, plan, facts, share
        self._saved_at: float | None = None
        self._signal, self._signalled_at = 0, 0.0

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Around `trainer.fit`: a signal waits for the next batch, where the run is saved and then ends."""
        try:
            with signals.handled_by(self._note):
                yield
        except SystemExit as stop:  # what Lightning makes of an interruption
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            if not self._signal:
                raise
        if self._signal:
            raise signals.Interrupted(self._signal) from None

    def on_save_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["ogive"] = {key: getattr(self._plan, name) for key, name in _PROGRESS.items()} | self._facts

    def on_load_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.pop("loops", None)
        plan = self._plan
        vars(plan).update({name: checkpoint["ogive"][key] for key, name in _PROGRESS.items()})
        count_steps(module, plan.step)
        count_epochs(trainer, plan.step // plan.steps_per_epoch)
        trainer.should_stop = plan.step >= plan.end

    def on_train_start(self, *_: Any) -> None:
        signals.handle(self._note)  # in place of Lightning's own for SIGTERM, which under DDP deadlocks

    def _note(self, number: int, frame: Any) -> None:
        if not self._signal:
            self._signal, self._signalled_at = number, time.monotonic()
        elif time.monotonic() - self._signalled_at > _SECONDS_TO_INSIST:
            raise signals.Interrupted(number)

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        steps, piece = divmod(batch_idx, self._plan.accumulate)
        if piece:
            return
        now = time.monotonic()
        if self._saved_at is None:
            due = self._plan.step >= min(self._plan.steps_per_epoch, 10_000)
        else:
            due = now - self._saved_at > _SECONDS_BETWEEN_SAVES
        number = self._signal
        if trainer.world_size > 1:
            if steps % _STEPS_BETWEEN_VOTES:
                return
            votes = module.all_gather(torch.tensor([number, due], device=module.device))
            number, due = votes.max(0).values.tolist()
        if self._share.ranks > 1:
            if self._share.met_at != self._plan.step:
                return
            number, due = map(max, zip(*ranks.gathered((number, due)), strict=True))
        if due or number:
            self._save(trainer)
        if number:
            raise signals.Interrupted(number)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if self._plan.step >= self._plan.end:
            self._save(trainer)

    def _save(self, trainer: lightning.Trainer) -> None:
        self._saved_at = time.monotonic()
        if self._path is None or not self._share.is_first:
            return
        fault = None
        try:
            trainer.save_checkpoint(self._path, weights_only=False)
        except OgiveError as error:  # on the first rank alone, which the others are waiting for
            trainer.strategy.barrier()
            fault = f"{error} The run can then be resumed."
        if fault := trainer.strategy.broadcast(fault):
            raise OgiveError(fault)
