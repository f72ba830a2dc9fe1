"""The fused engine: Lightning hands over a block of index batches, and the steps run with no Python between them."""

import copy
import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive.core import OgiveError, listing
from ogive.native import NotCompilable, toolchain
from ogive.plugin import Module
from ogive.system import console, seeding
from ogive.system.torch_private import count_hooks, gradient_hooks
from ogive.training import python_state, runners
from ogive.training.engine import Engine
from ogive.training.feed import Block, Feed
from ogive.training.lightning_private import count_steps
from ogive.training.members import Tensors, part
from ogive.training.recipe import Recipe
from ogive.training.rehearsal import STEPS, Differs, Rehearsal, Steady, can_step_together, refuse_gradient_hooks
from ogive.training.step import Step, pin_recurrent_weights
from ogive.training.validation import CompiledValidation

_MOST_PHASES = 6
_MOST_STEPS = 10_000_000  # that are sorted into phases


def is_compiled(device: torch.device) -> bool:
    return device.type == "cpu"


class FusedEngine(Engine):
    """Raises `NotCompilable` or `Differs` where it cannot run. The members must be on the feed's device.

    A `resumed` run cannot change its engine, so a difference is then only a warning.
    """

    def __init__(
        self,
        members: Sequence[Module],
        feed: Feed,
        rehearsal: Rehearsal,
        seed: int,
        half: bool = False,
        resumed: bool = False,
    ) -> None:
        super().__init__(members, feed)
        self.automatic_optimization = False
        self._half, self._is_compiled = half, is_compiled(feed.device)
        self._stops = torch.zeros(len(members), dtype=torch.bool)
        self._streams = np.random.SeedSequence([seed, 2]).generate_state(len(members)).astype(np.int64) << 30
        if self._is_compiled:
            toolchain.compiler()
        block = feed.block(0, 1)
        self._step = Step(members, feed.plan.recipe, block.source, feed.probe(), half)
        self.loss_sum, shared = self._step.state["loss"], block.source.tensors
        if self._averages:
            self._step.state["average"] = self._step.state["weights"].clone()
        self._phases, self._logged_steps = self._phases_of(self._step), Counter[str]()
        firsts = [self._each(step, block, np.array([step.phase.first])) for step in self._phases]
        compiled = [
            runners.Native(step, shared, each)
            for step, each in zip(self._phases, firsts, strict=True)
            if self._is_compiled
        ]
        together = False
        try:
            refuse_gradient_hooks(members[0])
            if compiled:
                self._rehearse(rehearsal, self._phases, compiled)
            else:
                together = self._rehearse_uncompiled(rehearsal, len(members) > 1)
        except Differs as difference:
            if not resumed:
                raise
            console.warn(f"this run began on the fused engine, and goes on there, although {difference}.")
        self._runners: list[Any] = compiled or [
            runners.on_accelerator(self._own_part(step), together, shared, self._own_each(each), feed.is_sharded)
            for step, each in zip(self._phases, firsts, strict=True)
        ]
        pin_recurrent_weights(members)
        self._step.adopt(members)
        self._settings = [python_state.settings(member) for member in members]
        self._validation: CompiledValidation | None = None
        if compiled and feed.sampler.held_out.numel() and not feed.is_sharded:
            with suppress(NotCompilable):  # eager validation is only slower
                self._validation = CompiledValidation(self._step, members, feed, shared)

    def _phases_of(self, step: Step) -> list[Step]:
        phases = [step.from_step(0, self._plan.steps_per_epoch)]
        left = np.arange(min(self._plan.end, _MOST_STEPS) if phases[0].phase.conditions else 0)
        while len(left := left[~phases[-1].phase.holds(left)]) or (
            phases[0].phase.conditions and self._plan.end > _MOST_STEPS
        ):
            if len(phases) == _MOST_PHASES or not len(left):
                raise Differs(
                    "it needs global_step or current_epoch as a Python number, as math.exp does. torch.exp does not"
                )
            phases.append(step.from_step(int(left[0]), self._plan.steps_per_epoch))
        return phases

    def _rehearse(
        self, rehearsal: Rehearsal, phases: list[Step], compiled: list[runners.Native] | None, together: bool = False
    ) -> None:
        for number, step in enumerate(phases):
            steps = np.arange(step.phase.first, step.phase.first + STEPS)
            steps = np.where(step.phase.holds(steps), steps, step.phase.first)
            each, shared = self._each(step, rehearsal.block, steps, rehearsal.recipe), rehearsal.block.source.tensors
            trial = copy.copy(step)
            trial.state = {name: value[: len(rehearsal.members)].clone() for name, value in step.state.items()}
            if compiled:
                compiled[number](shared, each, trial.state)
            else:
                with Steady():
                    runners.Uncompiled(trial, together)(shared, each)
            found = [step.named(part(trial.state, position)) for position in range(len(rehearsal.members))]
            rehearsal.hold(found, steps, each["key"] if compiled else None)

    def _rehearse_uncompiled(self, rehearsal: Rehearsal, together: bool) -> bool:
        """Returns whether the members can take their step together."""
        step = Step(rehearsal.twins(), self._plan.recipe, rehearsal.block.source, rehearsal.feed.probe())
        phases = self._phases_of(step)
        if together and can_step_together(lambda: self._rehearse(rehearsal, phases, None, together=True)):
            return True
        self._rehearse(rehearsal, phases, None)
        return False

    def _each(self, step: Step, block: Block, steps: np.ndarray, trial: Recipe | None = None) -> Tensors:
        start, count = int(steps[0]), len(steps)
        rates = np.full(count, trial.lr) if trial else self._plan.rates(start, start + count)
        each = {
            "index": block.index,
            "salt": block.salts,
            "coefficients": (trial or self._plan.recipe).coefficients(start, rates),
        }
        each["key"] = torch.from_numpy(steps[:, None] + self._streams[: block.index.shape[1]])
        return each | ({"numbers": step.phase.values(steps)} if step.phase.numbers else {})

    def train_dataloader(self) -> Feed:
        return self._feed

    def averaged(self) -> list[tuple[Tensor, Tensor]]:
        return [(self._step.state["weights"], self._step.state["average"])] if self._averages else []

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, block: Block, batch_idx: int) -> None:
        steps = np.arange(block.start, block.start + len(block.index))
        which = np.argmax([step.phase.holds(steps) for step in self._phases], 0) if len(self._phases) > 1 else 0 * steps
        if (
            not self._is_compiled
        ):  # these runners draw from the device's generator, which a resumed run must find the same
            seeding.seed(self._feed.device, block.start + int(self._streams[0]))
        # The step has its own autocast, around the forward pass alone.
        with torch.autocast(self._feed.device.type, enabled=False) if self._half else nullcontext():
            for start, stop in itertools.pairwise([0, *np.flatnonzero(np.diff(which)) + 1, len(steps)]):
                step, own = (
                    self._phases[which[start]],
                    block._replace(index=block.index[start:stop], salts=block.salts[start:stop]),
                )
                run, each = self._runners[which[start]], self._each(step, own, steps[start:stop])
                if self._is_compiled:
                    run(block.source.tensors, each, only=self._feed.busy())
                else:
                    run(block.source.tensors, self._own_each(each))
                self._logged_steps.update(dict.fromkeys(step.logged, stop - start))
        plan, end = self._plan, self._plan.epoch_end()
        plan.step += len(block.index)
        count_steps(self, plan.step)
        if plan.step == end and plan.checks_at(end):
            self._feed.share.pool(self._step.state | {"stops": self._stops})
            self._feed.share.met_at = end

    def on_train_batch_end(self, *_: Any) -> None:
        """A timer on one rank stops them all, at their next meeting."""
        if (share := self._feed.share).ranks > 1:
            is_agreed = share.met_at == self._plan.step and bool(self._stops.any())
            self._stops[share.own] |= self.trainer.should_stop
            self.trainer.should_stop = is_agreed

    def _own_part(self, step: Step) -> Step:
        own = copy.copy(step)
        own.state = {name: value[self._feed.share.own] for name, value in step.state.items()}
        return own

    def _own_each(self, each: Tensors) -> Tensors:
        return each | {name: each[name][:, self._feed.share.own] for name in ("index", "key")}

    def logged(self) -> dict[str, float]:
        for name, count in self._logged_steps.items():
            self.logbook.add({name: self._step.state[f"logged/{name}"].mean() / count})
            self._step.state[f"logged/{name}"].zero_()
        self._logged_steps.clear()
        return super().logged()

    def heed_settings(self) -> None:
        for member, before in zip(self._members, self._settings, strict=True):
            if changed := python_state.changed(before, python_state.settings(member)):
                raise OgiveError(
                    f"a callback has changed {listing(changed, 3)}, which the fused engine read once. "
                    "Use engine=plain, or keep it in a buffer and change that in place."
                )

    def signature(self) -> list[Any]:
        """The step would also miss a weight that is moved, frozen or hooked."""
        weights = [(x.data_ptr(), x.requires_grad, gradient_hooks(x)) for x in self.members.parameters()]
        return [super().signature(), weights, sum(map(count_hooks, self.members.modules()))]

    def validation_step(self, batch: int, batch_idx: int) -> Tensor:
        losses = self._validation(self._feed.busy()) if self._validation else super().validation_step(batch, batch_idx)
        self._feed.share.pool({"losses": losses})
        return losses

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["moments"] = self._step.moments

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name, value in self._step.moments.items():
            value.copy_(checkpoint["moments"][name])
