"""Each member's loss on its own held-out examples: in eager torch, or as a compiled pass like the fused step."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ogive import native
from ogive.plugin import Module, at_step, weighted_losses
from ogive.training.feed import Feed
from ogive.training.members import Tensors
from ogive.training.step import Step

_MOST_VALIDATED = 4096  # examples per member; the same ones each time, which is enough to compare its epochs


def _examples(feed: Feed) -> Tensor:
    held_out = feed.sampler.held_out
    return held_out[:, :: math.ceil(held_out.shape[1] / _MOST_VALIDATED)]


@torch.no_grad()
def held_out_losses(
    members: Sequence[Module],
    feed: Feed,
    log: Callable[[dict[str, Any]], None] | None = None,
    only: Sequence[int] | None = None,
    skip: int = 0,
) -> Tensor:
    """[M] weighted means, for the first members or all of them, in evaluation mode. With `only`, others get 0.

    They see the counts of the run's end throughout, so that a loss that warms up does not favour early weights.
    `skip` leaves out so many of the first examples.
    """
    losses = []
    for place, (member, index) in enumerate(zip(members, _examples(feed), strict=False)):
        if only is not None and place not in only:
            losses.append(torch.zeros((), device=feed.device))
            continue
        sums = []
        for batch in feed.examples(index[skip:]):
            with at_step(*feed.plan.last) as logged:
                sums.append((weighted_losses(member, batch).sum(), batch.weight.sum()))
            if log:
                log(
                    {
                        name if name.startswith(("val/", "val_")) else f"val/{name.removeprefix('train/')}": x
                        for name, x in logged.items()
                    }
                )
        loss, weight = (torch.stack(column).sum() for column in zip(*sums, strict=True))
        losses.append(loss / weight.clamp(min=1e-30))
    return torch.stack(losses)


class CompiledValidation:
    """`held_out_losses` on the CPU, with no Python between members. Raises `NotCompilable` if the two disagree."""

    def __init__(self, step: Step, members: Sequence[Module], feed: Feed, shared: Tensors) -> None:
        index, size = _examples(feed), feed.sampler.batch_size
        places = torch.arange(math.ceil(index.shape[1] / size) * size).view(-1, size)
        self._each = {
            "index": index[:, places % index.shape[1]].transpose(0, 1).contiguous(),
            "counts": (places < index.shape[1]).float().unsqueeze(1).expand(-1, len(index), -1),
            "key": torch.zeros(len(places), len(index), dtype=torch.int64),
        }
        self._own = {name: value for name, value in step.state.items() if name not in step.moments}
        self._own["loss"], self._shared = torch.zeros(len(index), 2), shared
        logged: dict[str, Any] = {}
        first = max(len(places) - 2, 0)  # the check takes the last two batches, of which one may be short
        with evaluating(members), torch.random.fork_rng(devices=[]):
            expected = held_out_losses(members[:2], feed, logged.update, skip=first * size)
        if logged:
            raise native.NotCompilable("it logs")
        with evaluating([step.member]), at_step(*feed.plan.last):
            self._program = native.compile_step(step.judge, self._own, shared, self._each)
        if not torch.allclose(self(range(len(expected)), first)[:2], expected, rtol=1e-3, atol=1e-6, equal_nan=True):
            raise native.NotCompilable("its compiled validation disagrees with eager torch")

    def __call__(self, only: Sequence[int], first: int = 0) -> Tensor:
        sums, each = self._own["loss"].zero_(), {name: value[first:] for name, value in self._each.items()}
        self._program.run(self._own, self._shared, each, torch.get_num_threads(), only)
        return sums[:, 0] / sums[:, 1].clamp(min=1e-30)


@contextmanager
def evaluating(members: Sequence[Module]) -> Iterator[None]:
    layers = [layer for member in members for layer in member.modules() if layer.training]
    for layer in layers:
        object.__setattr__(layer, "training", False)  # nn.Module's own is slow enough to show in short runs
    try:
        yield
    finally:
        for layer in layers:
            object.__setattr__(layer, "training", True)
