"""Looks inside a trained model: which columns it leans on, and what it has learned about their levels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ogive.data import Source, source_of, task_of
from ogive.encoding import Category, Codec, Examples, SeriesCodec
from ogive.model.fitted import Fitted
from ogive.outcomes import Outcome, on_host
from ogive.plugin import blank_inputs
from ogive.predict import Forecaster, Knots, grid
from ogive.scoring import scorable
from ogive.system import console
from ogive.system.torch_private import pytree

_CELLS_AT_ONCE = 16_384


class Input(NamedTuple):
    """Where a source column lies in a network's inputs."""

    column: str
    group: str  # a field of `Windows`; "" for a table's rows
    field: str  # "numeric" or "categorical"; "" for a series' own history
    slots: slice
    levels: Sequence[str] = ()

    def of(self, inputs: Any) -> Tensor:
        """A view of the column's values."""
        return getattr(getattr(inputs, self.group) if self.group else inputs, self.field)[..., self.slots]

    def swapped(self, inputs: Any, donors: Any) -> Any:
        """`inputs` with this column as it is in `donors`."""
        if not self.field:
            return inputs._replace(target=donors.target, observed=donors.observed)
        rows = getattr(inputs, self.group) if self.group else inputs
        rows = rows._replace(**{self.field: getattr(rows, self.field).clone()})
        result = inputs._replace(**{self.group: rows}) if self.group else rows
        self.of(result).copy_(self.of(donors))
        return result


def inputs_of(codec: Codec) -> list[Input]:
    found, spec = [], codec.spec
    for group, encoder in codec.encoders().items():
        start = 0
        for column in encoder.columns:
            if not isinstance(column, Category):
                found.append(Input(column.name, group, "numeric", slice(start, start := start + column.width)))
        for slot, column in enumerate(encoder.categories):
            found.append(Input(column.name, group, "categorical", slice(slot, slot + 1), column.levels))
        if isinstance(codec, SeriesCodec) and group == "future" and (holidays := codec.covariates.holidays):
            found.append(Input("holidays", group, "numeric", slice(start, start := start + holidays.width)))
        if isinstance(codec, SeriesCodec) and start < getattr(spec, group).numeric:  # the calendar
            found.append(Input(str(codec.time), group, "numeric", slice(start, None)))
    return found + [Input(codec.target, "", "", slice(None))] * task_of(spec).forecasts


@dataclass(frozen=True)
class Trial:
    """Examples with known outcomes, and the forecaster to be judged on them. Each example has C outputs."""

    forecaster: Forecaster
    outcome: Outcome
    source: Source
    index: Tensor  # [E]
    truth: Tensor  # [E, C] in the target's units
    weight: Tensor  # [E, C]; 0 where there is no outcome
    donors: Tensor  # the examples from which a shuffled column may come
    censored: Tensor | None = None  # [E, C]

    @classmethod
    def of(cls, fitted: Fitted, examples: Examples, most: int, seed: int = 0) -> "Trial":
        """At most `most` of the labelled `examples`, at random and in random order."""
        forecaster, codec = fitted.forecaster, fitted.codec
        count, each = len(examples.index), forecaster.cells_each
        chosen = np.random.default_rng(seed).choice(count, min(count, most), replace=False)
        place = np.full(count, -1)
        place[chosen] = np.arange(len(chosen))
        example, cell = np.divmod(np.arange(count) if examples.cells is None else examples.cells, each)
        rows = np.flatnonzero(place[example] >= 0)
        known = np.zeros((3, len(chosen), each))
        for part, given, otherwise in zip(
            known, (examples.truth, examples.weight, examples.censored), (0, 1, 0), strict=True
        ):
            part[place[example[rows]], cell[rows]] = otherwise if given is None else given[rows]
        truth, weight, censored = torch.from_numpy(known)
        index, donors = torch.from_numpy(examples.index[chosen]), torch.from_numpy(task_of(codec.spec).donors(examples))
        return cls(
            forecaster,
            fitted.outcome,
            source_of(codec, examples.arrays),
            index,
            truth,
            weight,
            donors,
            None if examples.censored is None else censored,
        )

    def parts(self, most: int | None = None) -> Iterator[slice]:
        size = max(1, min(self.source.chunk, _CELLS_AT_ONCE // self.forecaster.cells_each))
        count = len(self.index[:most])
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def values(self, part: slice, inputs: Any = None) -> Tensor:
        """[examples, C, P] in the target's units, for the examples' own inputs unless others are given."""
        values = self.outcome.values(on_host(self.forecaster), self.source, self.index[part], inputs)
        return values.reshape(*self.truth[part].shape, -1)

    @cached_property
    def scorable(self) -> tuple[float | None, Tensor, Tensor]:
        truth, weight = self.truth.flatten().numpy(), self.weight.flatten().numpy()
        last, *parts = scorable(truth, None if self.censored is None else self.censored.flatten().numpy(), weight)
        truths, weights = (torch.from_numpy(part).view_as(self.weight) for part in parts)
        return last, truths, weights

    def errors(self, part: slice, inputs: Any) -> Tensor:
        """[examples] the weighted sum of each one's CRPS."""
        form, (last, truth, weight) = self.outcome.form(self.values(part, inputs).flatten(0, 1)), self.scorable
        form = form if last is None else Knots(form.quantiles(grid.LEVELS), None, last)
        return (form.crps(truth[part].flatten()).view_as(weight[part]) * weight[part]).sum(1)


def importance(
    trials: Sequence[Trial], most: int | None = None, repeats: int = 1, seed: int = 0
) -> list[tuple[str, float, float]]:
    """Each column, the rise in CRPS when it comes from another example, and that rise's standard error.

    The largest comes first. `most` limits the examples taken from each trial.
    """
    columns, random = inputs_of(trials[0].outcome.codec), np.random.default_rng(seed)
    work = [(trial, part) for trial in trials for part in trial.parts(most)]
    weight = torch.cat([trial.scorable[2][part].sum(1) for trial, part in work])
    rises = torch.zeros(len(columns), len(weight), dtype=torch.float64)
    start = 0
    with console.progress("Shuffling columns", len(weight)) as show:
        for trial, part in work:
            index = trial.index[part]
            inputs = trial.source.gather(index).inputs
            before, own = trial.errors(part, inputs), rises[:, start : start + len(index)]
            for _ in range(repeats):
                drawn = torch.from_numpy(random.integers(len(trial.donors), size=len(index)))
                drawn = torch.where(trial.donors[drawn] == index, drawn - 1, drawn)
                donors = trial.source.gather(trial.donors[drawn]).inputs
                for rise, column in zip(own, columns, strict=True):
                    rise += (trial.errors(part, column.swapped(inputs, donors)) - before) / repeats
            show(start := start + len(index))
    means = rises.sum(1) / weight.sum()
    variances = (rises - means.unsqueeze(1) * weight).square().sum(1) * len(weight) / (len(weight) - 1)
    rows = zip((c.column for c in columns), means.tolist(), (variances.sqrt() / weight.sum()).tolist(), strict=True)
    return sorted(rows, key=lambda row: -row[1])


@torch.no_grad()
def vectors(forecaster: Forecaster, column: Input, codes: Tensor) -> list[Tensor]:
    """Each member's vectors [codes, size] for a categorical column; empty if the plugin embeds it nowhere.

    The tables are found by watching which lookups move when the column's code does, so any `nn.Embedding` counts.
    """
    first = forecaster.networks[0]
    tables = {layer: name for name, layer in first.named_modules() if isinstance(layer, nn.Embedding)}
    seen: list[tuple[str, Tensor]] = []
    hooks = [t.register_forward_pre_hook(lambda t, given: seen.append((tables[t], given[0].cpu()))) for t in tables]
    try:
        for code in (0, 1):
            inputs = blank_inputs(forecaster.spec, 2)
            column.of(inputs).fill_(code)
            first.quantiles(pytree.tree_map(lambda x: x.to(forecaster.levels.device), inputs), forecaster.levels)
    finally:
        for hook in hooks:
            hook.remove()
    pairs = zip(seen[: len(seen) // 2], seen[len(seen) // 2 :], strict=False)
    starts = {(name, int(row)) for (name, before), (_, after) in pairs for row in before[after - before == 1].unique()}
    weights = [dict(member.named_modules()) for member in forecaster.members] if starts else []
    return [torch.cat([own[name].weight.cpu()[at + codes] for name, at in sorted(starts)], 1) for own in weights]


def shared_axes(spaces: Sequence[Tensor]) -> np.ndarray:
    """[levels, size] coordinates whose distances are, as nearly as that size allows, the members' RMS distances.

    Each member learns its vectors in a space of its own, so averaging them would cancel what they agree on.
    Side by side they lose nothing, and the principal axes of that do not depend on how each space is turned.
    """
    joined = torch.cat(list(spaces), 1)
    joined = joined.sub_(joined.mean(0)).div_(len(spaces) ** 0.5)
    axes = torch.linalg.eigh((joined.T @ joined).double()).eigenvectors.flip(1)[:, : spaces[0].shape[1]]
    points = (joined @ axes.float()).double().numpy()
    return points * np.where(points.max(0) >= -points.min(0), 1, -1)  # an axis's sign is otherwise arbitrary
