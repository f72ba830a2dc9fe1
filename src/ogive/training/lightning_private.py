"""Every private name of Lightning that Ogive uses. tests/training/test_lightning_private.py fails when one changes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Protocol

import lightning
from lightning.pytorch.callbacks import Checkpoint
from torch import nn

from ogive.system.replacing import replaced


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


def is_torch_compiled(module: Any) -> bool:
    return module._compiler_ctx is not None


def detects_anomalies(trainer: Any) -> bool:
    return trainer._detect_anomaly


def skips_backward(trainer: Any) -> bool:
    """Tell whether this epoch learns nothing, as the last of `StochasticWeightAveraging` does."""
    return trainer.fit_loop._skip_backward


def with_trainer(layer: nn.Module, trainer: Any) -> AbstractContextManager[None]:
    """Give a LightningModule something else as `self.trainer`, inside the block."""
    return replaced(vars(layer), _trainer=trainer)


def inside_hook(module: Any, name: str) -> AbstractContextManager[None]:
    """Have `self.log` take its calls for those of that hook."""
    return replaced(vars(module), _current_fx_name=name)


class Progress(NamedTuple):
    """How many batches of training lie before the next one."""

    in_epoch: int
    in_run: int
    that_stepped: int  # by which loggers go


def progress_of(trainer: Any) -> Progress:
    loop = trainer.fit_loop.epoch_loop
    return Progress(loop.batch_progress.current.ready, loop.batch_progress.total.ready, loop._batches_that_stepped)


def pass_over_training(trainer: Any, batches: int, steps: int, scheduler_steps: int) -> None:
    """Count batches for which Lightning's loop will not go round."""
    loop = trainer.fit_loop.epoch_loop
    loop.batch_progress.increment_by(batches)
    loop.scheduler_progress.increment_by(scheduler_steps)
    loop._batches_that_stepped += steps


def count_updates(trainer: Any, steps: int, zero_grads: int) -> None:
    """Count calls of the optimiser. Steps may be negative, to take some back."""
    progress = trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer
    progress.step.increment_by(steps)
    progress.zero_grad.increment_by(zero_grads)


def pass_over_validation(trainer: Any, batches: int, dataloader_idx: int) -> None:
    loop = trainer.fit_loop.epoch_loop.val_loop
    loop.batch_progress.increment_by(batches)
    loop._seen_batches_per_dataloader[dataloader_idx] += batches


class Interceptor(Protocol):
    """Stands between one of Lightning's loops and its batches, and between that loop and the module's step."""

    def opening(self, loaders: list[Any]) -> AbstractContextManager[None]:
        """Surrounds Lightning's making of its iterators, before a pass."""

    def begin(self, fetcher: Any) -> None:
        """Starts a pass. The loop then takes `next` of this object, and asks whether it is `done`."""

    def step(self, ordinary: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
        """Is called in place of the `ordinary` step, whose `training_step` or `validation_step` gets `arguments`."""


@contextmanager
def intercepted_training(trainer: Any, interceptor: Interceptor) -> Iterator[None]:
    loop = trainer.fit_loop.epoch_loop
    start, advance, optimize = loop.on_run_start, loop.advance, loop.automatic_optimization.run

    def begin(fetcher: Any) -> None:
        with interceptor.opening(fetcher.combined_loader.flattened):
            start(fetcher)
        interceptor.begin(fetcher)

    def step(optimizer: Any, batch_idx: int, arguments: dict[str, Any]) -> Any:
        return interceptor.step(partial(optimize, optimizer, batch_idx, arguments), tuple(arguments.values()))

    with (
        replaced(vars(loop), on_run_start=begin, advance=lambda _: advance(interceptor)),
        replaced(vars(loop.automatic_optimization), run=step),
    ):
        yield


@contextmanager
def intercepted_validation(trainer: Any, interceptor: Interceptor) -> Iterator[None]:
    """The sanity check is left alone."""
    loop = trainer.fit_loop.epoch_loop.val_loop
    reset, run, validate = loop.reset, loop.run, trainer.strategy.validation_step

    def begin(undoing: ExitStack) -> None:
        with interceptor.opening(loop._combined_loader.flattened):
            reset()
        interceptor.begin(loop._data_fetcher)
        undoing.enter_context(replaced(vars(loop), _data_fetcher=interceptor))
        undoing.enter_context(replaced(vars(trainer.strategy), validation_step=step))

    def step(*arguments: Any) -> Any:
        return interceptor.step(partial(validate, *arguments), arguments)

    def run_intercepted() -> Any:
        with ExitStack() as undoing:
            if not trainer.sanity_checking:
                undoing.enter_context(replaced(vars(loop), reset=partial(begin, undoing)))
            return run()

    with replaced(vars(loop), run=run_intercepted):
        yield


class SurroundedTrainer(lightning.Trainer):
    """A trainer with a place to act once the module, the data and the optimisers are set up."""

    def around_fit(self) -> AbstractContextManager[None]:
        raise NotImplementedError

    def _run_stage(self) -> Any:
        with self.around_fit() if self.training else nullcontext():
            return super()._run_stage()
