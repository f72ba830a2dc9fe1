"""Rehearses the fused step, compiled or not, in each of its phases. A difference raises `Differs`."""

from collections.abc import Sequence

import numpy as np

from ogive.core import listing
from ogive.plugin import Module
from ogive.system.torch_private import gradient_hooks
from ogive.training import runners
from ogive.training.errors import Differs
from ogive.training.members import Tensors, part
from ogive.training.rehearsal import REHEARSED_STEPS, ConstantRandomness, Rehearsal, can_step_together
from ogive.training.step import Step
from ogive.training.step_inputs import StepInputs


def refuse_gradient_hooks(member: Module) -> None:
    """Refuse hooks outright, since one such as a clamp may do nothing until long after the rehearsal."""
    hooked = [name for name, weight in member.named_parameters() if any(gradient_hooks(weight))]
    if hooked:
        raise Differs(f"it would not call the gradient hooks of {listing(hooked, 3)}")


def rehearse_compiled(
    rehearsal: Rehearsal, inputs: StepInputs, steps: Sequence[Step], compiled: Sequence[runners.Native]
) -> None:
    """Check the compiled code of each phase against eager torch."""
    for step, runner in zip(steps, compiled, strict=True):
        _rehearse_phase(rehearsal, inputs, step, compiled=runner)


def rehearse_uncompiled(rehearsal: Rehearsal, inputs: StepInputs, members: int) -> bool:
    """Check the step that an accelerator would run, and return whether the members can take it together."""
    plan = rehearsal.feed.plan
    steps = Step(rehearsal.twins(), plan.recipe, rehearsal.block.source, rehearsal.feed.probe()).in_phases(plan)

    def rehearse(together: bool) -> None:
        for step in steps:
            _rehearse_phase(rehearsal, inputs, step, together=together)

    if members > 1 and can_step_together(lambda: rehearse(together=True)):
        return True
    rehearse(together=False)
    return False


def _rehearse_phase(
    rehearsal: Rehearsal,
    inputs: StepInputs,
    step: Step,
    compiled: runners.Native | None = None,
    together: bool = False,
) -> None:
    phase, members = step.phase, len(rehearsal.members)
    step_numbers = np.arange(phase.first, phase.first + REHEARSED_STEPS)
    step_numbers = np.where(phase.holds(step_numbers), step_numbers, phase.first)  # a short phase repeats its first
    each = inputs.for_rehearsal(phase, rehearsal.block, step_numbers, rehearsal.recipe)
    shared = rehearsal.block.source.tensors
    state: Tensors = {name: value[:members].clone() for name, value in step.state.items()}
    if compiled:
        compiled(shared, each, state)
    else:
        with ConstantRandomness():
            runners.Uncompiled(step.with_state(state), together)(shared, each)
    results = [step.layout.named_views(part(state, position)) for position in range(members)]
    rehearsal.check(results, step_numbers, keys=each["key"] if compiled else None)
