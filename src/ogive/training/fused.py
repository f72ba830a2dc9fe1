"""The fused engine: Lightning hands over a block of index batches, and the steps run with no Python between them."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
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
from ogive.training.members import Tensors, part, pin_recurrent_weights
from ogive.training.members_step import MembersStep, StepInputs
from ogive.training.phases import Counts
from ogive.training.rehearsal import Rehearsal
from ogive.training.state_layout import optimizer_state
from ogive.training.step import Differs
from ogive.training.validation import CompiledValidation


class FusedEngine(Engine):
    """Trains members that are on the feed's device. Making one raises `NotCompilable` or `Differs` if it cannot.

    A `resumed` run cannot change its engine, so a difference from eager torch is then only a warning.
    """

    def __init__(
        self, members: Sequence[Module], feed: Feed, rehearsal: Rehearsal, seed: int, bfloat16: bool, resumed: bool
    ) -> None:
        super().__init__(members, feed)
        self.automatic_optimization = False
        self._bfloat16 = bfloat16
        self._is_compiled = runners.is_compiled(feed.device)
        if self._is_compiled:
            toolchain.compiler()  # fail before any work if there is none
        self._inputs = StepInputs(self._plan, seed, len(members))
        self._wants_to_stop = torch.zeros(len(members), dtype=torch.bool)  # for each member, whether its rank does
        self._steps_logged = Counter[str]()  # how many steps each `logged/` sum holds

        first_block = feed.block(0, 1)
        step = MembersStep(members, self._plan, first_block.source, feed.probe(), bfloat16)
        self._state, self.schedule = step.state, step.schedule
        if self.schedule:
            self.schedule.require_validation(feed.validates)
        self.loss_sum = self._state["loss"]
        if self._keeps_averages:
            self._state["average"] = self._state["weights"].clone()
        self._steps = step.in_phases()
        self._runners = self._rehearsed_runners(first_block, rehearsal, resumed)

        if self._is_compiled and (most_steps := self._runners[0].most_steps) < feed.block_length:
            feed.pauses.append(most_steps)
        pin_recurrent_weights(members)
        step.layout.bind(members, self._state)
        self._python_settings = [python_state.settings(member) for member in members]
        self._validation: CompiledValidation | None = None
        if self._is_compiled and feed.validates and not feed.is_sharded:
            with suppress(NotCompilable):  # eager validation is only slower
                self._validation = CompiledValidation(step, members, feed, first_block.source.tensors)

    def _rehearsed_runners(self, block: Block, rehearsal: Rehearsal, resumed: bool) -> list[Any]:
        """Return a runner for each phase, once it has agreed with eager torch. `block` shows the inputs' shapes."""
        shared = block.source.tensors
        examples = [
            (step, self._inputs.of(step.phase, block, step.counts(np.array([step.phase.first["step"]]))))
            for step in self._steps
        ]
        compiled = [runners.Native(step, shared, each) for step, each in examples] if self._is_compiled else []
        together = False
        try:
            # Hooks are refused outright, since one such as a clamp may do nothing until long after the rehearsal.
            if hooked := [name for name, weight in self._members[0].named_parameters() if any(gradient_hooks(weight))]:
                raise Differs(f"it would not call the gradient hooks of {listing(hooked, 3)}")
            if self._is_compiled:
                for step, runner in zip(self._steps, compiled, strict=True):
                    rehearsal.check_fused(step, self._inputs, runner)
            else:
                together = rehearsal.check_uncompiled(self._inputs)
        except Differs as difference:
            if not resumed:
                raise
            console.warn(f"this run began on the fused engine, and goes on there, although {difference}.")
        if self._is_compiled:
            return compiled
        local_state, is_sharded = part(self._state, self._feed.share.local), self._feed.is_sharded
        return [
            runners.on_accelerator(step.with_state(local_state), together, shared, self._local_inputs(each), is_sharded)
            for step, each in examples
        ]

    def _local_inputs(self, each: Tensors) -> Tensors:
        """Cut the steps' inputs down to this rank's members."""
        return each | {name: each[name][:, self._feed.share.local] for name in ("index", "key")}

    def train_dataloader(self) -> Feed:
        return self._feed

    def configure_optimizers(self) -> None:
        return None  # the update is part of the step

    def training_step(self, block: Block, batch_idx: int) -> None:
        device, plan, share = self._feed.device, self._plan, self._feed.share
        if not self._is_compiled:  # these runners draw from the device's generator, which a resumed run must repeat
            seeding.seed(device, self._inputs.device_seed(block.start))
        # The step has its own autocast, around the forward pass alone.
        with torch.autocast(device.type, enabled=False) if self._bfloat16 else nullcontext():
            for phase_number, piece in self._split_by_phase(block):
                step, runner = self._steps[phase_number], self._runners[phase_number]
                each = self._inputs.of(step.phase, piece, self._counts(step, piece.step_numbers))
                if self._is_compiled:
                    runner(piece.source.tensors, each, only=self._feed.active_members())
                else:
                    runner(piece.source.tensors, self._local_inputs(each))
                for name in step.logged_names:
                    self._steps_logged[name] += len(piece.index)

        epoch_end = plan.epoch_end()
        plan.step += len(block.index)
        count_steps(self, plan.step)
        if plan.step == epoch_end and plan.checks_at(epoch_end):
            share.pool(self._state | {"wants_to_stop": self._wants_to_stop})
            share.pooled_at = epoch_end

    def _counts(self, step: MembersStep, steps: np.ndarray) -> Counts:
        """Return the counts of the next steps, with the rates that a torch optimiser has at them."""
        if not self.schedule:
            return step.counts(steps)
        counts = {**self.schedule.run_through(steps), "step": steps}
        if not step.phase.holds(counts).all():
            raise OgiveError("the scheduler has switched momentum or weight decay on or off. Use engine=plain.")
        return counts

    def _split_by_phase(self, block: Block) -> Iterator[tuple[int, Block]]:
        """Cut a block where the phase changes, and yield each piece with the number of its phase."""
        if len(self._steps) == 1:
            yield 0, block
            return
        step_numbers = block.step_numbers
        phase_numbers = np.argmax([step.phase.holds(step.counts(step_numbers)) for step in self._steps], 0)
        changes = (np.flatnonzero(np.diff(phase_numbers)) + 1).tolist()
        for start, stop in itertools.pairwise([0, *changes, len(step_numbers)]):
            piece = Block(block.start + start, block.source, block.index[start:stop], block.salts[start:stop])
            yield int(phase_numbers[start]), piece

    def on_train_batch_end(self, *_: Any) -> None:
        """Put off one rank's wish to stop, such as a timer's, until the ranks next pool and can all stop."""
        share = self._feed.share
        if share.ranks > 1:
            all_stop = share.pooled_at == self._plan.step and bool(self._wants_to_stop.any())
            self._wants_to_stop[share.local] |= self.trainer.should_stop
            self.trainer.should_stop = all_stop

    def validation_step(self, batch: int, batch_idx: int) -> Tensor:
        if self._validation:
            losses = self._validation(self._feed.active_members())
        else:
            losses = super().validation_step(batch, batch_idx)
        self._feed.share.pool({"losses": losses})
        return losses

    def on_validation_end(self) -> None:
        super().on_validation_end()
        if self.schedule and self.schedule.follows_validation:
            self.schedule.after_validation(float(self.trainer.callback_metrics["val/loss"]))

    def weights_and_averages(self) -> list[tuple[Tensor, Tensor]]:
        return [(self._state["weights"], self._state["average"])] if self._keeps_averages else []

    def take_logged(self) -> dict[str, float]:
        for name, steps in self._steps_logged.items():
            sums = self._state[f"logged/{name}"]
            self.logbook.add({name: sums.mean() / steps})
            sums.zero_()
        self._steps_logged.clear()
        return super().take_logged()

    def check_python_settings(self) -> None:
        for member, before in zip(self._members, self._python_settings, strict=True):
            if changed := python_state.changed(before, python_state.settings(member)):
                raise OgiveError(
                    f"a callback has changed {listing(changed, 3)}, which the fused engine read once. "
                    "Use engine=plain, or keep it in a buffer and change that in place."
                )

    def signature(self) -> list[Any]:
        """Describe also where each weight lies and whether it is frozen or hooked, since the step read that once."""
        weights = [(x.data_ptr(), x.requires_grad, gradient_hooks(x)) for x in self.members.parameters()]
        layer_hooks = sum(map(count_hooks, self.members.modules()))
        return [super().signature(), weights, layer_hooks]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["moments"] = optimizer_state(self._state)
        if self.schedule:
            checkpoint["schedule"] = self.schedule.state_dict(), self.schedule.settings()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name, value in optimizer_state(self._state).items():
            value.copy_(checkpoint["moments"][name])
        if self.schedule:
            self.schedule.resume(*checkpoint["schedule"])
