"""Stands between Lightning's loops and their batches, so that one round of a loop can be a block of fused steps.

A block ends with any batch that something looks at: a logger, a checkpoint, a validation, the end of the epoch.
Lightning goes round for that batch as usual. The batches before it are counted, and their schedulers stepped, here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from ogive.system.replacing import replaced
from ogive.training import lightning_private
from ogive.training.optimizers import rates_of
from ogive.training.phases import Counts
from ogive.training.trainer.fusion import Fusion
from ogive.training.trainer.kinds import Kind
from ogive.training.trainer.readers import Item, LoaderReader, Reader, Stored, StoredReader


class _Loop(ABC):
    """To Lightning this is the fetcher of batches: it has `__next__` and `done`."""

    _HOOK: str

    def __init__(self, trainer: Any, fusion: Fusion) -> None:
        self._trainer, self._fusion = trainer, fusion
        self._stored: Stored | None = None
        self.done = False

    @contextmanager
    def opening(self, loaders: list[Any]) -> Iterator[None]:
        """Stored data needs no workers, which would be started for every pass."""
        device = self._trainer.strategy.root_device
        self._stored = None if self._fusion.is_idle else Stored.of(loaders, device, self._stored)
        with replaced(vars(loaders[0]), num_workers=0) if self._stored else nullcontext():
            yield

    def begin(self, fetcher: Any) -> None:
        self._fetcher, self.done = fetcher, fetcher.done
        self._reader: Reader | None = None if self._fusion.is_idle else LoaderReader(fetcher)
        loader = fetcher.combined_loader.iterables
        if self._stored and loader is fetcher.combined_loader.flattened[0] and fetcher.length is not None:
            self._reader = StoredReader(self._stored, loader, fetcher.length - fetcher.fetched)
        self._fusion.begin_pass()

    def __next__(self) -> tuple[Any, int, int]:
        if self._reader is None:
            fetched = next(self._fetcher)
            self.done = self._fetcher.done
            return fetched
        items = self._reader.ahead(1)
        if not items:
            raise StopIteration
        self._counts = self._counts_of(items)
        self._kind = self._fusion.kind_for(items[0].form, self._counts)
        if kind := self._kind:
            items = self._reader.ahead(min(kind.step.most_steps, self._until_seen(kind)))
            self._counts = self._pass_over(kind, items)
            items = items[: len(self._counts["step"])]
        self._reader.take(len(items))
        self._fusion.batches += len(items)
        self._items, last = items, items[-1]
        self.done = last.is_last
        return self._reader.batch(last), last.batch_idx, last.dataloader_idx

    def step(self, ordinary: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
        if self._reader is None:
            return ordinary()
        if self._kind is None:
            return self._fusion.ordinary_step(ordinary, arguments, self._reader, self._items[0], self._counts)
        with lightning_private.inside_hook(self._trainer.lightning_module, self._HOOK):
            self._kind.run(self._reader, self._items, self._counts, arguments[0])
        return self._finish_block()

    def _in_phase(self, kind: Kind, counts: Counts) -> int:
        """Return how many of these steps come before the first that is not of the kind's phase."""
        holds = kind.step.phase.holds(counts)
        return len(holds) if holds.all() else int(holds.argmin())

    @abstractmethod
    def _counts_of(self, items: list[Item]) -> Counts:
        """Return what the step would see at each of the next batches, if no scheduler took a step."""

    @abstractmethod
    def _until_seen(self, kind: Kind) -> int:
        """Return the number of batches up to the next that something looks at, that one included."""

    @abstractmethod
    def _pass_over(self, kind: Kind, items: list[Item]) -> Counts:
        """Return the counts of the batches that the kind can take, and do the loop's work for all but the last."""

    def _finish_block(self) -> Any:
        """Return the step's output. Only callbacks that do not use it see it."""
        return {}


class ValidationLoop(_Loop):
    _HOOK = "validation_step"

    def __init__(self, trainer: Any, fusion: Fusion, training: Fusion) -> None:
        super().__init__(trainer, fusion)
        self._training = training

    def begin(self, fetcher: Any) -> None:
        super().begin(fetcher)
        self._training.forget()

    def _counts_of(self, items: list[Item]) -> Counts:
        always = np.ones(len(items), bool)
        return {
            "step": np.full(len(items), self._trainer.global_step),
            "epoch": self._trainer.current_epoch,
            "batch_idx": items[0].batch_idx + np.arange(len(items)),
            "starts": always,
            "ends": always,
        }

    def _until_seen(self, kind: Kind) -> int:
        return 1 if kind.replay.logs_each_step and self._trainer.loggers else kind.step.most_steps

    def _pass_over(self, kind: Kind, items: list[Item]) -> Counts:
        length = self._in_phase(kind, kind.counts(self._counts_of(items)))
        lightning_private.pass_over_validation(self._trainer, length - 1, items[0].dataloader_idx)
        return kind.counts(self._counts_of(items[:length]))


class TrainingLoop(_Loop):
    """A batch `starts` a group of accumulated ones if gradients are zeroed first, and `ends` it if a step follows."""

    _HOOK = "training_step"

    def _counts_of(self, items: list[Item]) -> Counts:
        trainer = self._trainer
        group = trainer.accumulate_grad_batches
        batch_idx = lightning_private.progress_of(trainer).in_epoch + np.arange(len(items))
        ends = (batch_idx + 1) % group == 0
        ends[-1] |= items[-1].is_last
        return rates_of(trainer.optimizers[0]) | {
            "step": trainer.global_step + ends.cumsum() - ends,
            "epoch": trainer.current_epoch,
            "batch_idx": batch_idx,
            "starts": batch_idx % group == 0,
            "ends": ends,
        }

    def _until_seen(self, kind: Kind) -> int:
        trainer, progress = self._trainer, lightning_private.progress_of(self._trainer)
        group, step = trainer.accumulate_grad_batches, trainer.global_step

        def batches_in(steps: int) -> int:
            return steps * group - progress.in_epoch % group

        distances = [1 if trainer.should_stop else kind.step.most_steps]
        if trainer.max_steps >= 0:
            distances.append(batches_in(trainer.max_steps - step))
        for every in filter(None, map(lightning_private.steps_between_saves, trainer.callbacks)):
            distances.append(batches_in(every - step % every))
        if trainer.loggers and (every := trainer.log_every_n_steps):  # monitors log at each batch of that step
            distances.append(batches_in(every - progress.that_stepped % every - 1) + 1)
        if trainer.enable_validation and isinstance(every := trainer.val_check_batch, int):
            done = progress.in_run if trainer.check_val_every_n_epoch is None else progress.in_epoch
            distances.append(every - done % every)
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau and config.interval == "step":
                distances.append(config.frequency - progress.in_epoch % config.frequency)
        return max(1, min(distances))

    def _pass_over(self, kind: Kind, items: list[Item]) -> Counts:
        trainer = self._trainer
        configs = [x for x in trainer.lr_scheduler_configs if x.interval == "step" and not x.reduce_on_plateau]
        groups = trainer.optimizers[0].param_groups
        saved_groups, saved_schedulers = list(map(dict, groups)), [x.scheduler.state_dict() for x in configs]
        counts, scheduler_steps = kind.counts(self._counts_of(items)), 0
        while True:
            length = self._in_phase(kind, counts)
            if length < len(items):  # the phase ends sooner, so any steps of the schedulers are taken back
                for group, saved in zip(groups, saved_groups, strict=True):
                    group.update(saved)
                for config, saved in zip(configs, saved_schedulers, strict=True):
                    config.scheduler.load_state_dict(saved)
                items = items[:length]
                counts = kind.counts(self._counts_of(items))
            if configs:
                counts, scheduler_steps = self._scheduled(counts, configs)
            if not configs or self._in_phase(kind, counts) == len(items):
                break
        steps, zero_grads = int(counts["ends"][:-1].sum()), int(counts["starts"][:-1].sum())
        lightning_private.pass_over_training(trainer, len(items) - 1, steps, scheduler_steps)
        lightning_private.count_updates(trainer, steps, zero_grads)
        return counts

    def _scheduled(self, counts: Counts, configs: list[Any]) -> tuple[Counts, int]:
        """Step the schedulers after each batch but the last. Return the counts with its rates, and those steps."""
        trainer, optimizer = self._trainer, self._trainer.optimizers[0]
        rows, steps, scheduler_steps = [rates_of(optimizer)], 0, 0
        for batch_idx, ends in zip(counts["batch_idx"][:-1].tolist(), counts["ends"].tolist(), strict=False):
            if ends:
                lightning_private.count_updates(trainer, 1, 0)  # a scheduler's function may read `global_step`
                steps += 1
                for config in configs:
                    if (batch_idx + 1) % config.frequency == 0:
                        trainer.lightning_module.lr_scheduler_step(config.scheduler, None)
                        scheduler_steps += 1
            rows.append(rates_of(optimizer))
        lightning_private.count_updates(trainer, -steps, 0)
        return {**counts, **{name: np.array([row[name] for row in rows]) for name in rows[0]}}, scheduler_steps

    def _finish_block(self) -> Any:
        lightning_private.count_updates(self._trainer, int(self._counts["ends"][-1]), int(self._counts["starts"][-1]))
        return {}
