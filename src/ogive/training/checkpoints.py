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
from ogive.training.feed import MemberShare
from ogive.training.lightning_private import count_epochs, count_steps
from ogive.training.plan import Plan

_PLAN_FIELD_BY_KEY = {"step": "step", "main_ended": "main_ended", "fruitful": "peaked_at"}
_LATEST_FIRST_SAVE = 10_000  # steps; the first save follows the first epoch, unless that is longer
_SECONDS_BETWEEN_SAVES = 30  # little work can be lost, and saving takes a small share of the time
_SECONDS_TO_INSIST = 2  # a further signal that comes later than this ends the run at once
_STEPS_BETWEEN_VOTES = 16  # ranks must agree to save or stop, and agreeing costs a round trip


def read(path: Path) -> dict[str, Any]:
    """Read a checkpoint, and check it for damage. Nothing in it is run."""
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


def saved_facts(path: Path | None, fingerprint: str) -> dict[str, Any]:
    """Return what Ogive noted in a run's checkpoint, or nothing if there is none. The data must be the same."""
    if path is None or not path.exists():
        return {}
    facts = read(path)["ogive"]
    if facts["data"] != fingerprint:
        raise OgiveError(
            "the data has changed since this run was interrupted, so it cannot be resumed. "
            "Restore the data, or start a new run."
        )
    return facts


class AtomicIO(CheckpointIO):
    """Writes a checkpoint atomically. Lightning's own way, through the temporary folder, may cross file systems."""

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

    def __init__(self, path: Path | None, plan: Plan, facts: dict[str, Any], share: MemberShare) -> None:
        self._path, self._plan, self._facts, self._share = path, plan, facts, share
        self._saved_at: float | None = None
        self._signal = 0  # the number of the first signal that has come, if any has
        self._signalled_at = 0.0

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Make a signal wait for the next batch, where the run is saved and ends. Use it around `trainer.fit`."""
        try:
            with signals.handled_by(self._note_signal):
                yield
        except SystemExit as stop:  # what Lightning makes of an interruption
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            if not self._signal:
                raise
        if self._signal:
            raise signals.Interrupted(self._signal) from None

    def on_save_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["ogive"] = {key: getattr(self._plan, name) for key, name in _PLAN_FIELD_BY_KEY.items()} | self._facts

    def on_load_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.pop("loops", None)
        plan = self._plan
        for key, name in _PLAN_FIELD_BY_KEY.items():
            setattr(plan, name, checkpoint["ogive"][key])
        count_steps(module, plan.step)
        count_epochs(trainer, plan.step // plan.steps_per_epoch)
        trainer.should_stop = plan.step >= plan.end

    def on_train_start(self, *_: Any) -> None:
        signals.handle(self._note_signal)  # in place of Lightning's own for SIGTERM, which under DDP deadlocks

    def _note_signal(self, number: int, frame: Any) -> None:
        if not self._signal:
            self._signal, self._signalled_at = number, time.monotonic()
        elif time.monotonic() - self._signalled_at > _SECONDS_TO_INSIST:
            raise signals.Interrupted(number)

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        if not self._may_save_before(batch_idx, trainer):
            return
        if self._saved_at is None:
            is_due = self._plan.step >= min(self._plan.steps_per_epoch, _LATEST_FIRST_SAVE)
        else:
            is_due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES
        signal = self._signal
        if trainer.world_size > 1:  # DDP
            votes = module.all_gather(torch.tensor([signal, is_due], device=module.device))
            signal, is_due = votes.max(0).values.tolist()
        if self._share.ranks > 1:  # strategy=members
            signal_by_rank, is_due_by_rank = zip(*ranks.gathered((signal, is_due)), strict=True)
            signal, is_due = max(signal_by_rank), any(is_due_by_rank)
        if is_due or signal:
            self._save(trainer)
        if signal:
            raise signals.Interrupted(signal)

    def _may_save_before(self, batch_idx: int, trainer: lightning.Trainer) -> bool:
        """Tell whether a step begins with that batch, and all ranks will vote there on saving."""
        steps, piece = divmod(batch_idx, self._plan.accumulate)
        if piece or (trainer.world_size > 1 and steps % _STEPS_BETWEEN_VOTES):
            return False
        return self._share.ranks == 1 or self._share.pooled_at == self._plan.step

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
