"""Chooses an engine, and trains the members with it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import lightning
import torch

from ogive.core import OgiveError, first_line, listing
from ogive.data import Sampler, Source
from ogive.native import NotCompilable
from ogive.plugin import Module, own_hooks
from ogive.system import console, ranks, seeding
from ogive.training import callbacks, checkpoints, python_state
from ogive.training.engine import Engine
from ogive.training.feed import Feed
from ogive.training.fused import FusedEngine
from ogive.training.guard import guard
from ogive.training.lightning_private import steps_between_saves
from ogive.training.members import Tensors, large_tables
from ogive.training.plain import PlainEngine, PlainSteps, Steps, can_fuse
from ogive.training.plan import Plan
from ogive.training.race import Race
from ogive.training.rehearsal import Differs, Rehearsal, can_step_together
from ogive.training.setup import Settings, build_trainer, lightning_hushed, refusals_explained
from ogive.training.step import pin_recurrent_weights, recurrent_layers
from ogive.training.supervisor import Supervisor

_WORTH_COMPILING = 1000  # member-steps; fewer take less time on the plain engine than compiling does


@dataclass(frozen=True)
class Training:
    engine: str
    device: torch.device
    steps: int
    resumed_at: int
    seconds: float
    loss: float | None
    history: list[dict[str, float]]
    before_refit: list[Tensors] | None  # the members' weights from before they saw held-out examples, if they did
    is_first_rank: bool
    counts: tuple[int, int]  # the steps and epochs that validation showed the members
    dropped: Sequence[int] | None = None  # the variants that lost, if there was a race


def fit(members: Sequence[Module], source: Source, sampler: Sampler, settings: Settings) -> Training:
    """Train `members` in place."""
    with lightning_hushed(), ExitStack() as stack:
        trainer = build_trainer(settings)
        device = trainer.strategy.root_device
        stack.enter_context(seeding.own_random_state(device))
        stack.callback(pin_recurrent_weights, members, pinned=False)
        plan = _plan(sampler, settings)
        is_first = ranks.is_first() if settings.shared else trainer.is_global_zero
        if not plan.end:
            return Training("none", device, 0, 0, 0.0, None, [], None, is_first, (0, 0))
        feed = Feed(
            source,
            sampler,
            plan,
            device,
            settings.device_bytes,
            (trainer.global_rank, trainer.world_size),
            settings.shared,
        )
        if feed.share.ranks > len(members):
            raise OgiveError(
                f"{feed.share.ranks} ranks cannot share {len(members)} members. Raise model.members, or use "
                "strategy=ddp."
            )
        saved = _saved_facts(settings)
        if sampler.batch_size < plan.accumulate * trainer.world_size:
            raise OgiveError(f"trainer.accumulate_grad_batches={plan.accumulate} is too many for these few examples.")
        for member in members:
            if not member.training:  # otherwise a layer that it keeps in evaluation mode stays so
                member.train()
        untrained = python_state.settings(members[0])
        on_host = Feed(source, sampler, plan, torch.device("cpu")) if device.type != "cpu" else feed
        rehearsal = Rehearsal(members, on_host)
        if not own_hooks(type(members[0])):
            rehearsal.refuse_faults()
        guard(members[0], feed.probe(), settings.guard)
        for member in members:
            member.to(device)

        module = _engine(members, feed, rehearsal, settings, trainer, saved.get("engine"))
        engine = "fused" if isinstance(module, FusedEngine) else "plain"
        shards = ", data in shards" if feed.is_sharded else ""
        console.note(
            f"Training {len(members)} x {type(members[0]).__name__} on {device} ({engine} engine{shards}): "
            f"up to {plan.end:,} steps of {sampler.batch_size:,}"
        )
        with console.progress("Training", plan.end * is_first) as show:
            for member in members:
                member.trainer = trainer
            theirs = trainer.callbacks  # type: ignore[attr-defined]
            score = settings.score if callbacks.watch(theirs, "val/crps") else None
            supervisor = Supervisor(
                members, feed, show, score, callbacks.are_foreign(theirs), _race(len(members), settings, sampler)
            )
            facts = {"engine": engine, "data": settings.fingerprint, "last": plan.last}
            saver = checkpoints.Checkpoints(settings.checkpoint, plan, facts, feed.share)
            _add_callbacks(trainer, module, feed, settings, supervisor, saver)
            resume = settings.checkpoint if saved else None
            with saver.deferring_signals(), refusals_explained():
                trainer.fit(module, **_loaders(module, feed), ckpt_path=resume, weights_only=True)

    for member in members:
        member.eval()
        member.trainer = None
    if unsaved := python_state.changed(untrained, python_state.settings(members[0])):
        console.warn(
            f"training changed {listing(unsaved, 3)} in {type(members[0]).__name__}, which is not saved. "
            "If predictions depend on it, a loaded model will differ: keep it in a buffer."
        )
    before_refit = supervisor.best if supervisor.validates and plan.step > (plan.main_ended or plan.step) else None
    return Training(
        engine,
        device,
        plan.step,
        saved.get("step", 0),
        supervisor.seconds,
        supervisor.loss,
        supervisor.history,
        before_refit,
        is_first,
        plan.last,
        supervisor.race.dropped if supervisor.race else None,
    )


def _race(members: int, settings: Settings, sampler: Sampler) -> Race | None:
    """It takes several folds of each variant to judge them."""
    is_wanted = settings.recipe.race and settings.recipe.patience and sampler.held_out.numel()
    folds, rest = divmod(members, settings.variants)
    return Race(settings.variants) if is_wanted and settings.variants > 1 and folds >= 3 and not rest else None


def _plan(sampler: Sampler, settings: Settings) -> Plan:
    length, limit = sampler.steps_per_epoch, settings.limit_train_batches
    if limit is not None:
        length = max(1, min(length, limit if isinstance(limit, int) else int(limit * length)))
    refit = sampler.refit if sampler.held_out.numel() else 0.0
    plan = Plan.make(settings.recipe, length, refit, settings.max_epochs, settings.max_steps)
    plan.accumulate = settings.accumulate_grad_batches
    plan.check_every = settings.check_val_every_n_epoch or plan.check_every
    return plan


def _saved_facts(settings: Settings) -> dict[str, Any]:
    if settings.checkpoint is None or not settings.checkpoint.exists():
        return {}
    facts = checkpoints.read(settings.checkpoint)["ogive"]
    if facts["data"] != settings.fingerprint:
        raise OgiveError(
            "the data has changed since this run was interrupted, so it cannot be resumed. "
            "Restore the data, or start a new run."
        )
    return facts


def _engine(
    members: Sequence[Module], feed: Feed, rehearsal: Rehearsal, settings: Settings, trainer: Any, earlier: str | None
) -> lightning.LightningModule:
    """The choice follows from the config and the planned steps alone, never from a timing or the cache."""
    hooks = own_hooks(type(members[0]))
    if hooks and len(members) > 1:
        raise OgiveError(
            f"{type(members[0]).__name__} overrides {listing(hooks)}, which can be honoured for one member only. "
            "Set model.members=1."
        )
    wanted = earlier or settings.engine
    if settings.shared and wanted == "plain":
        raise OgiveError("strategy=members runs on the fused engine. For engine=plain, use strategy=ddp.")
    wanted, other = ("fused", "strategy=ddp") if settings.shared else (wanted, "engine=plain")
    obstacle = _obstacle(hooks, feed, trainer)
    is_short = feed.plan.end * len(members) < _WORTH_COMPILING
    if wanted == "fused" and obstacle:
        raise OgiveError(f"the fused engine cannot run: {obstacle}. Use {other}.")
    doubt = callbacks.expecting_batches(trainer.callbacks)
    if wanted == "fused" and doubt:
        console.warn(f"{doubt}. Use engine=plain if it must see every step.")
    if wanted == "fused" or (wanted == "auto" and not (obstacle or doubt or is_short)):
        try:
            return FusedEngine(
                members, feed, rehearsal, settings.seed, trainer.precision == "bf16-mixed", bool(earlier)
            )
        except (OgiveError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # a plugin may do anything, and so may a torch that is newer than the tracer
            reason = (
                first_line(error)
                if isinstance(error, NotCompilable | Differs)
                else f"{type(error).__name__}: {first_line(error)}"
            )
            if wanted == "fused":
                fix = "The run began on it, and must end on it." if earlier else f"Use {other}."
                raise OgiveError(f"the fused engine cannot run: {reason}. {fix}") from error
            console.warn(f"training uncompiled on the plain engine, which is slower: {reason}.")
    elif wanted == "auto" and (obstacle or doubt):
        console.note(f"Using the plain engine: {obstacle or doubt}.")
    if hooks:
        return members[0]
    # A scaled gradient may overflow, and only Lightning knows to skip that step.
    tables = (
        large_tables(members[0], feed.probe()) if feed.plan.recipe.is_ours and trainer.precision != "16-mixed" else []
    )
    is_looped = len(members) == 1 or tables or (feed.device.type == "cpu" and recurrent_layers(members))
    return PlainEngine(members, feed, not is_looped and can_step_together(rehearsal.hold_vmapped), tables)


def _obstacle(hooks: list[str], feed: Feed, trainer: lightning.Trainer) -> str | None:
    """Why this run cannot be fused, if the config tells."""
    precisions = ["32-true"] if feed.device.type == "cpu" else ["32-true", "bf16-mixed"]
    if hooks:
        return f"the plugin overrides {listing(hooks)}"
    if isinstance(trainer.strategy, lightning.pytorch.strategies.ParallelStrategy):
        return "strategy=ddp needs Lightning's own backward pass"
    if trainer.precision not in precisions:
        return f"trainer.precision={trainer.precision} is not compiled on this device"
    if not feed.plan.recipe.is_ours:
        is_named = feed.plan.recipe.build or feed.plan.recipe.scheduler
        return "it has no rule for " + ("a _target_ in optim" if is_named else f"the optimiser {feed.plan.recipe.name}")
    if feed.plan.accumulate > 1:
        return "trainer.accumulate_grad_batches needs Lightning's own backward pass"
    return callbacks.needing_steps(trainer.callbacks)  # type: ignore[attr-defined]


def _add_callbacks(
    trainer: Any,
    module: lightning.LightningModule,
    feed: Feed,
    settings: Settings,
    supervisor: Supervisor,
    saver: checkpoints.Checkpoints,
) -> None:
    """Ours go first, so that the user's see up-to-date counts and losses."""
    ours: list[lightning.Callback] = [supervisor, saver]
    if not isinstance(module, FusedEngine):
        sets_rate = isinstance(module, Engine) or "configure_optimizers" not in own_hooks(type(module))  # type: ignore[arg-type]
        ours.insert(0, PlainSteps(feed, settings.seed, sets_rate))
        if not isinstance(module, Engine):
            _lend_recipe(trainer, module, feed, sets_rate)
    feed.pauses = list(filter(None, map(steps_between_saves, trainer.callbacks)))
    trainer.callbacks[:0] = ours
    if not supervisor.validates:
        trainer.limit_val_batches = 0
    trainer.check_val_every_n_epoch = feed.plan.check_every


def _lend_recipe(trainer: Any, plugin: Any, feed: Feed, optimizer: bool) -> None:
    """A plugin that runs Lightning's loop itself still gets what `optim.` says, wherever it does not overrule it."""
    recipe = feed.plan.recipe
    if optimizer:
        plugin.configure_optimizers = lambda: recipe.optimizer(plugin.parameters(), can_fuse(trainer))
    if optimizer and plugin.automatic_optimization and recipe.clip:
        trainer.gradient_clip_val = recipe.clip


class _HeldOut:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __iter__(self) -> Any:
        return self._feed.examples(self._feed.sampler.held_out[0])


def _loaders(module: lightning.LightningModule, feed: Feed) -> dict[str, Any]:
    """An engine has its own. A plugin that runs the loop itself gets one member's batches."""
    if isinstance(module, Engine):
        return {}
    return {"train_dataloaders": Steps(feed, single=True), "val_dataloaders": _HeldOut(feed)}
