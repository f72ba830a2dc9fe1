"""Trains the members: plans the steps, checks the plugin, builds an engine and runs Lightning's loop."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import lightning
import torch

from ogive.core import OgiveError, listing
from ogive.data import Sampler, Source
from ogive.plugin import Module, own_hooks
from ogive.system import console, ranks, seeding
from ogive.training import callbacks, checkpoints, plugin_loop, python_state
from ogive.training.engine import Engine
from ogive.training.engine_choice import build_engine
from ogive.training.feed import Feed
from ogive.training.fused import FusedEngine
from ogive.training.guard import guard
from ogive.training.lightning_private import steps_between_saves
from ogive.training.members import Tensors, pin_recurrent_weights
from ogive.training.plain_steps import PlainSteps
from ogive.training.plan import Plan
from ogive.training.race import FEWEST_FOLDS, Race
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
    with lightning_hushed(), ExitStack() as stack:
        trainer = build_trainer(settings)
        device = trainer.strategy.root_device
        stack.enter_context(seeding.own_random_state(device))
        stack.callback(pin_recurrent_weights, members, pinned=False)
        is_first_rank = ranks.is_first() if settings.shared else trainer.is_global_zero

        plan = _make_plan(sampler, settings)
        if not plan.end:
            return Training(device=device, is_first_rank=is_first_rank)
        feed = _make_feed(source, sampler, plan, settings, trainer)
        saved = checkpoints.saved_facts(settings.checkpoint, settings.fingerprint)

        for member in members:
            if not member.training:  # otherwise a layer that it keeps in evaluation mode stays so
                member.train()
        untrained_settings = python_state.settings(members[0])
        host_feed = feed if device.type == "cpu" else Feed(source, sampler, plan, torch.device("cpu"))
        rehearsal = Rehearsal(members, host_feed)
        if not own_hooks(type(members[0])):
            refuse_untrainable(members[0], rehearsal.first_batch())
        guard(members[0], feed.probe(), settings.guard)

        for member in members:
            member.to(device)
        module = build_engine(members, feed, rehearsal, settings, trainer, began_on=saved.get("engine"))
        _announce(members, module, feed)
        with console.progress("Training", plan.end if is_first_rank else 0) as show_progress:
            supervisor = _make_supervisor(members, feed, settings, trainer, show_progress)
            _run_loop(trainer, module, members, feed, settings, supervisor, resumes=bool(saved))

    for member in members:
        member.eval()
        member.trainer = None
    _warn_of_unsaved_changes(members[0], untrained_settings)
    was_refitted = feed.validates and plan.step > (plan.main_ended or plan.step)
    return Training(
        device=device,
        is_first_rank=is_first_rank,
        engine=_engine_name(module),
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


def _engine_name(module: lightning.LightningModule) -> str:
    return "fused" if isinstance(module, FusedEngine) else "plain"


def _announce(members: Sequence[Module], module: lightning.LightningModule, feed: Feed) -> None:
    shards = ", data in shards" if feed.is_sharded else ""
    console.note(
        f"Training {len(members)} x {type(members[0]).__name__} on {feed.device} "
        f"({_engine_name(module)} engine{shards}): up to {feed.plan.end:,} steps of {feed.sampler.batch_size:,}"
    )


def _make_supervisor(
    members: Sequence[Module], feed: Feed, settings: Settings, trainer: Any, show_progress: Callable[[int], None]
) -> Supervisor:
    wants_race = settings.recipe.race and settings.recipe.patience and feed.validates
    folds, left_over = divmod(len(members), settings.variants)
    can_race = settings.variants > 1 and folds >= FEWEST_FOLDS and not left_over
    return Supervisor(
        members,
        feed,
        show_progress,
        score=settings.score if callbacks.may_read(trainer.callbacks, "val/crps") else None,
        distrusts_callbacks=callbacks.may_do_anything(trainer.callbacks),
        race=Race(settings.variants) if wants_race and can_race else None,
    )


def _run_loop(
    trainer: Any,
    module: lightning.LightningModule,
    members: Sequence[Module],
    feed: Feed,
    settings: Settings,
    supervisor: Supervisor,
    resumes: bool,
) -> None:
    """Add Ogive's callbacks to the trainer, and call `Trainer.fit`."""
    plan = feed.plan
    for member in members:
        member.trainer = trainer
    facts = {"engine": _engine_name(module), "data": settings.fingerprint, "last": plan.final_counts}
    saver = checkpoints.Checkpoints(settings.checkpoint, plan, facts, feed.share)
    our_callbacks: list[lightning.Callback] = [supervisor, saver]

    is_plugin = not isinstance(module, Engine)
    has_its_optimizer = is_plugin and "configure_optimizers" in own_hooks(type(members[0]))
    if is_plugin and not has_its_optimizer:
        plugin_loop.lend_optimizer(module, trainer, plan.recipe)
    if not isinstance(module, FusedEngine):
        our_callbacks.insert(0, PlainSteps(feed, settings.seed, sets_rate=not has_its_optimizer))

    feed.pauses = [steps for steps in map(steps_between_saves, trainer.callbacks) if steps]
    trainer.callbacks[:0] = our_callbacks  # first, so that the user's see up-to-date counts and losses
    if not feed.validates:
        trainer.limit_val_batches = 0
    trainer.check_val_every_n_epoch = plan.check_every

    loaders = plugin_loop.loaders(feed) if is_plugin else {}
    with saver.deferring_signals(), refusals_explained():
        trainer.fit(module, **loaders, ckpt_path=settings.checkpoint if resumes else None, weights_only=True)


def _warn_of_unsaved_changes(member: Module, untrained_settings: dict[str, Any]) -> None:
    if unsaved := python_state.changed(untrained_settings, python_state.settings(member)):
        console.warn(
            f"training changed {listing(unsaved, 3)} in {type(member).__name__}, which is not saved. "
            "If predictions depend on it, a loaded model will differ: keep it in a buffer."
        )
