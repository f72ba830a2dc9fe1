"""Computes each member's loss on its held-out examples: in eager torch, or as a compiled pass like the fused step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ogive import native
from ogive.plugin import Module, at_step, weighted_losses
from ogive.training.feed import Feed
from ogive.training.members import Tensors, evaluating
from ogive.training.members_step import MembersStep
from ogive.training.state_layout import optimizer_state

_MOST_VALIDATED = 4096  # examples per member; the same ones each time, which is enough to compare its epochs
_FEWEST_TELLING = 10  # held-out outcomes
_LEAST_WEIGHT = 1e-30  # examples that weigh nothing get a loss of 0, not 0 / 0
_CHECKED_MEMBERS = 2  # the second shows that compiled validation tells members apart
_CHECKED_BATCHES = 2  # the last two: a full one, and one that may be short

_Log = Callable[[dict[str, Any]], None]


@torch.no_grad()
def held_out_losses(
    members: Sequence[Module], feed: Feed, log: _Log | None = None, only: Sequence[int] | None = None, skip: int = 0
) -> Tensor:
    """Return the weighted mean losses [M] of all members or the first few, which must be in evaluation mode.

    `log` is given what they log. Members that are not in `only` get 0. `skip` leaves out the first so many examples.
    """
    losses = []
    for position, (member, index) in enumerate(zip(members, _validated_examples(feed), strict=False)):
        if only is None or position in only:
            losses.append(_mean_loss(member, feed, index[skip:], log))
        else:
            losses.append(torch.zeros((), device=feed.device))
    return torch.stack(losses)


def has_thin_folds(feed: Feed) -> bool:
    """Tell whether some member holds out too little to say when it should stop.

    Only outcomes other than the commonest count: a fold with no yes would reward ever surer answers of no.
    """
    for index in _validated_examples(feed).unique(dim=0):
        targets = torch.cat([batch.target.flatten().cpu() for batch in feed.examples(index)])
        if len(targets) - targets.unique(return_counts=True)[1].max() < _FEWEST_TELLING:
            return True
    return False


def _validated_examples(feed: Feed) -> Tensor:
    """Return evenly spaced held-out examples [M, N]."""
    held_out = feed.sampler.held_out
    stride = math.ceil(held_out.shape[1] / _MOST_VALIDATED)
    return held_out[:, ::stride]


def _mean_loss(member: Module, feed: Feed, index: Tensor, log: _Log | None) -> Tensor:
    losses, weights = [], []
    for batch in feed.examples(index):
        # It sees the counts of the run's end throughout, so that a loss that warms up does not favour early weights.
        with at_step(*feed.plan.final_counts) as logged:
            losses.append(weighted_losses(member, batch).sum())
        weights.append(batch.weight.sum())
        if log:
            log({_validation_name(name): value for name, value in logged.items()})
    return torch.stack(losses).sum() / torch.stack(weights).sum().clamp(min=_LEAST_WEIGHT)


def _validation_name(name: str) -> str:
    return name if name.startswith(("val/", "val_")) else f"val/{name.removeprefix('train/')}"


class CompiledValidation:
    """`held_out_losses` on the CPU, with no Python between members. Raises `NotCompilable` if the two disagree."""

    def __init__(self, step: MembersStep, members: Sequence[Module], feed: Feed, shared: Tensors) -> None:
        self._shared = shared
        self._each = _padded_batches(_validated_examples(feed), feed.sampler.batch_size)
        unused = optimizer_state(step.state)
        self._state = {name: value for name, value in step.state.items() if name not in unused}
        self._state["loss"] = torch.zeros(len(members), 2)  # each member's sums of losses and of weights

        first_checked = max(len(self._each["index"]) - _CHECKED_BATCHES, 0)
        skipped = first_checked * feed.sampler.batch_size
        logged: dict[str, Any] = {}
        with evaluating(members), torch.random.fork_rng(devices=[]):
            expected = held_out_losses(members[:_CHECKED_MEMBERS], feed, log=logged.update, skip=skipped)
        if logged:
            raise native.NotCompilable("it logs")
        with evaluating([step.member]), at_step(*feed.plan.final_counts):
            self._program = native.compile_step(step.validate, self._state, shared, self._each)
        compiled = self(only=range(len(expected)), first_batch=first_checked)[:_CHECKED_MEMBERS]
        if not torch.allclose(compiled, expected, rtol=1e-3, atol=1e-6, equal_nan=True):
            raise native.NotCompilable("its compiled validation disagrees with eager torch")

    def __call__(self, only: Sequence[int], first_batch: int = 0) -> Tensor:
        """Return the losses [M]. Members that are not in `only` get 0."""
        sums = self._state["loss"].zero_()
        each = {name: value[first_batch:] for name, value in self._each.items()}
        self._program.run(self._state, self._shared, each, torch.get_num_threads(), only)
        losses, weights = sums.unbind(1)
        return losses / weights.clamp(min=_LEAST_WEIGHT)


def _padded_batches(examples: Tensor, batch_size: int) -> Tensors:
    """Cut examples [M, N] into the inputs of `MembersStep.validate`. The last batch is filled up from the first."""
    members, count = examples.shape
    batches = math.ceil(count / batch_size)
    places = torch.arange(batches * batch_size).view(batches, batch_size)
    return {
        "index": examples[:, places % count].transpose(0, 1).contiguous(),
        "counts": (places < count).float().unsqueeze(1).expand(-1, members, -1),
        "key": torch.zeros(batches, members, dtype=torch.int64),
    }
