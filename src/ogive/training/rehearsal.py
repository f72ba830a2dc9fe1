"""Before training, holds a few steps of a faster way of running against the plugin's own, in eager torch.

Both run on copies, on the CPU. Whatever a way mishandles shows as a difference, so no list of cases is needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ogive import native
from ogive.core import OgiveError, first_line, listing
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system import console
from ogive.system.torch_private import gradient_hooks, pytree
from ogive.training import python_state
from ogive.training.feed import Block, Feed
from ogive.training.members import Tensors, losses_of, named_tensors, part, twin_of
from ogive.training.phases import Phase

STEPS = 3
_ROOM = 0.05  # of a tensor's change. Rounding can move a value across a kink of ReLU or of the pinball loss


class Differs(Exception):
    """A way of running would not train the network as its file says. The message says how."""


class Steady(native.keyed_randomness):
    """Every random number is the same, since `vmap` and a loop share out a stream in different ways."""

    def __init__(self, *_: Any) -> None:
        super().__init__(0)

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.full(tuple(shape), 0.3)


class Rehearsal:
    """`feed` is on the CPU. The first members stand for all: one of each variant, and at least two."""

    def __init__(self, members: Sequence[Module], feed: Feed) -> None:
        self.members, self.feed = members[: max(2, members[0].variants)], feed
        # A large eps keeps Adam from blowing a rounding error in a tiny gradient up to a whole step. Large tables
        # get decay and momentum only in the rows looked up, so there is none of either.
        own = feed.plan.recipe
        rate = min(own.lr, 0.05) if own.name == "sgd" else 0.05
        self.recipe = replace(own, lr=rate, eps=1.0, betas=(0.0, 0.0), momentum=0.0, weight_decay=0.0)
        if not own.is_ours:
            self.recipe = replace(self.recipe, name="adam", build=None, scheduler=None)
        block = feed.block(0, min(STEPS, feed.length))
        steps = torch.arange(STEPS) % len(block.index)
        self.block = Block(0, block.source, block.index[steps, : len(self.members)], block.salts[steps])

    def twins(self) -> list[Module]:
        return [twin_of(member).cpu() for member in self.members]

    def refuse_faults(self) -> None:
        """What no way of running could train."""
        twin, name = twin_of(self.members[0]).cpu(), type(self.members[0]).__name__
        with at_step(0, 0):
            loss = weighted_losses(twin, part(next(self.feed.steps(self.block)), 0)).mean()
        advice = "Look in it for a logarithm or root of 0 or less, or a division by 0."
        if not loss.isfinite():
            raise OgiveError(
                f"the loss of {name} is {float(loss)} before any training, so the rate is not at fault. {advice}"
            )
        named = {key: weight for key, weight in twin.named_parameters() if weight.requires_grad and loss.requires_grad}
        own = {id(weight) for weight in twin.parameters()}
        if strays := {id(leaf) for leaf in _leaves(loss)} - own:
            places = [
                key for key, value in python_state.attributes(twin).items() if strays & set(map(id, _weights_in(value)))
            ]
            if places:
                raise OgiveError(
                    f"{name} keeps weights in {listing(places)}, where torch does not look, so they would be neither "
                    "trained nor saved. Use nn.ModuleList, nn.ModuleDict or nn.Parameter; or if they are meant to stay "
                    "fixed, requires_grad_(False)."
                )
        gradients = torch.autograd.grad(loss, list(named.values()), allow_unused=True) if named else ()
        if broken := [
            key for key, g in zip(named, gradients, strict=True) if g is not None and not g.to_dense().isfinite().all()
        ]:
            raise OgiveError(
                f"the gradient of {listing(broken, 3)} in {name} is not finite before any training. {advice}"
            )

    def hold(self, found: Sequence[Tensors], steps: np.ndarray, keys: Tensor | None = None) -> None:
        """Raise `Differs` unless members end as `found` when each runs itself. `keys` [S, M] are a compiled step's."""
        twins = self.twins()
        before = [{name: value.detach().clone() for name, value in named_tensors(twin).items()} for twin in twins]
        for position, twin in enumerate(twins):
            settings = python_state.settings(twin)
            states = self._trained([twin], steps, position, False, keys)
            if changing := python_state.changed(states[-1], states[0]) + python_state.changed(settings, states[-1]):
                raise Differs(
                    f"a step changes {listing(dict.fromkeys(changing), 3)} in Python, which would run only once. "
                    "A buffer would do"
                )
        for start, twin, theirs in zip(before, twins, found, strict=True):
            ours = {name: value.detach() for name, value in named_tensors(twin).items()}
            for name in start:
                if name not in ours or not _agree(start[name], ours[name], theirs[name]):
                    raise Differs(f"after {STEPS} steps, its {name} is not what eager torch makes it")

    def hold_vmapped(self) -> None:
        """The plain engine's one pass over all members."""
        phase = Phase(0, self.feed.plan.steps_per_epoch)
        with at_step(*phase.counts()):
            weighted_losses(self.twins()[0], part(next(self.feed.steps(self.block)), 0))
        if phase.conditions:
            raise Differs("what it does changes with the step")
        twins, steps = self.twins(), np.arange(STEPS)
        self._trained(twins, steps, 0, True, None)
        self.hold([named_tensors(twin) for twin in twins], steps)

    def _trained(
        self, twins: list[Module], steps: np.ndarray, first: int, together: bool, keys: Tensor | None
    ) -> list[dict[str, Any]]:
        """Returns the first one's plain attributes after each step."""
        weights = [[weight for weight in twin.parameters() if weight.requires_grad] for twin in twins]
        optimizer, states = self.recipe.optimizer([w for own in weights for w in own], fused=False), []
        for number, (step, batch) in enumerate(zip(steps.tolist(), self.feed.steps(self.block), strict=True)):
            batch = pytree.tree_map(lambda tensor: tensor[first : first + len(twins)], batch)
            optimizer.zero_grad()
            with Steady() if keys is None else native.keyed_randomness(keys[number, first]):
                loss = losses_of(twins, batch, self.feed.plan.counts_at(step), together)[0].sum()
            loss.backward()
            for own in weights if self.recipe.clip else []:
                nn.utils.clip_grad_norm_(own, self.recipe.clip or 0)
            optimizer.step()
            states.append(python_state.snapshot(twins[0]))
        return states


def can_step_together(rehearse: Callable[[], None]) -> bool:
    try:
        rehearse()
    except Exception as error:  # whatever vmap cannot do, the loop may
        console.note(f"The members take their steps one after another: {first_line(error)}.")
        return False
    return True


def refuse_gradient_hooks(member: Module) -> None:
    """A hook such as a clamp may do nothing until long after the rehearsal."""
    if hooked := [name for name, weight in member.named_parameters() if any(gradient_hooks(weight))]:
        raise Differs(f"it would not call the gradient hooks of {listing(hooked, 3)}")


def _agree(start: Tensor, expected: Tensor, found: Tensor) -> bool:
    if expected.shape != found.shape:
        return False
    start, expected, found = (tensor.detach().double().nan_to_num(0, 0, 0) for tensor in (start, expected, found))
    return bool((found - expected).norm() <= _ROOM * (expected - start).norm() + 1e-6 * (1 + start.norm()))


def _leaves(loss: Tensor) -> list[Tensor]:
    """Every tensor that would get a gradient."""
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def _weights_in(value: Any) -> list[Tensor]:
    return [
        x for leaf in pytree.tree_leaves(value) for x in (leaf.parameters() if isinstance(leaf, nn.Module) else [leaf])
    ]
