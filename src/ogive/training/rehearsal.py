"""Before training, checks a few steps of a faster way of running against the plugin itself, in eager torch.

Both run on copies, on the CPU. Whatever the faster way mishandles shows as a difference, so no list of cases is needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ogive import native
from ogive.core import Batch, first_line, listing
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system import console
from ogive.training import python_state, runners
from ogive.training.feed import Block, Feed
from ogive.training.members import Tensors, losses_of, named_tensors, part, twin_of
from ogive.training.members_step import MembersStep, StepInputs
from ogive.training.muon import make_steady
from ogive.training.optimizers import rates_of
from ogive.training.phases import Phase
from ogive.training.schedules import Schedule, set_up
from ogive.training.step import Differs

_REHEARSED_STEPS = 3  # the later ones show whether what a step leaves behind is used
_RATE = 0.05  # moves the weights far beyond rounding errors, yet not so far that those errors grow
_TOLERANCE = 0.05  # of a tensor's change. Rounding can move a value across a kink of ReLU or of the pinball loss
_ROUNDING = 1e-6  # of a tensor's size, for one that hardly changes
_SUMS_OVER_GRADIENTS = 100
_CONSTANT_DRAW = 0.3  # above the usual rates of dropout, so that units stay; not 0.5, which is a normal draw of 0


class _ConstantRandomness(native.keyed_randomness):
    """Makes every random number the same, since `vmap` and a loop share out a stream in different ways."""

    def __init__(self, *_: Any) -> None:
        super().__init__(0)

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.full(tuple(shape), _CONSTANT_DRAW)


class Rehearsal:
    """The members, recipe and batches that are rehearsed, and the check of a result. `feed` must be on the CPU.

    The first members stand for all: one of each variant, and at least two.
    """

    def __init__(self, members: Sequence[Module], feed: Feed) -> None:
        self.members = members[: max(2, members[0].variants)]
        self.feed = feed
        recipe = feed.plan.recipe
        rate = min(recipe.lr, _RATE) if recipe.name == "sgd" else _RATE
        # A large eps keeps Adam from blowing a rounding error in a tiny gradient up to a whole step. Large tables
        # get decay and momentum only in the rows looked up, so there is none of either.
        simple = replace(recipe, lr=rate, eps=1.0, betas=(0.0, 0.0), momentum=0.0, weight_decay=0.0)
        self.recipe = (
            simple if recipe.is_ours else replace(simple, name="adam", build=None, scheduler=None, is_the_plugins=False)
        )
        block = feed.block(0, min(_REHEARSED_STEPS, feed.block_length))
        steps = torch.arange(_REHEARSED_STEPS) % len(block.index)  # a short block is repeated
        self.block = Block(0, block.source, block.index[steps, : len(self.members)], block.salts[steps])

    def _twins(self) -> list[Module]:
        """Return fresh copies of the rehearsed members, on the CPU."""
        return [twin_of(member).cpu() for member in self.members]

    def _torch_optimizer(self, twins: list[Module]) -> torch.optim.Optimizer:
        """Return the run's own optimiser for these copies, with the rehearsal's rate and eps."""
        optimizer = Schedule.of(twins, self.feed.plan).optimizer
        set_up(optimizer)
        for group in optimizer.param_groups:
            group.update({"lr": _RATE, "eps": 1.0} if "eps" in group else {"lr": min(group["lr"], _RATE)})
        make_steady(optimizer)
        return optimizer

    def first_batch(self) -> Batch:
        """Return the batch of the first member's first step."""
        return part(next(self.feed.batches(self.block)), 0)

    def check_fused(
        self, step: MembersStep, inputs: StepInputs, compiled: runners.Native | None = None, together: bool = False
    ) -> None:
        """Raise `Differs` unless one phase of the fused step, `compiled` or as it is written, agrees."""
        phase, members = step.phase, len(self.members)
        steps = phase.first["step"] + np.arange(_REHEARSED_STEPS)
        steps = np.where(phase.holds(step.counts(steps)), steps, steps[0])  # a short phase repeats its first step
        rates = rates_of(self._torch_optimizer(self._twins()[:1])) if step.schedule else {}
        shared, each = self.block.source.tensors, inputs.of(phase, self.block, rates | {"step": steps}, self.recipe)
        state = {name: value[:members].clone() for name, value in step.state.items()}
        if compiled:
            compiled(shared, each, state)
        else:
            with _ConstantRandomness():
                runners.Uncompiled(step.with_state(state), together)(shared, each)
        results = [step.layout.named_views(part(state, position)) for position in range(members)]
        self._compare(results, steps, keys=each["key"] if compiled else None, is_traced=bool(step.schedule))

    def check_uncompiled(self, inputs: StepInputs) -> bool:
        """Check the fused step that an accelerator would run, and return whether the members can take it together."""
        steps = MembersStep(self._twins(), self.feed.plan, self.block.source, self.feed.probe()).in_phases()

        def rehearse(together: bool) -> None:
            for step in steps:
                self.check_fused(step, inputs, together=together)

        if len(self.members) > 1 and not steps[0].schedule and can_step_together(lambda: rehearse(together=True)):
            return True
        rehearse(together=False)
        return False

    def check_vmap(self) -> None:
        """Raise an error unless the plain engine can run all members in one pass of `vmap`."""
        phase = Phase({"step": 0})
        with at_step(*phase.step_and_epoch(self.feed.plan.steps_per_epoch)):
            weighted_losses(self._twins()[0], self.first_batch())
        if phase.conditions:
            raise Differs("what it does changes with the step")
        twins, steps = self._twins(), np.arange(_REHEARSED_STEPS)
        self._train(twins, steps, together=True)
        self._compare([named_tensors(twin) for twin in twins], steps)

    def _compare(
        self, results: Sequence[Tensors], steps: np.ndarray, keys: Tensor | None = None, is_traced: bool = False
    ) -> None:
        """Raise `Differs` unless each member's tensors end as in `results` when it takes those steps by itself.

        `keys` [S, M] are those from which a compiled step drew its random numbers. If the run's own optimiser
        `is_traced`, that is the one used.
        """
        twins = self._twins()
        starts = [{name: value.detach().clone() for name, value in named_tensors(twin).items()} for twin in twins]
        for position, twin in enumerate(twins):
            settings, random_states = python_state.settings(twin), python_state.random_states(twin)
            with python_state.new_generators() as made:
                after_first, *_, after_last = self._train(
                    [twin], steps, first_position=position, keys=keys, is_traced=is_traced
                )
            if drawn_from := made + python_state.changed(random_states, python_state.random_states(twin)):
                raise Differs(f"a step draws from {drawn_from[0]}, which would happen only once. torch.rand would do")
            # A cache that the first step fills is no change.
            if changed := python_state.changed(after_last, after_first) + python_state.changed(settings, after_last):
                names = listing(dict.fromkeys(changed), 3)
                raise Differs(f"a step changes {names} in Python, which would run only once. A buffer would do")
        for start, twin, result in zip(starts, twins, results, strict=True):
            expected = named_tensors(twin)
            changes = [weight.detach() - start[name] for name, weight in twin.named_parameters() if name in start]
            size = rounding_of(changes)
            for name in start:
                if name not in expected or not agree(start[name], expected[name], result[name], size):
                    raise Differs(f"after {_REHEARSED_STEPS} steps, its {name} is not what eager torch makes it")

    def _train(
        self,
        twins: list[Module],
        steps: np.ndarray,
        first_position: int = 0,
        together: bool = False,
        keys: Tensor | None = None,
        is_traced: bool = False,
    ) -> list[dict[str, Any]]:
        """Train copies of consecutive members with torch.optim. Return the first's attributes after each step."""
        positions = slice(first_position, first_position + len(twins))
        weights_by_twin = [[weight for weight in twin.parameters() if weight.requires_grad] for twin in twins]
        all_weights = [weight for weights in weights_by_twin for weight in weights]
        optimizer = self._torch_optimizer(twins) if is_traced else self.recipe.optimizer(all_weights, fused=False)
        snapshots = []
        for number, (step, batch) in enumerate(zip(steps.tolist(), self.feed.batches(self.block), strict=True)):
            optimizer.zero_grad()
            with _ConstantRandomness() if keys is None else native.keyed_randomness(keys[number, first_position]):
                losses, _ = losses_of(twins, part(batch, positions), self.feed.plan.counts_at(step), together)
                losses.sum().backward()  # a checkpointed layer draws again here
            if self.recipe.clip:
                for weights in weights_by_twin:
                    nn.utils.clip_grad_norm_(weights, self.recipe.clip)
            for state in optimizer.state.values() if is_traced else ():
                state.get("step", torch.zeros(())).fill_(step)  # a later phase is rehearsed at its own count
            optimizer.step()
            snapshots.append(python_state.snapshot(twins[0]))
        return snapshots


def can_step_together(rehearse: Callable[[], None]) -> bool:
    """Run a rehearsal of `vmap` over the members, and tell whether it passed. If not, say why."""
    try:
        rehearse()
    except Exception as error:  # whatever vmap cannot do, the loop may
        console.note(f"The members take their steps one after another: {first_line(error)}.")
        return False
    return True


def rounding_of(gradients: Sequence[Tensor]) -> float:
    """Return the size of the sums whose rounding is all there is to a gradient that should be 0, as before a norm."""
    return _SUMS_OVER_GRADIENTS * float(nn.utils.get_total_norm(gradients).nan_to_num())


def agree(start: Tensor, expected: Tensor, result: Tensor, size: float = 0.0) -> bool:
    """Tell whether a tensor has changed as expected. `size` is that of other numbers whose rounding reaches it."""
    if expected.shape != result.shape:
        return False
    precise = torch.promote_types(expected.dtype, torch.float64)  # complex for a complex tensor
    start, expected, result = (tensor.detach().to(precise).nan_to_num(0, 0, 0) for tensor in (start, expected, result))
    allowed = _TOLERANCE * (expected - start).norm() + _ROUNDING * (1 + size + start.norm())
    return bool((result - expected).norm() <= allowed)
