"""Runs a forecaster over stored examples, a chunk at a time: new ones to predict, or held-out ones to calibrate on."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ogive.data import Source, gather_to
from ogive.encoding import Examples
from ogive.plugin import Module, bounds
from ogive.predict import grid
from ogive.predict.calibration import Sample
from ogive.predict.forecaster import Forecaster
from ogive.system import console
from ogive.system.seeding import own_random_state

Fold = tuple[list[Module], Tensor]  # members, and examples that none of them saw


def chunks(predict: Callable[[Tensor], Tensor], examples: Examples, size: int) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Positions among the output rows, with their values [rows, P]. `predict` takes `size` examples' index at once."""
    cells, whole = examples.cells, torch.from_numpy(examples.index)
    order = None if cells is None else np.argsort(cells, kind="stable")
    ordered = None if cells is None else cells[order]
    start = 0
    with console.progress("Predicting", len(whole) // size) as show:
        for count, index in enumerate(whole.split(size) if len(whole) else []):
            values = predict(index).flatten(0, -2)
            if order is None or ordered is None:
                yield np.arange(start, start + len(values)), values
            else:
                chosen = slice(*np.searchsorted(ordered, [start, start + len(values)]))
                yield order[chosen], values[torch.from_numpy(ordered[chosen] - start)]
            start += len(values)
            show(count + 1)


@torch.no_grad()
def sample_of(forecaster: Forecaster, source: Source, folds: Sequence[Fold]) -> Sample:
    """Each fold's examples as its members predict them, before calibration."""
    parts, steps = [], forecaster.spec.horizon or 1
    for members, index in folds:
        mixed = forecaster.quick(members)
        for part in index.split(min(source.chunk, forecaster.at_once)):
            batch = gather_to(source, part, forecaster.levels.device)
            limits = (bound.expand_as(batch.target) for bound in bounds(members[0], batch.inputs))
            rest = [field.reshape(-1, steps).cpu() for field in (batch.target, batch.weight, *limits)]
            rest += [marks.reshape(-1, steps, 3).cpu() for marks in list(batch)[3:]]
            with own_random_state(forecaster.levels.device):
                predicted = in_order(mixed(batch.inputs, len(index) * forecaster.cells_each))
            parts.append((predicted.reshape(-1, steps, predicted.shape[-1]).cpu(), *rest))
    return Sample(*map(torch.cat, zip(*parts, strict=True)))


def in_order(predicted: Tensor) -> Tensor:
    """Our heads' quantiles never cross, but a plugin's own may."""
    knots = predicted[..., : len(grid.LEVELS)]
    if knots.shape[-1] < len(grid.LEVELS) or not (
        torch.jit.is_tracing() or torch.compiler.is_exporting() or (knots.diff() < 0).any()
    ):
        return predicted
    return torch.cat([knots.sort(-1).values, predicted[..., len(grid.LEVELS) :]], -1)
