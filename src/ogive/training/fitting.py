"""Trains the members: plans the steps, checks the plugin, builds an engine and runs Lightning's loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import lightning
import torch

from ogive.core import OgiveError, listing
from ogive.data import Sampler, Source
from ogive.plugin import Module, own_hooks
from ogive.system import console, ranks, seeding
from ogive.training import checkpoints, python_state
from ogive.training.engine import Engine
from ogive.training.engine_choice import adopt_plugins_optimizer, build_engine
from ogive.training.feed import Feed
from ogive.training.fused import FusedEngine
from ogive.training.guard import guard
from ogive.training.lightning_private import steps_between_saves
from ogive.training.members import Tensors, pin_recurrent_weights
from ogive.training.plain import BatchLoader, HeldOutLoader, can_fuse_optimizer
from ogive.training.plain_steps import PlainSteps
from ogive.training.plan import Plan
from ogive.training.rehearsal import Rehearsal
from ogive.training.setup import Settings, build_trainer, lightning_hushed, refusals_explained
from ogive.training.supervisor import Supervisor
from ogive.training.trainability import refuse_untrainable


@dataclass(frozen=True, kw_only=True)
class Training:
    """What `fit` reports. The defaults are those of a run with no steps."""

    device: torch.device
    is_first_rank: bool
    engine: str = "none"
    steps: int = 0
    resumed_at: int = 0
    seconds: float = 0.0
    loss: float | None = None  # of the last epoch
    history: list[dict[str, float]] = field(default_factory=list)  # one row for each check on progress
    before_refit: list[Tensors] | None = None  # the members' weights before they saw held-out examples, if they did
    counts: tuple[int, int] = (0, 0)  # the step and the epoch that validation showed the members
    dropped: Sequence[int] | None = None  # the variants that lost, if there was a race


def fit(members: Sequence[Module], source: Source, sampler: Sampler, settings: Settings) -> Training:
    """Train `members` in place, on the examples of `source` in the order that `sampler` gives."""
    plugin = type(members[0])
    if "log_every_n_steps" in settings.trainer and not (own_hooks(plugin) or settings.trainer.get("callbacks")):
        console.warn(
            "trainer.log_every_n_steps has no effect: a run logs at each validation. "
            "Use trainer.check_val_every_n_epoch."
        )
    with lightning_hushed(), ExitStack() as stack:
        trainer = build_trainer(settings)
        device = trainer.strategy.root_device
        stack.enter_context(seeding.own_random_state(device))
        stack.callback(pin_recurrent_weights, members, pinned=False)
        is_first_rank = ranks.is_first() if settings.shared else trainer.is_global_zero

        plan = _make_plan(sampler, settings)
        if not plan.end:
            return Training(device=device, is_first_rank=is_first_rank)
        adopt_plugins_optimizer(members, plan, trainer)
        feed = _make_feed(source, sampler, plan, settings, trainer)
        saved = checkpoints.saved_facts(settings.checkpoint, settings.fingerprint)

        for member in members:
            if not member.training:  # otherwise a layer that it keeps in evaluation mode stays so
                member.train()
        untrained_settings = python_state.settings(members[0])
        host_feed = feed if device.type == "cpu" else Feed(source, sampler, plan, torch.device("cpu"))
        rehearsal = Rehearsal(members, host_feed)
        if not own_hooks(plugin):
            refuse_untrainable(members[0], rehearsal.first_batch())
        guard(members[0], feed.probe(), settings.guard)

        for member in members:
            member.to(device)
        module = build_engine(members, feed, rehearsal, settings, trainer, began_on=saved.get("engine"))
        engine = "fused" if isinstance(module, FusedEngine) else "plain"
        shards = ", data in shards" if feed.is_sharded else ""
        console.note(
            f"Training {len(members)} x {plugin.__name__} on {device} ({engine} engine{shards}): "
            f"up to {plan.end:,} steps of {sampler.batch_size:,}"
        )
        for member in members:
            member.trainer = trainer
        facts = {"engine": engine, "data": settings.fingerprint, "last": plan.final_counts}
        saver = checkpoints.Checkpoints(settings.checkpoint, plan, facts, feed.share)
        with console.progress("Training", plan.end if is_first_rank else 0) as show_progress:
            supervisor = Supervisor(members, feed, settings, trainer, show_progress)
            loaders = _connect(trainer, module, members, feed, settings.seed, [supervisor, saver])
            with saver.deferring_signals(), refusals_explained():
                trainer.fit(module, **loaders, ckpt_path=settings.checkpoint if saved else None, weights_only=True)

    for member in members:
        member.eval()
        member.trainer = None
    if unsaved := python_state.changed(untrained_settings, python_state.settings(members[0])):
        console.warn(
            f"training changed {listing(unsaved, 3)} in {plugin.__name__}, which is not saved. "
            "If predictions depend on it, a loaded model will differ: keep it in a buffer."
        )
    was_refitted = feed.validates and plan.step > (plan.main_ended or plan.step)
    return Training(
        device=device,
        is_first_rank=is_first_rank,
        engine=engine,
        steps=plan.step,
        resumed_at=saved.get("step", 0),
        seconds=supervisor.seconds,
        loss=supervisor.loss,
        history=supervisor.history,
        before_refit=supervisor.best if was_refitted else None,
        counts=plan.final_counts,
        dropped=supervisor.race.dropped if supervisor.race else None,
    )


def _make_plan(sampler: Sampler, settings: Settings) -> Plan:
    steps_per_epoch, limit = sampler.steps_per_epoch, settings.limit_train_batches
    if limit is not None:  # as in Lightning, a whole number is a count and any other a share
        most_steps = limit if isinstance(limit, int) else int(limit * steps_per_epoch)
        steps_per_epoch = max(1, min(steps_per_epoch, most_steps))
    refit = sampler.refit if sampler.held_out.numel() else 0.0
    plan = Plan.make(settings.recipe, steps_per_epoch, refit, settings.max_epochs, settings.max_steps)
    plan.accumulate = settings.accumulate_grad_batches
    plan.check_every = settings.check_val_every_n_epoch or plan.check_every
    return plan


def _make_feed(source: Source, sampler: Sampler, plan: Plan, settings: Settings, trainer: lightning.Trainer) -> Feed:
    """Put the data on the trainer's device, and refuse a run that cannot be divided as the settings ask."""
    feed = Feed(
        source,
        sampler,
        plan,
        trainer.strategy.root_device,
        budget=settings.device_bytes,
        rank=trainer.global_rank,
        world_size=trainer.world_size,
        shares_members=settings.shared,
    )
    if feed.share.ranks > sampler.members:
        raise OgiveError(
            f"{feed.share.ranks} ranks cannot share {sampler.members} members. Raise model.members, or use "
            "strategy=ddp."
        )
    if sampler.batch_size < plan.accumulate * trainer.world_size:
        raise OgiveError(f"trainer.accumulate_grad_batches={plan.accumulate} is too many for these few examples.")
    return feed


def _connect(
    trainer: Any, module: Any, members: Sequence[Module], feed: Feed, seed: int, ours: list[lightning.Callback]
) -> dict[str, Any]:
    """Give the trainer Ogive's callbacks and pace of validation, and return the loaders that `Trainer.fit` needs.

    A `module` that is the plugin itself gets one member's batches, and the optimiser of `optim.` if it has none.
    """
    recipe, is_plugin = feed.plan.recipe, not isinstance(module, Engine)
    has_its_optimizer = is_plugin and "configure_optimizers" in own_hooks(type(module))
    if not isinstance(module, FusedEngine):
        steps = PlainSteps(feed, seed)
        ours = [steps, *ours]
        if not has_its_optimizer:
            module.configure_optimizers = lambda: steps.optimizer(members, can_fuse_optimizer(trainer))
    if is_plugin and not has_its_optimizer and module.automatic_optimization and recipe.clip:
        trainer.gradient_clip_val = recipe.clip

    feed.pauses += [steps for steps in map(steps_between_saves, trainer.callbacks) if steps]
    trainer.callbacks[:0] = ours  # first, so that the user's see up-to-date counts and losses
    if not feed.validates:
        trainer.limit_val_batches = 0
    trainer.check_val_every_n_epoch = feed.plan.check_every
    if not is_plugin:
        return {}
    return {"train_dataloaders": BatchLoader(feed, single_member=True), "val_dataloaders": HeldOutLoader(feed)}
