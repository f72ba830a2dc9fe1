"""From encoded examples to calibrated knots: the members' quantiles, averaged and corrected."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ogive.core.contracts import Batch, Sampler, Source
from ogive.core.errors import OgiveError
from ogive.encoding.codec import Examples
from ogive.plugin.module import Module
from ogive.predict import grid, stacking
from ogive.predict.calibration import Calibration, Sample, has_spread
from ogive.scoring.metrics import CRPS
from ogive.system import console
from ogive.training.feed import gather_to

_MOST_CELLS = 60_000  # predictions that calibration looks at
_CELLS_AT_ONCE = 65_536


class Forecaster(nn.Module):
    levels: Tensor

    def __init__(self, members: Sequence[Module], calibration: Calibration | None = None) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.calibration = calibration or Calibration.none()
        self.register_buffer("levels", grid.LEVELS.float(), persistent=False)
        self._members, self.spec = list(members), members[0].spec
        self.eval()

    def forward(self, inputs: object) -> Tensor:
        """Calibrated knots [..., K] on the network's scale."""
        return self.calibration(self._mixed(self._members, inputs, self.calibration.shares))

    def _mixed(self, members: Sequence[Module], inputs: object, shares: Sequence[float] = ()) -> Tensor:
        """The members' quantiles, averaged. Members take the `shares` in turn."""
        weights = [shares[position % len(shares)] if shares else 1.0 for position in range(len(members))]
        total = members[0].quantiles(inputs, self.levels) * (weights[0] / sum(weights))
        for member, weight in zip(members[1:], weights[1:], strict=True):
            total = total.add(member.quantiles(inputs, self.levels), alpha=weight / sum(weights))
        return total

    def _batches(self, source: Source, index: Tensor) -> Iterator[tuple[Tensor, Batch]]:
        size = max(1, min(source.chunk, _CELLS_AT_ONCE // self.cells_each))
        for part in index.split(size) if len(index) else []:
            yield part, gather_to(source, part, self.levels.device)

    @property
    def cells_each(self) -> int:
        return self.spec.horizon or self.spec.lookback or 1

    @torch.no_grad()
    def chunks(self, examples: Examples) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Positions among the output rows, with their knots [rows, K] in the target's units."""
        cells = examples.cells
        order = None if cells is None else np.argsort(cells, kind="stable")
        ordered = None if cells is None else cells[order]
        start = 0
        with console.progress("Predicting", len(examples.index) // examples.source.chunk) as show:
            for count, (index, batch) in enumerate(self._batches(examples.source, examples.index)):
                knots = examples.source.restore(index, in_order(self(batch.inputs)).cpu()).flatten(0, -2)
                if knots.isnan().any():
                    raise OgiveError(f"the network {type(self._members[0]).__name__} gave NaN for some of these rows.")
                if order is None or ordered is None:
                    yield np.arange(start, start + len(knots)), knots
                else:
                    chosen = slice(*np.searchsorted(ordered, [start, start + len(knots)]))
                    yield order[chosen], knots[torch.from_numpy(ordered[chosen] - start)]
                start += len(knots)
                show(count + 1)

    @torch.no_grad()
    def calibrate(self, source: Source, sampler: Sampler, lower: float | None, upper: float | None) -> float | None:
        """Fit the calibration on out-of-fold predictions, and return their CRPS in the target's units.

        With nothing held out there is no calibration, though a point model still needs its residuals.
        """
        most = max(1, _MOST_CELLS // self.cells_each)
        held_out = sampler.held_out.cpu()
        if not held_out.numel():
            seen = sampler.first_examples(max(1, most // sampler.batch_size))
            if not has_spread(self._sample(self._members, source, seen[:16]).knots):
                self.calibration = Calibration.fit(self._sample(self._members, source, seen))
            return None

        folds = self._folds(held_out)
        variants = self._members[0].variants if len(self._members) >= self._members[0].variants else 1
        folds = [fold for fold in folds if len(fold[0]) >= variants]  # variants are compared on the same examples
        parts = [(members, index[:: -(-len(index) * len(folds) // most)]) for members, index in folds]
        samples = [
            _joined([self._sample(members[variant::variants], source, index) for members, index in parts])
            for variant in range(variants)
        ]
        shares = stacking.shares(samples) if variants > 1 else [1.0]
        mixed = torch.tensordot(torch.tensor(shares), torch.stack([sample.knots for sample in samples]), 1)
        sample = samples[0]._replace(knots=mixed)
        self.calibration = replace(Calibration.fit(sample), shares=shares)
        if self.spec.horizon:
            self.calibration = self.calibration.hedged(sample.weight)

        index = torch.cat([index for _, index in parts])
        shape = (len(index), -1) if self.spec.lookback else (len(index),)
        knots = source.restore(index, self.calibration(sample.knots).reshape(*shape, len(grid.LEVELS)))
        knots = knots if lower is None and upper is None else knots.clamp(lower, upper)
        truth = source.restore(index, sample.target.reshape(shape))
        crps = CRPS(grid.LEVELS)
        crps.update(knots, truth, sample.weight.reshape(shape))
        return float(crps._local())

    def _folds(self, held_out: Tensor) -> list[tuple[list[Module], Tensor]]:
        """Each set of held-out examples, with the members that never saw it."""
        folds: list[tuple[list[Module], Tensor]] = []
        for member, index in zip(self._members, held_out, strict=True):
            known = next((members for members, other in folds if torch.equal(other, index)), None)
            if known is None:
                folds.append(([member], index))
            else:
                known.append(member)
        return folds

    def _sample(self, members: Sequence[Module], source: Source, index: Tensor) -> Sample:
        parts = []
        for _, batch in self._batches(source, index):
            bounds = (bound.expand_as(batch.target) for bound in members[0]._bounds(batch.inputs))
            rest = (part.reshape(-1, self.spec.horizon or 1).cpu() for part in (batch.target, batch.weight, *bounds))
            knots = in_order(self._mixed(members, batch.inputs))
            parts.append((knots.reshape(-1, self.spec.horizon or 1, len(grid.LEVELS)).cpu(), *rest))
        return _joined(parts)


def _joined(samples: Sequence[Sequence[Tensor]]) -> Sample:
    return Sample(*map(torch.cat, zip(*samples, strict=True)))


def in_order(knots: Tensor) -> Tensor:
    """Our heads' quantiles never cross, but a plugin's own may."""
    return knots.sort(-1).values if (knots[..., 1:] < knots[..., :-1]).any() else knots
