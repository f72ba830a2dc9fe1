"""Runs a forecaster over stored examples, a chunk at a time: new ones to predict, or held-out ones to calibrate on."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ogive.core import Batch, OgiveError
from ogive.data import Source, gather_to
from ogive.encoding import Examples
from ogive.plugin import Module, bounds
from ogive.predict import grid
from ogive.predict.calibration import Sample
from ogive.predict.forecaster import Forecaster
from ogive.system import console

Fold = tuple[list[Module], Tensor]  # members, and examples that none of them saw


def _batches(forecaster: Forecaster, source: Source, index: Tensor) -> Iterator[tuple[Tensor, Batch]]:
    for part in index.split(min(source.chunk, forecaster.at_once)) if len(index) else []:
        yield part, gather_to(source, part, forecaster.levels.device)


@torch.no_grad()
def chunks(forecaster: Forecaster, source: Source, examples: Examples) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Positions among the output rows, with their knots [rows, K] in the target's units."""
    cells = examples.cells
    order = None if cells is None else np.argsort(cells, kind="stable")
    ordered = None if cells is None else cells[order]
    start = 0
    with console.progress("Predicting", len(examples.index) // source.chunk) as show:
        for count, (index, batch) in enumerate(_batches(forecaster, source, torch.from_numpy(examples.index))):
            knots = source.restore(index, in_order(forecaster(batch.inputs)).cpu()).flatten(0, -2)
            if knots.isnan().any():
                raise OgiveError(f"the network {type(forecaster.members[0]).__name__} gave NaN for some of these rows.")
            if order is None or ordered is None:
                yield np.arange(start, start + len(knots)), knots
            else:
                chosen = slice(*np.searchsorted(ordered, [start, start + len(knots)]))
                yield order[chosen], knots[torch.from_numpy(ordered[chosen] - start)]
            start += len(knots)
            show(count + 1)


def folds_of(members: Sequence[Module], held_out: Tensor) -> list[Fold]:
    """From each member's held-out examples [M, V]."""
    folds: list[Fold] = []
    for member, index in zip(members, held_out, strict=True):
        known = next((sharing for sharing, other in folds if torch.equal(other, index)), None)
        if known is None:
            folds.append(([member], index))
        else:
            known.append(member)
    return folds


@torch.no_grad()
def sample_of(forecaster: Forecaster, source: Source, folds: Sequence[Fold]) -> Sample:
    """Each fold's examples as its members predict them, before calibration."""
    parts, steps = [], forecaster.spec.horizon or 1
    for members, index in folds:
        for _, batch in _batches(forecaster, source, index):
            limits = (bound.expand_as(batch.target) for bound in bounds(members[0], batch.inputs))
            rest = (part.reshape(-1, steps).cpu() for part in (batch.target, batch.weight, *limits))
            knots = in_order(forecaster.mixed(members, batch.inputs))
            parts.append((knots.reshape(-1, steps, len(grid.LEVELS)).cpu(), *rest))
    return Sample(*map(torch.cat, zip(*parts, strict=True)))


def in_order(knots: Tensor) -> Tensor:
    """Our heads' quantiles never cross, but a plugin's own may."""
    return knots.sort(-1).values if (knots[..., 1:] < knots[..., :-1]).any() else knots
