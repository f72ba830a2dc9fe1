"""The fused step of Ogive's own members, and its inputs."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ogive.core import Batch
from ogive.data import Source
from ogive.plugin import Module, at_step, weighted_losses
from ogive.system.torch_private import pytree
from ogive.training.batched import Batched
from ogive.training.feed import Block
from ogive.training.large_tables import TableGradient, large_table_names, recording_lookups, summed_by_row, tables_of
from ogive.training.members import Objective, Tensors, as_scalars, named_tensors, part, pin_recurrent_weights, twin_of
from ogive.training.optimizers import TracedOptimizer, clipped_by_norm, rates_of, why_not_traceable
from ogive.training.phases import Counts, Phase
from ogive.training.plan import Plan
from ogive.training.recipe import Coefficients, Recipe, clipping_factor
from ogive.training.schedules import Schedule, set_up
from ogive.training.state_layout import StateLayout
from ogive.training.step import Differs, ForwardPass, Gradients, Step

_MOST_PHASES = 6  # each is compiled or captured on its own
_MOST_STEPS_IN_PHASES = 10_000_000  # sorting steps into phases takes an array of them all
_TOO_MANY_PHASES = "it needs global_step or current_epoch as a Python number, as math.exp does. torch.exp does not"
_STREAM_TAG = 2  # sets these random streams apart from others that are made from the same seed
_STEP_BITS = 30  # the low bits of a key are left for the step's number


class StepInputs:
    """Makes a step's `each`. All of it follows from the seed and the step's number, so a run resumes exactly.

    Its keys are these:

        index [S, M, B]        the examples, on the device
        salt [S]               for the source's random choices, on the device
        coefficients [S, 9]    the `Coefficients` of the update
        key [S, M]             for the random numbers of a compiled step
        numbers [S, N]         what the plugin computes from the step's number, if it does
    """

    def __init__(self, plan: Plan, seed: int, members: int) -> None:
        self._plan = plan
        entropy = np.random.SeedSequence([seed, _STREAM_TAG]).generate_state(members)
        self._streams = entropy.astype(np.int64) << _STEP_BITS

    def device_seed(self, step: int) -> int:
        """Return the seed of the device's generator, for a block that starts at that step."""
        return step + int(self._streams[0])

    def of(self, phase: Phase, block: Block, counts: Counts, rehearsed: Recipe | None = None) -> Tensors:
        """Return the inputs of consecutive steps: at the plan's rates, or at a `rehearsed` recipe's constant one."""
        steps = counts["step"]
        start, recipe = int(steps[0]), rehearsed or self._plan.recipe
        rates = np.full(len(steps), recipe.lr) if rehearsed else self._plan.rates(start, start + len(steps))
        _, members, _ = block.index.shape
        each = {
            "index": block.index,
            "salt": block.salts,
            "coefficients": recipe.coefficients(start, rates),
            "key": torch.from_numpy(steps[:, None] + self._streams[:members]),
        }
        if phase.numbers:
            each["numbers"] = phase.values(counts)
        return each


class MembersStep(Step):
    """Runs the Python of a copy of the first member, on the state that `state_layout.py` describes.

    Only the steps that `in_phases` returns can be called. Their inputs come from `StepInputs`.
    """

    logged_names: list[str]  # what the plugin logs in this phase
    _lookup_shapes: list[tuple[str, torch.Size]]  # for each lookup in this phase, its table and its vectors' shape

    def __init__(
        self, members: Sequence[Module], plan: Plan, source: Source, probe: Batch, bfloat16: bool = False
    ) -> None:
        self.member = twin_of(members[0])
        self._plan, self._recipe, self._source, self._probe = plan, plan.recipe, source, probe
        self._objective = Objective(self.member)
        self._tables = tables_of(self.member, large_table_names(members[0], probe) if plan.recipe.is_ours else [])
        pin_recurrent_weights([self.member])
        self.layout = StateLayout(members[0], list(self._tables), probe)
        self.state = self.layout.initial_state(members)
        super().__init__(self.member, list(self.layout.joined_shapes), bfloat16)
        self.schedule = None if plan.recipe.is_ours else Schedule.of([self.member], plan)
        self._traced = self.schedule and self._traced_optimizer(self.schedule.optimizer, len(members))
        self._first_rates = rates_of(self.schedule.optimizer) if self.schedule else {}

    def _traced_optimizer(self, optimizer: torch.optim.Optimizer, members: int) -> TracedOptimizer:
        """Give each member the state of a torch optimiser, in place of the recipe's two moments."""
        if reason := why_not_traceable(optimizer):
            raise Differs(reason)
        set_up(optimizer)
        traced = TracedOptimizer(optimizer, named_tensors(self.member), steps=1)
        del self.state["first"], self.state["second"]
        self.state |= {name: torch.stack([moment] * members) for name, moment in traced.moments().items()}
        return traced

    def counts(self, steps: np.ndarray) -> Counts:
        """Return the counts of those steps, as far as they decide the phase."""
        return self._first_rates | {"step": steps}

    def in_phases(self) -> list[Self]:
        """Return one step for each phase of the run; see `phases.py`. They all share this one's state."""
        steps, plan = [self._starting_at(0)], self._plan
        if not steps[0].phase.conditions:
            return steps
        if plan.end > _MOST_STEPS_IN_PHASES:
            raise Differs(_TOO_MANY_PHASES)
        uncovered = np.arange(plan.end)
        while True:
            uncovered = uncovered[~steps[-1].phase.holds(self.counts(uncovered))]
            if not len(uncovered):
                return steps
            if len(steps) == _MOST_PHASES:
                raise Differs(_TOO_MANY_PHASES)
            steps.append(self._starting_at(int(uncovered[0])))

    def _starting_at(self, first: int) -> Self:
        """Run the loss once at that step, to learn its phase, what it logs and what it looks up."""
        step, twin = copy.copy(self), twin_of(self.member)
        step.phase = Phase(self._first_rates | {"step": first})
        tables = tables_of(twin, list(self._tables))
        with torch.enable_grad(), torch.random.fork_rng(devices=[]), recording_lookups(tables) as lookups:
            with at_step(*step.phase.step_and_epoch(self._plan.steps_per_epoch)) as logged:
                loss = weighted_losses(twin, self._probe).mean()
            for name, value in as_scalars(logged, like=loss).items():
                self.state[f"logged/{name}"] = value.new_zeros(len(self.state["loss"]))
            if self._traced:  # its rates and its branches are part of the phase too
                weights = [twin.get_parameter(name) for name in self.layout.joined_shapes]
                gradients = dict(
                    zip(self.layout.joined_shapes, torch.autograd.grad(loss, weights, allow_unused=True), strict=True)
                )
                with torch.no_grad():
                    spare = {name: value.clone() for name, value in part(self.state, 0).items()}
                    self._update_by_torch(spare, gradients, step.phase, clip=1.0)
        step.logged_names = list(logged)
        step._lookup_shapes = [(lookup.table, lookup.vectors.shape) for lookup in lookups]  # noqa: SLF001
        return step

    def named_views(self, state: Tensors) -> Tensors:
        return self.layout.named_views(state)

    def gather(self, shared: Tensors, each: Tensors) -> Batch:
        return self._source.holding(shared).gather(each["index"].flatten(), each["salt"])

    def forward(self, tensors: Tensors, batch: Batch, phase: Phase, each: Tensors) -> ForwardPass:
        """Run one member's loss; or, given a leading dimension of members, all of theirs by `vmap`."""
        if each["index"].dim() > 1:
            return self._forward_together(tensors, batch, phase, each["index"].shape)
        with self.recurrent_kernel():
            return self._forward_one(tensors, batch, phase)

    def _forward_one(
        self, tensors: Tensors, batch: Batch, phase: Phase, zeros: list[Tensor] | None = None
    ) -> ForwardPass:
        counts = phase.step_and_epoch(self._plan.steps_per_epoch)
        with recording_lookups(self._tables, zeros) as lookups, at_step(*counts) as logged:
            loss, reassigned = self._objective.using(tensors, batch)
        rows = [lookup.rows for lookup in lookups]
        vectors = [lookup.vectors for lookup in lookups] if zeros is None else []
        return ForwardPass(loss, reassigned, as_scalars(logged, like=loss), rows, vectors)

    def _forward_together(self, tensors: Tensors, flat_batch: Batch, phase: Phase, shape: torch.Size) -> ForwardPass:
        members, size = shape

        def forward(member_tensors: Tensors, member_batch: Batch, member_zeros: list[Tensor]) -> ForwardPass:
            return self._forward_one(member_tensors, member_batch, phase, member_zeros)

        with Batched():
            like = self.state["weights"]
            zeros = [like.new_zeros(members, *shape).requires_grad_() for _, shape in self._lookup_shapes]
            batch = pytree.tree_map(lambda tensor: tensor.unflatten(0, (members, size)), flat_batch)
            return torch.vmap(forward, randomness="different")(tensors, batch, zeros)._replace(vectors=zeros)

    def record(self, state: Tensors, logged: Tensors, loss: Any, each: Tensors) -> None:
        state["loss"].add_(loss)
        for name, value in logged.items():
            state[f"logged/{name}"].add_(value)

    def update(self, state: Tensors, gradients: Gradients, lookups: Sequence[Any], phase: Phase, each: Tensors) -> None:
        """Clip each member's gradient, and move the weights, their average and the large tables."""
        coefficients = Coefficients(*each["coefficients"].unbind())
        if self._traced:
            self._update_by_torch(state, gradients, phase, coefficients.clip)
            _move_average(state, coefficients)
        else:
            self._update_by_recipe(state, gradients, lookups, coefficients, members_shape=each["index"].shape[:-1])

    def _update_by_torch(self, state: Tensors, gradients: Gradients, phase: Phase, clip: Tensor | float) -> None:
        assert self._traced
        reached = {name: x for name, x in gradients.items() if x is not None and name in self._traced.weights}
        self._traced.step(
            self.named_views(state), clipped_by_norm(reached, clip) if self._recipe.clip else reached, state, phase
        )

    def _update_by_recipe(
        self,
        state: Tensors,
        gradients: Gradients,
        lookups: Sequence[Any],
        coefficients: Coefficients,
        members_shape: torch.Size,
    ) -> None:
        """All weights move as one vector. `members_shape` is empty for one member."""
        tensors = self.named_views(state)
        # As in torch, a weight that the loss does not reach is not even decayed, so it is put back afterwards.
        unreached = {
            name: tensors[name].clone() for name, x in gradients.items() if x is None and tensors[name].numel()
        }
        pieces = {name: _or_zeros(gradient, like=tensors[name]) for name, gradient in gradients.items()}
        gradient = self.layout.joined(pieces, members_shape)
        table_gradients = self._table_gradients(state, lookups, members_shape)

        clipping: Tensor | float = 1.0
        if self._recipe.clip:
            squared_norm = (gradient * gradient).sum(-1, keepdim=True)
            for table in table_gradients.values():
                squared_norm = squared_norm + table.squared_norm
            clipping = clipping_factor(squared_norm.sqrt(), coefficients.clip)
            gradient = gradient * clipping
        self._recipe.update(state["weights"], state["first"], state["second"], gradient, coefficients)
        _move_average(state, coefficients)
        for name, table in table_gradients.items():
            table_and_moments = [state[f"{role}/{name}"].flatten(0, -2) for role in ("held", "first", "second")]
            clipped = table.values * (clipping.unsqueeze(-1) if isinstance(clipping, Tensor) else clipping)
            self._recipe.update_rows(table_and_moments, table.rows, clipped.flatten(0, -2), coefficients)
        for name, value in unreached.items():
            tensors[name].copy_(value)

    def _table_gradients(
        self, state: Tensors, lookups: Sequence[Any], members_shape: torch.Size
    ) -> dict[str, TableGradient]:
        """Join the rows and the gradients of all lookups into one gradient for each large table."""
        rows_of: dict[str, list[Tensor]] = {}
        gradients_of: dict[str, list[Tensor]] = {}
        for (table, shape), (rows, vectors, gradient) in zip(self._lookup_shapes, lookups, strict=True):
            width = shape[-1]
            rows_of.setdefault(table, []).append(rows.reshape(*members_shape, -1))
            gradients_of.setdefault(table, []).append(_or_zeros(gradient, vectors).reshape(*members_shape, -1, width))
        return {
            name: summed_by_row(state[f"sums/{name}"], torch.cat(rows_of[name], -1), torch.cat(gradients_of[name], -2))
            for name in rows_of
        }

    @torch.no_grad()
    def validate(self, state: Tensors, shared: Tensors, each: Tensors) -> None:
        """Add one batch's mean weighted loss and mean weight to `state["loss"]`, and take no step.

        `each["counts"]` is 1 for an example and 0 for the padding of a short batch.
        """
        batch = self._source.holding(shared).gather(each["index"])
        trailing_ones = [1] * (batch.weight.dim() - 1)
        weight = batch.weight * each["counts"].view(-1, *trailing_ones)
        with self.recurrent_kernel():
            loss, _ = self._objective.using(self.layout.named_views(state), batch._replace(weight=weight))
        state["loss"].add_(torch.stack([loss, weight.mean()]))


def _move_average(state: Tensors, coefficients: Coefficients) -> None:
    if "average" in state:
        state["average"].add_((state["weights"] - state["average"]) * coefficients.averaging)


def _or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    return torch.zeros_like(like) if gradient is None else gradient
