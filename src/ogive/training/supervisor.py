"""Watches a run on either engine: validation, each member's best weights, early stopping, divergence, logging."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import lightning
import torch
from torch import Tensor

from ogive.core import OgiveError
from ogive.plugin import Module, at_step, weighted_losses
from ogive.training.engine import Engine
from ogive.training.feed import Feed
from ogive.training.members import Tensors
from ogive.training.race import Race
from ogive.training.validation import evaluating, held_out_losses

_NEVER = 2**62
_BLOWN_UP = 1e3  # times the first batch's typical loss at the start
_LOOK_EVERY = 1024  # steps between looks at the running loss inside a long epoch


class Diverged(OgiveError):
    """The weights are beyond use."""


class Supervisor(lightning.Callback):
    """`score` gives val/crps, if a callback may want it. With `is_wary`, a callback may change the networks."""

    def __init__(
        self,
        members: Sequence[Module],
        feed: Feed,
        show: Callable[[int], None],
        score: Any = None,
        is_wary: bool = False,
        race: Race | None = None,
    ) -> None:
        self.race, self._losses = race, [math.inf] * len(members)
        self._score, self._is_wary, self._logged = score, is_wary, dict[str, float]()
        self._members, self._feed, self._plan, self._show = members, feed, feed.plan, show
        self.validates = feed.sampler.held_out.shape[1] > 0
        self.best: list[Tensors] = [{} for _ in members]  # the weights that scored best on held-out examples
        self.history: list[dict[str, float]] = []
        self.seconds = 0.0
        self.loss = math.nan  # the last epoch's
        self._best_losses, self._stalls = [math.inf] * len(members), [0] * len(members)
        self._best_steps = [0] * len(members)
        self._probe = feed.probe()
        self._first_loss, self._signature = math.nan, None
        self._loss_sum = torch.zeros(1, device=feed.device)  # stands in for the engine's when a plugin has the loop
        self._summed_from = self._looked_at = self._validated_at = 0
        self._val_loss = math.nan
        self._clock = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        kept = ["best", "history", "loss", "_best_losses", "_best_steps", "_stalls", "_first_loss", "_validated_at"]
        kept += ["_loss_sum", "_summed_from"]  # so that a resumed epoch reports the loss of all its steps
        race = {"race": asdict(self.race), "_losses": self._losses} if self.race else {}
        return {name: getattr(self, name) for name in kept} | {"seconds": self._elapsed()} | race

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict, _loss_sum=state_dict["_loss_sum"].to(self._feed.device))
        self.race = Race(**state_dict["race"]) if "race" in state_dict else None

    def _heed_race(self) -> None:
        if self.race:
            self._plan.running = self.race.running(len(self._members), self._plan.main_ended is not None)

    def _elapsed(self) -> float:
        now = time.perf_counter()
        self.seconds, self._clock = self.seconds + now - self._clock, now
        return self.seconds

    def setup(self, trainer: lightning.Trainer, module: lightning.LightningModule, stage: str) -> None:
        self._signature = module.signature() if isinstance(module, Engine) else None  # type: ignore[assignment]

    def _refuse_change(self, module: Any) -> None:
        if self._signature is not None and module.signature() != self._signature:
            fix = "Use engine=plain." if module.automatic_optimization is False else "Use your own Trainer for that."
            raise OgiveError(
                "a callback or the plugin has added, moved, frozen or hooked weights since training began, which this "
                f"engine would not follow. {fix}"
            )

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if isinstance(module, Engine):
            self._loss_sum = module.loss_sum.copy_(self._loss_sum)
            module.is_wary = self._is_wary
        if math.isnan(self._first_loss):
            self._first_loss = self._probe_loss()
        self._heed_race()
        self._looked_at = self._feed.share.met_at = self._plan.step
        self._clock = time.perf_counter()

    def on_train_epoch_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if self._is_wary:
            self._refuse_change(module)
        due = self._plan.main_ended is None and self._plan.checks_at(self._plan.epoch_end())
        trainer.check_val_every_n_epoch = 1 if due else _NEVER

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if not isinstance(module, Engine) and outputs and "loss" in outputs:
            self._loss_sum += outputs["loss"].detach()
        step = self._plan.step
        self._show(step)
        if step == self._summed_from:  # the first of a step's several batches
            return
        if trainer.is_last_batch or step - self._looked_at >= _LOOK_EVERY:
            self._look_at_loss(trainer)

    def _look_at_loss(self, trainer: lightning.Trainer) -> None:
        step = self._looked_at = self._plan.step
        loss = trainer.strategy.reduce(self._loss_sum[self._known()].mean() / (step - self._summed_from))
        self.loss = float(loss)
        trainer.callback_metrics["train/loss"] = loss
        if not math.isfinite(self.loss):
            raise self._diverged("the loss is no longer finite")

    def _known(self) -> Any:
        """The members whose running loss is up to date here."""
        is_whole = self._feed.share.ranks == 1 or self._feed.share.met_at == self._plan.step
        return (self._plan.running or slice(None)) if is_whole else self._feed.busy() or slice(None)

    def on_validation_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if isinstance(module, Engine) and not trainer.sanity_checking:
            self._keep_best(trainer, outputs)

    def on_validation_epoch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if not isinstance(module, Engine) and not trainer.sanity_checking:
            self._validate(trainer)

    def _validate(self, trainer: lightning.Trainer) -> None:
        with evaluating(self._members):
            self._keep_best(trainer, held_out_losses(self._members, self._feed))

    def _keep_best(self, trainer: lightning.Trainer, losses: Tensor) -> None:
        values = trainer.strategy.broadcast(losses.tolist())  # ranks must take the same decisions
        running = range(len(values)) if self._plan.running is None else self._plan.running
        values = self._losses = [own if at in running else self._losses[at] for at, own in enumerate(values)]
        self._validated_at, self._val_loss = self._plan.step, sum(values) / len(values)
        trainer.callback_metrics["val/loss"] = torch.tensor(self._val_loss)
        self._collect(
            trainer, {"val/crps": trainer.strategy.broadcast(self._score(self._plan.last))} if self._score else {}
        )
        for position, (member, loss) in enumerate(zip(self._members, values, strict=True)):
            self._stalls[position] += 1
            if loss < self._best_losses[position]:
                self._best_losses[position], self._stalls[position] = loss, 0
                self.best[position], self._best_steps[position] = weights_of(member), self._plan.step
        if self.race:
            plan = self._plan
            self.race.judge(values, self._best_losses, plan.step / plan.main_steps, plan.recipe.patience)

    def _collect(self, trainer: lightning.Trainer, more: dict[str, float]) -> None:
        """What the members have logged, for callbacks now and for loggers at the epoch's end."""
        module = trainer.lightning_module
        found = (module.logged() if isinstance(module, Engine) else {}) | more
        found = {
            name: value for name, value in found.items() if name not in ("train/loss", "val/loss", "step", "epoch")
        }
        self._logged |= found
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in found.items()})

    def on_train_epoch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        plan = self._plan
        self._loss_sum.zero_()
        self._summed_from = plan.step
        if plan.checks_at(plan.step):
            self._record(trainer)
            stalled = 0 < plan.recipe.patience <= min(self._stalls)
            self._heed_race()
            if plan.main_ended is None and (stalled or plan.running == [] or plan.step >= plan.main_steps):
                self._end_main_stage(trainer)
                self._heed_race()
        trainer.should_stop |= plan.step >= plan.end

    def on_train_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if self._plan.main_ended is None:  # a callback or a time limit stopped the run
            self._end_main_stage(trainer)
        self._refuse_change(module)
        self._refuse_blow_up(trainer)
        self._elapsed()

    def _end_main_stage(self, trainer: lightning.Trainer) -> None:
        if self.validates:
            if self._validated_at != self._plan.step:
                self._validate(trainer)
            if not all(self.best):
                raise self._diverged("the validation loss was never finite")
            load(self._members, self.best)
            self._plan.peaked_at = statistics.fmean(self._best_steps[at] for at in self.kept()) / self._plan.main_steps
        self._plan.main_ended = self._plan.step

    def kept(self) -> list[int]:
        """The members that were not dropped from a race."""
        return self.race.running(len(self._members), True) if self.race else list(range(len(self._members)))

    def _record(self, trainer: lightning.Trainer) -> None:
        step = self._plan.step
        self._refuse_blow_up(trainer)
        row = {"epoch": math.ceil(step / self._plan.steps_per_epoch), "train/loss": self.loss}
        if self.validates and self._validated_at == step:
            row["val/loss"] = self._val_loss
        self._collect(trainer, {})
        row, self._logged = row | self._logged, {}
        self.history.append({"step": step, **row})
        for logger in trainer.loggers:
            logger.log_metrics(row, step=step)

    @torch.no_grad()
    def _probe_loss(self) -> float:
        """The worst running member's median loss on one batch, so that an outlier is not mistaken for divergence."""
        members = [self._members[at] for at in self._plan.running or self.kept()]
        with evaluating(members), torch.random.fork_rng(devices=[]), at_step(*self._plan.last):
            losses = [weighted_losses(member, self._probe).abs().flatten() for member in members]
        return float(torch.stack(losses).float().sort().values[:, len(losses[0]) // 2].max())

    def _refuse_blow_up(self, trainer: lightning.Trainer) -> None:
        loss = trainer.strategy.broadcast(self._probe_loss())
        if not loss <= _BLOWN_UP * max(1.0, self._first_loss):
            raise self._diverged(f"a typical row's loss went from {self._first_loss:.3g} to {loss:.3g}")

    def _diverged(self, sign: str) -> Diverged:
        rate = self._plan.recipe.lr
        return Diverged(
            f"training diverged by step {self._plan.step:,}: {sign}. No model was saved. "
            f"The learning rate (optim.lr={rate:g}) is probably too high; try optim.lr={min(rate / 10, 0.01):g}."
        )


def weights_of(member: Module) -> Tensors:
    return {name: value.clone() for name, value in member.state_dict().items()}


def load(members: Sequence[Module], weights: Sequence[Tensors]) -> None:
    for member, own in zip(members, weights, strict=True):
        member.load_state_dict(own)


@contextmanager
def using_weights(members: Sequence[Module], weights: Sequence[Tensors] | None) -> Iterator[None]:
    """Inside the block the members have these weights, if any are given."""
    if weights is None:
        yield
        return
    final = [weights_of(member) for member in members]
    load(members, weights)
    try:
        yield
    finally:
        load(members, final)
