"""Watches a run on either engine: validation, each member's best weights, early stopping, divergence and logging."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import lightning
import torch
from torch import Tensor

from ogive.core import OgiveError
from ogive.plugin import Module, at_step, weighted_losses
from ogive.training import callbacks
from ogive.training.engine import Engine
from ogive.training.feed import Feed
from ogive.training.members import Tensors, evaluating
from ogive.training.race import FEWEST_FOLDS, Race
from ogive.training.setup import Settings
from ogive.training.validation import has_thin_folds, held_out_losses

_NEVER = 2**62  # epochs between validations
_BLOW_UP_FACTOR = 1e3  # times the first batch's typical loss at the start; no run that is learning goes so high
_STEPS_BETWEEN_LOOKS = 1024  # at the running loss inside a long epoch; each look waits for the device
_HIGHEST_ADVISED_RATE = 0.01  # after a divergence, since a tenth of an absurd rate is still absurd
_RESERVED_NAMES = ("train/loss", "val/loss", "step", "epoch")  # what a plugin logs under these is ignored
# Checkpoints keep these attributes by name, under the name of the class.
_SAVED_ATTRIBUTES = (
    "best",
    "history",
    "loss",
    "_best_losses",
    "_best_steps",
    "_stalls",
    "_first_loss",
    "_validated_at",
    "_loss_sum",
    "_summed_from",
)


class Diverged(OgiveError):
    """Training has left the weights beyond use."""


class Supervisor(lightning.Callback):
    """Keeps each member's best weights, ends the main stage and the run, and records the history."""

    def __init__(
        self,
        members: Sequence[Module],
        feed: Feed,
        settings: Settings,
        trainer: Any,
        show_progress: Callable[[int], None],
    ) -> None:
        self._members, self._feed, self._plan, self._show_progress = members, feed, feed.plan, show_progress
        self._score = settings.score if callbacks.may_read(trainer.callbacks, "val/crps") else None
        # If so, the networks are checked for changes as training goes on.
        self._distrusts_callbacks = callbacks.may_do_anything(trainer.callbacks)
        wants_race = settings.recipe.race and settings.recipe.patience and feed.validates
        folds, left_over = divmod(len(members), settings.variants)
        can_race = settings.variants > 1 and folds >= FEWEST_FOLDS and not left_over
        self.race = Race(settings.variants) if wants_race and can_race else None
        self._variants, self._pools_folds = settings.variants, feed.validates and has_thin_folds(feed)
        self._signature: list[Any] | None = None  # the engine's, when training began

        self.history: list[dict[str, float]] = []
        self._logged: dict[str, float] = {}  # since the last row of the history
        self.seconds = 0.0
        self._clock = time.perf_counter()

        # The training loss.
        self.loss = math.nan  # its mean over the latest epoch
        self._loss_sum = torch.zeros(1, device=feed.device)  # replaced by the engine's, unless a plugin has the loop
        self._summed_from = 0  # the step at which that sum was emptied
        self._looked_at = 0  # the step at which it was last read
        self._probe = feed.probe()
        self._first_loss = math.nan  # a typical row's of the probe, before training

        # Validation. The lists have an entry for each member.
        self._validated_at = 0
        self._val_loss = math.nan
        self._losses = [math.inf] * len(members)
        self.best: list[Tensors] = [{} for _ in members]
        self._best_losses = [math.inf] * len(members)
        self._best_steps = [0] * len(members)
        self._stalls = [0] * len(members)  # validations since the best one

    def state_dict(self) -> dict[str, Any]:
        self._update_seconds()
        state = {name: getattr(self, name) for name in _SAVED_ATTRIBUTES} | {"seconds": self.seconds}
        if self.race:
            state |= {"race": asdict(self.race), "_losses": self._losses}
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
        self._loss_sum = self._loss_sum.to(self._feed.device)
        self.race = Race(**state_dict["race"]) if "race" in state_dict else None

    # Lightning's hooks, in the order in which it calls them.

    def setup(self, trainer: lightning.Trainer, module: lightning.LightningModule, stage: str) -> None:
        self._signature = module.signature() if isinstance(module, Engine) else None

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if isinstance(module, Engine):
            self._loss_sum = module.loss_sum.copy_(self._loss_sum)  # a resumed epoch reports the loss of all its steps
            module.distrusts_callbacks = self._distrusts_callbacks
        if math.isnan(self._first_loss):
            self._first_loss = self._probe_loss()
        self._update_running_members()
        self._looked_at = self._feed.share.pooled_at = self._plan.step
        self._clock = time.perf_counter()

    def on_train_epoch_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if self._distrusts_callbacks:
            self._refuse_changed_weights(module)
        plan = self._plan
        ends_with_validation = plan.main_ended is None and plan.checks_at(plan.epoch_end())
        trainer.check_val_every_n_epoch = 1 if ends_with_validation else _NEVER

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if not isinstance(module, Engine) and outputs and "loss" in outputs:
            self._loss_sum += outputs["loss"].detach()
        step = self._plan.step
        self._show_progress(step)
        if step == self._summed_from:  # the epoch's first step is still accumulating batches
            return
        if trainer.is_last_batch or step - self._looked_at >= _STEPS_BETWEEN_LOOKS:
            self._look_at_loss(trainer)

    def on_validation_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if isinstance(module, Engine) and not trainer.sanity_checking:
            self._take_validation(trainer, outputs)

    def on_validation_epoch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if not isinstance(module, Engine) and not trainer.sanity_checking:
            self._validate(trainer)

    def on_train_epoch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        plan = self._plan
        self._loss_sum.zero_()
        self._summed_from = plan.step
        if plan.checks_at(plan.step):
            self._refuse_blow_up(trainer)
            self._record_history(trainer)
            self._update_running_members()
            all_have_stalled = 0 < plan.recipe.patience <= min(self._stalls)
            race_is_over = plan.running == []
            if plan.main_ended is None and (all_have_stalled or race_is_over or plan.step >= plan.main_steps):
                self._end_main_stage(trainer)
                self._update_running_members()
        trainer.should_stop |= plan.step >= plan.end

    def on_train_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if self._plan.main_ended is None:  # a callback or a time limit stopped the run
            self._end_main_stage(trainer)
        self._refuse_changed_weights(module)
        self._refuse_blow_up(trainer)
        self._update_seconds()

    # Validation and stopping.

    def _validate(self, trainer: lightning.Trainer) -> None:
        with evaluating(self._members):
            self._take_validation(trainer, held_out_losses(self._members, self._feed))

    def _take_validation(self, trainer: lightning.Trainer, losses: Tensor) -> None:
        """Publish the members' held-out losses [M], keep the weights of those that improved, and judge the race."""
        plan = self._plan
        latest = trainer.strategy.broadcast(losses.tolist())  # ranks must take the same decisions
        for position in range(len(latest)) if plan.running is None else plan.running:
            self._losses[position] = latest[position]  # a member that rests keeps its last loss
        self._validated_at = plan.step
        self._val_loss = sum(self._losses) / len(self._losses)
        trainer.callback_metrics["val/loss"] = torch.tensor(self._val_loss)
        scores = {"val/crps": trainer.strategy.broadcast(self._score(plan.final_counts))} if self._score else {}
        self._collect_logged(trainer, scores)

        for position, member in enumerate(self._members):
            loss = self._deciding_loss(position)
            if loss < self._best_losses[position]:
                self.best[position] = {name: value.clone() for name, value in member.state_dict().items()}
                self._best_losses[position] = loss
                self._best_steps[position] = plan.step
                self._stalls[position] = 0
            else:
                self._stalls[position] += 1
        if self.race:
            self.race.judge(self._losses, self._best_losses, plan.step / plan.main_steps, plan.recipe.patience)

    def _deciding_loss(self, position: int) -> float:
        """Return the loss that chooses a member's best step. With thin folds, that is the mean over its variant's."""
        own = self._losses[position]
        if not (self._pools_folds and math.isfinite(own)):
            return own
        return statistics.fmean(filter(math.isfinite, self._losses[position % self._variants :: self._variants]))

    def _update_running_members(self) -> None:
        if self.race:
            self._plan.running = self.race.running(len(self._members), is_refit=self._plan.main_ended is not None)

    def _undropped_members(self) -> list[int]:
        count = len(self._members)
        return self.race.running(count, is_refit=True) if self.race else list(range(count))

    def _end_main_stage(self, trainer: lightning.Trainer) -> None:
        """Give each member its best weights, from which any refit starts."""
        plan = self._plan
        if self._feed.validates:
            if self._validated_at != plan.step:
                self._validate(trainer)
            if not all(self.best):
                raise self._diverged("the validation loss was never finite")
            for member, weights in zip(self._members, self.best, strict=True):
                member.load_state_dict(weights)
            best_steps = [self._best_steps[position] for position in self._undropped_members()]
            plan.peaked_at = statistics.fmean(best_steps) / plan.main_steps
        plan.main_ended = plan.step

    # The history.

    def _look_at_loss(self, trainer: lightning.Trainer) -> None:
        self._looked_at = self._plan.step
        # Take the running members that are up to date on this rank; or all, if none is.
        share = self._feed.share
        has_all = share.ranks == 1 or share.pooled_at == self._plan.step
        positions = self._plan.running if has_all else self._feed.active_members()
        sums = self._loss_sum[positions] if positions else self._loss_sum
        steps = self._plan.step - self._summed_from
        loss = trainer.strategy.reduce(sums.mean() / steps)
        self.loss = float(loss)
        trainer.callback_metrics["train/loss"] = loss
        if not math.isfinite(self.loss):
            raise self._diverged("the loss is no longer finite")

    def _collect_logged(self, trainer: lightning.Trainer, scores: dict[str, float]) -> None:
        """Take what the members have logged, and `scores`: for callbacks now, and for the history's next row."""
        module = trainer.lightning_module
        logged = module.take_logged() if isinstance(module, Engine) else {}
        for name, value in (logged | scores).items():
            if name not in _RESERVED_NAMES:
                self._logged[name] = value
                trainer.callback_metrics[name] = torch.tensor(value)

    def _record_history(self, trainer: lightning.Trainer) -> None:
        step = self._plan.step
        row = {"epoch": math.ceil(step / self._plan.steps_per_epoch), "train/loss": self.loss}
        if self._feed.validates and self._validated_at == step:
            row["val/loss"] = self._val_loss
        self._collect_logged(trainer, {})
        row |= self._logged
        self._logged = {}
        self.history.append({"step": step, **row})
        for logger in trainer.loggers:
            logger.log_metrics(row, step=step)

    def _update_seconds(self) -> None:
        now = time.perf_counter()
        self.seconds += now - self._clock
        self._clock = now

    # Runs that have gone wrong.

    def _refuse_changed_weights(self, module: Any) -> None:
        if self._signature is not None and module.signature() != self._signature:
            is_fused = not module.automatic_optimization
            advice = "Use engine=plain." if is_fused else "Use your own Trainer for that."
            raise OgiveError(
                "a callback or the plugin has added, moved, frozen or hooked weights since training began, which this "
                f"engine would not follow. {advice}"
            )

    @torch.no_grad()
    def _probe_loss(self) -> float:
        """Return the worst running member's median loss on one batch. An outlier does not move a median."""
        members = [self._members[position] for position in self._plan.running or self._undropped_members()]
        with evaluating(members), torch.random.fork_rng(devices=[]), at_step(*self._plan.final_counts):
            losses = torch.stack([weighted_losses(member, self._probe).abs().flatten() for member in members])
        middle = losses.shape[1] // 2
        medians = losses.float().sort().values[:, middle]
        return float(medians.max())

    def _refuse_blow_up(self, trainer: lightning.Trainer) -> None:
        loss = trainer.strategy.broadcast(self._probe_loss())
        if math.isnan(loss) or loss > _BLOW_UP_FACTOR * max(1.0, self._first_loss):
            raise self._diverged(f"a typical row's loss went from {self._first_loss:.3g} to {loss:.3g}")

    def _diverged(self, symptom: str) -> Diverged:
        rate = self._plan.recipe.lr
        advised_rate = min(rate / 10, _HIGHEST_ADVISED_RATE)
        return Diverged(
            f"training diverged by step {self._plan.step:,}: {symptom}. No model was saved. "
            f"The learning rate (optim.lr={rate:g}) is probably too high; try optim.lr={advised_rate:g}."
        )
