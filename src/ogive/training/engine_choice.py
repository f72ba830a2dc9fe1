"""Chooses the engine, from the config and the planned steps alone: never from a timing or from the cache."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import ParallelStrategy

from ogive.core import OgiveError, first_line, listing
from ogive.native import NotCompilable
from ogive.plugin import Module, own_hooks
from ogive.system import console
from ogive.training import callbacks
from ogive.training.feed import Feed
from ogive.training.fused import FusedEngine
from ogive.training.large_tables import large_table_names
from ogive.training.lightning_private import detects_anomalies
from ogive.training.members import recurrent_layers, twin_of
from ogive.training.optimizers import why_not_traceable
from ogive.training.plain import PlainEngine
from ogive.training.plan import Plan
from ogive.training.rehearsal import Rehearsal, can_step_together
from ogive.training.schedules import Schedule
from ogive.training.setup import Settings
from ogive.training.step import Differs

WORTH_COMPILING = 1000  # member-steps; fewer take less time on the plain engine than compiling does


def build_engine(
    members: Sequence[Module], feed: Feed, rehearsal: Rehearsal, settings: Settings, trainer: Any, began_on: str | None
) -> lightning.LightningModule:
    """Return the fused engine, the plain one, or the plugin itself if it overrides Lightning's hooks.

    `began_on` names the engine of a run that is being resumed.
    """
    plugin = type(members[0])
    hooks = [] if feed.plan.recipe.is_the_plugins else own_hooks(plugin)
    if hooks and len(members) > 1:
        raise OgiveError(
            f"{plugin.__name__} overrides {listing(hooks)}, which can be honoured for one member only. "
            "Set model.members=1."
        )
    wanted = began_on or settings.engine
    if settings.shared and wanted == "plain":
        raise OgiveError("strategy=members runs on the fused engine. For engine=plain, use strategy=ddp.")
    must_fuse = wanted == "fused" or settings.shared
    advice = "Use strategy=ddp." if settings.shared else "Use engine=plain."
    obstacle = _why_not_fusable(members[0], hooks, feed, trainer)
    doubt = callbacks.why_blocks_may_mislead(trainer.callbacks)

    if must_fuse:
        if obstacle:
            raise OgiveError(f"the fused engine cannot run: {obstacle}. {advice}")
        if doubt:
            console.warn(f"{doubt}. Use engine=plain if it must see every step.")
        tries_fused = True
    elif wanted == "auto":
        if obstacle or doubt:
            console.note(f"Using the plain engine: {obstacle or doubt}.")
        tries_fused = not (obstacle or doubt) and feed.plan.end * len(members) >= WORTH_COMPILING
    else:
        tries_fused = False

    if tries_fused:
        try:
            bfloat16 = trainer.precision == "bf16-mixed"
            return FusedEngine(members, feed, rehearsal, settings.seed, bfloat16, resumed=bool(began_on))
        except (OgiveError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # a plugin may do anything, and so may a torch that is newer than the tracer
            if must_fuse:
                advice = "The run began on it, and must end on it." if began_on else advice
                raise OgiveError(f"the fused engine cannot run: {reason_of(error)}. {advice}") from error
            console.warn(f"training uncompiled on the plain engine, which is slower: {reason_of(error)}.")
    return members[0] if own_hooks(plugin) and len(members) == 1 else _plain_engine(members, feed, rehearsal, trainer)


def adopt_plugins_optimizer(members: Sequence[Module], plan: Plan, trainer: Any) -> None:
    """Have the engines use the plugin's `configure_optimizers`, if that is its only hook and they can follow it.

    As in Lightning's loop, there is then no clipping and no averaging. A lone member keeps that loop if a callback may
    expect to be given the plugin.
    """
    is_only_hook = own_hooks(type(members[0])) == ["configure_optimizers"]
    if not is_only_hook or (len(members) == 1 and callbacks.may_do_anything(trainer.callbacks)):
        return
    recipe = replace(plan.recipe, is_the_plugins=True, clip=None, average=0.0)
    try:
        Schedule.of([twin_of(members[0])], replace(plan, recipe=recipe))
    except Exception as error:  # it may use anything of Lightning's
        console.note(f"configure_optimizers needs Lightning's own loop: {first_line(error)}.")
    else:
        plan.recipe = recipe


def _why_not_fusable(member: Module, hooks: list[str], feed: Feed, trainer: Any) -> str | None:
    """Say why this run cannot be fused, as far as the config tells."""
    precisions = ["32-true"] if feed.device.type == "cpu" else ["32-true", "bf16-mixed"]
    if hooks:
        return f"the plugin overrides {listing(hooks)}"
    if any(weight.is_complex() for weight in member.parameters()):
        return "the plugin has complex weights"
    if detects_anomalies(trainer):
        return "trainer.detect_anomaly needs torch's own backward pass"
    if isinstance(trainer.strategy, ParallelStrategy):
        return "strategy=ddp needs Lightning's own backward pass"
    if trainer.precision not in precisions:
        return f"trainer.precision={trainer.precision} is not compiled on this device"
    if not feed.plan.recipe.is_ours and (reason := why_not_traceable(Schedule.of([member], feed.plan).optimizer)):
        return reason
    if feed.plan.accumulate > 1:
        return "trainer.accumulate_grad_batches needs Lightning's own backward pass"
    return callbacks.why_steps_are_needed(trainer.callbacks)


def reason_of(error: Exception) -> str:
    is_explained = isinstance(error, NotCompilable | Differs)
    return first_line(error) if is_explained else f"{type(error).__name__}: {first_line(error)}"


def _plain_engine(members: Sequence[Module], feed: Feed, rehearsal: Rehearsal, trainer: Any) -> PlainEngine:
    # A scaled gradient may overflow, and only Lightning's optimiser step knows to skip it.
    can_update_rows = feed.plan.recipe.is_ours and trainer.precision != "16-mixed"
    table_names = large_table_names(members[0], feed.probe()) if can_update_rows else []
    is_recurrent_on_cpu = feed.device.type == "cpu" and bool(recurrent_layers(members))
    prefers_loop = len(members) == 1 or bool(table_names) or is_recurrent_on_cpu
    together = not prefers_loop and can_step_together(rehearsal.check_vmap)
    return PlainEngine(members, feed, together, table_names)
