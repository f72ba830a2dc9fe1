"""Every private name of Lightning that Ogive uses. tests/training/test_lightning_private.py fails when one changes."""

from typing import Any

from lightning.pytorch.callbacks import Checkpoint


def count_steps(module: Any, steps: int) -> None:
    """Set `trainer.global_step`, which has no setter, so that callbacks and loggers count optimiser steps."""
    loop = module.trainer.fit_loop.epoch_loop
    if module.automatic_optimization:
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = steps
    else:
        loop.manual_optimization.optim_step_progress.total.completed = steps
    loop._batches_that_stepped = steps


def count_epochs(trainer: Any, epochs: int) -> None:
    """Set `trainer.current_epoch`."""
    progress = trainer.fit_loop.epoch_progress.current
    progress.ready = progress.started = progress.processed = progress.completed = epochs


def steps_between_saves(callback: Any) -> int:
    """Return a `ModelCheckpoint`'s `every_n_train_steps`, or 0 for any other callback."""
    return getattr(callback, "_every_n_train_steps", 0) if isinstance(callback, Checkpoint) else 0
