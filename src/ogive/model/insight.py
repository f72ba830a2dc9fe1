"""Looks inside a trained model: which columns it leans on, and what it has learned about their levels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ogive.core import ColumnSpec
from ogive.data import Source, source_of, task_of
from ogive.encoding import Codec, Examples
from ogive.ensemble import Ensemble
from ogive.heads import Discrete
from ogive.model.fitted import Fitted
from ogive.outcomes import Outcome
from ogive.plugin import Module, blank_inputs
from ogive.predict import grid
from ogive.runtime import driver
from ogive.scoring import Scorable, capped, scorable
from ogive.system import console
from ogive.system.torch_private import pytree

_CELLS_AT_ONCE = 16_384  # outputs; each has all its quantiles in memory
_HISTORY = "history"  # the role of the target's own past, which is an input but has no slots


def shuffled_columns(codec: Codec) -> list[ColumnSpec]:
    """List the columns whose importance is measured: the network's inputs, and a forecast's history as one more."""
    history = [ColumnSpec(codec.target, _HISTORY, "", 0, ())] if task_of(codec.spec).forecasts else []
    return [*codec.spec.columns, *history]


def levels_of(codec: Codec) -> dict[ColumnSpec, Sequence[str]]:
    """Give each categorical input its levels, in the order of their codes from 1."""
    levels = {column.name: column.levels for encoder in codec.encoders().values() for column in encoder.categories}
    return {column: levels[column.name] for column in codec.spec.columns if column.name in levels}


def _swapped(column: ColumnSpec, inputs: Any, donors: Any) -> Any:
    """Give `inputs` with that column as it is in `donors`."""
    if column.role == _HISTORY:
        return inputs._replace(target=donors.target, observed=donors.observed)
    rows = getattr(inputs, column.group) if column.group else inputs
    rows = rows._replace(**{column.array: getattr(rows, column.array).clone()})
    result = inputs._replace(**{column.group: rows}) if column.group else rows
    for part in column.parts:
        part.of(result).copy_(part.of(donors))
    return result


@dataclass(frozen=True)
class Trial:
    """Examples with known outcomes, and the ensemble to be judged on them. Each example has C outputs."""

    ensemble: Ensemble
    outcome: Outcome
    source: Source
    index: Tensor  # [E]
    truth: Tensor  # [E, C] in the target's units
    weight: Tensor  # [E, C]; 0 where there is no outcome
    donors: Tensor  # the examples from which a shuffled column may come
    censored: Tensor | None = None  # [E, C]
    as_predicted: Callable[[np.ndarray], np.ndarray] | None = None  # the driver's way, for examples of new data

    @classmethod
    def of(cls, fitted: Fitted, examples: Examples, most: int, seed: int = 0) -> "Trial":
        """Sample at most `most` of the labelled `examples`, at random and in random order."""
        task, count = task_of(fitted.codec.spec), len(examples.index)
        chosen = np.random.default_rng(seed).choice(count, min(count, most), replace=False)
        place_of = np.full(count, -1)
        place_of[chosen] = np.arange(len(chosen))
        example, output = np.divmod(np.arange(count) if examples.cells is None else examples.cells, task.outputs)
        rows = np.flatnonzero(place_of[example] >= 0)

        def by_example(by_row: np.ndarray | None, default: float) -> Tensor:
            """Lay the chosen examples' rows out as [E, C], with 0 for an output that has no row."""
            laid_out = np.zeros((len(chosen), task.outputs))
            laid_out[place_of[example[rows]], output[rows]] = default if by_row is None else by_row[rows]
            return torch.from_numpy(laid_out)

        return cls(
            ensemble=fitted.ensemble,
            outcome=fitted.outcome,
            source=source_of(fitted.codec, examples.arrays),
            index=torch.from_numpy(examples.index[chosen]),
            truth=by_example(examples.truth, 0),
            weight=by_example(examples.weight, 1),
            donors=torch.from_numpy(task.donors(examples)),
            censored=None if examples.censored is None else by_example(examples.censored, 0),
            as_predicted=driver.values_function(fitted.backend(examples, outputs=_CELLS_AT_ONCE), examples),
        )

    def parts(self, most: int | None = None) -> Iterator[slice]:
        """Part the examples, or the first `most` of them, into runs that can be predicted at once."""
        size = max(1, min(self.source.chunk, _CELLS_AT_ONCE // self.truth.shape[1]))
        count = len(self.index[:most])
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def values(self, part: slice, inputs: Any = None) -> Tensor:
        """Predict [examples, C, P] in the target's units, from the examples' inputs unless others are given."""
        index = self.index[part]
        if inputs is None and self.as_predicted:  # which allows for blanks that training never saw
            values = torch.from_numpy(self.as_predicted(index.numpy()))
        else:
            predicted = self.ensemble.predictor()(self.source.gather(index).inputs if inputs is None else inputs)
            values = self.outcome.restored(predicted, self.outcome.units(self.source, index))
        return values.reshape(*self.truth[part].shape, -1)

    @cached_property
    def scorable(self) -> Scorable:
        """The outcomes and weights [E, C] that errors are measured with, once censoring is allowed for."""
        censored = None if self.censored is None else self.censored.flatten().numpy()
        cap, truth, weight = scorable(self.truth.flatten().numpy(), censored, self.weight.flatten().numpy())
        return Scorable(cap, truth.reshape(self.truth.shape), weight.reshape(self.truth.shape))

    def errors(self, part: slice, inputs: Any) -> Tensor:
        """Give the weighted sum of each example's CRPS."""
        form = self.outcome.form(self.values(part, inputs).flatten(0, 1))
        if self.scorable.cap is not None:
            form = capped(form, self.scorable.cap)
        truth, weight = torch.from_numpy(self.scorable.truth[part]), torch.from_numpy(self.scorable.weight[part])
        return (form.crps(truth.flatten()).view_as(weight) * weight).sum(1)

    def rises(self, part: slice, columns: Sequence[ColumnSpec], repeats: int, random: np.random.Generator) -> Tensor:
        """Give the rise [columns, examples] in each example's error when a column comes from another example."""
        index = self.index[part]
        inputs = self.source.gather(index).inputs
        before = self.errors(part, inputs)
        rises = torch.zeros(len(columns), len(index), dtype=torch.float64)
        for _ in range(repeats):
            drawn = torch.from_numpy(random.integers(len(self.donors), size=len(index)))
            drawn = torch.where(self.donors[drawn] == index, drawn - 1, drawn)  # no example is its own donor
            donors = self.source.gather(self.donors[drawn]).inputs
            for rise, column in zip(rises, columns, strict=True):
                rise += (self.errors(part, _swapped(column, inputs, donors)) - before) / repeats
        return rises


def importance(
    trials: Sequence[Trial], most: int | None = None, repeats: int = 1, seed: int = 0
) -> list[tuple[str, float, float]]:
    """Give each column, the rise in CRPS when it comes from another example, and that rise's standard error.

    The largest comes first. `most` limits the examples taken from each trial.
    """
    columns, random = shuffled_columns(trials[0].outcome.codec), np.random.default_rng(seed)
    work = [(trial, part) for trial in trials for part in trial.parts(most)]
    weight = torch.cat([torch.from_numpy(trial.scorable.weight[part]).sum(1) for trial, part in work])
    by_part, done = [], 0
    with console.progress("Shuffling columns", len(weight)) as show:
        for trial, part in work:
            by_part.append(trial.rises(part, columns, repeats, random))
            done += part.stop - part.start
            show(done)
    rises = torch.cat(by_part, 1)
    means = rises.sum(1) / weight.sum()
    variances = (rises - means.unsqueeze(1) * weight).square().sum(1) * len(weight) / (len(weight) - 1)
    std_errors = variances.sqrt() / weight.sum()
    rows = zip([column.name for column in columns], means.tolist(), std_errors.tolist(), strict=True)
    return sorted(rows, key=lambda row: -row[1])


@torch.no_grad()
def vectors(networks: Sequence[Module], column: ColumnSpec, codes: Tensor) -> list[Tensor]:
    """Give each member's vectors [codes, size] for a categorical column, or none if the plugin embeds it nowhere.

    The tables are found by watching which lookups move when the column's code does, so any `nn.Embedding` counts.
    """
    starts = set()  # each table that embeds the column, and the row there of its code 0
    lookups = zip(_lookups(networks[0], column, 0), _lookups(networks[0], column, 1), strict=False)
    for (table, rows_at_0), (_, rows_at_1) in lookups:
        starts |= {(table, int(row)) for row in rows_at_0[rows_at_1 - rows_at_0 == 1].unique()}
    if not starts:
        return []
    return [torch.cat([_rows(member, table, row + codes) for table, row in sorted(starts)], 1) for member in networks]


def _lookups(member: Module, column: ColumnSpec, code: int) -> list[tuple[str, Tensor]]:
    """Record a member's lookups when the column has that code: each one's table, and the rows that it reads."""
    lookups: list[tuple[str, Tensor]] = []
    names = {layer: name for name, layer in member.named_modules() if isinstance(layer, nn.Embedding)}

    def record(table: nn.Embedding, arguments: tuple[Any, ...]) -> None:
        lookups.append((names[table], arguments[0].cpu()))

    inputs = blank_inputs(member.spec, 2)
    column.of(inputs).fill_(code)
    hooks = [table.register_forward_pre_hook(record) for table in names]
    inputs, levels = pytree.tree_map(lambda part: part.to(member.device), (inputs, grid.LEVELS.float()))
    try:
        if isinstance(member.head, Discrete):
            member(inputs)
        else:
            member.quantiles(inputs, levels)
    finally:
        for hook in hooks:
            hook.remove()
    return lookups


def _rows(member: nn.Module, table: str, rows: Tensor) -> Tensor:
    return cast(nn.Embedding, member.get_submodule(table)).weight.cpu()[rows]


def shared_axes(spaces: Sequence[Tensor]) -> np.ndarray:
    """Give points [levels, size] whose distances are, as nearly as that size allows, the members' RMS distances.

    Each member learns its vectors in a space of its own, so averaging them would cancel what they agree on.
    Side by side they lose nothing, and the principal axes of that do not depend on how each space is turned.
    """
    joined = torch.cat(list(spaces), 1)
    joined = joined.sub_(joined.mean(0)).div_(len(spaces) ** 0.5)
    axes = torch.linalg.eigh((joined.T @ joined).double()).eigenvectors.flip(1)[:, : spaces[0].shape[1]]
    points = (joined @ axes.float()).double().numpy()
    return points * np.where(points.max(0) >= -points.min(0), 1, -1)  # an axis's sign is otherwise arbitrary
