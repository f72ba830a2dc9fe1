"""A target that is one continuous number."""

from dataclasses import replace

import torch
from torch import Tensor

from ogive.data import Prepared, Sampler, Source
from ogive.encoding import Codec, Examples
from ogive.predict import Calibration, Distribution, Forecaster, folds_of, grid, has_spread, sample_of, stacking
from ogive.scoring import CRPS, Chunks, baseline_scores, scores

_MOST_CELLS = 60_000  # predictions that calibration looks at


class Real:
    """What follows from the kind of target: how members are weighted and calibrated, and how they are judged."""

    def __init__(self, codec: Codec) -> None:
        self._bounds = codec.lower, codec.upper

    def distribution(self, knots: Tensor) -> Distribution:
        """From [rows, K] in the target's units."""
        return Distribution(knots, *self._bounds)

    def scores(self, chunks: Chunks, examples: Examples) -> dict[str, float]:
        return scores(chunks, examples)

    def baseline(self, data: Prepared, test: Examples) -> dict[str, float]:
        return baseline_scores(data, test)

    def calibrate(self, forecaster: Forecaster, source: Source, sampler: Sampler) -> float | None:
        """Fit the calibration on out-of-fold predictions, and return their CRPS in the target's units.

        With nothing held out there is no calibration, though a point model still needs its residuals.
        """
        members, spec, most = forecaster.networks, forecaster.spec, max(1, _MOST_CELLS // forecaster.cells_each)
        if not sampler.held_out.numel():
            seen = sampler.first_examples(max(1, most // sampler.batch_size))
            if not has_spread(sample_of(forecaster, source, [(members, seen[:16])]).knots):
                forecaster.calibration = Calibration.fit(sample_of(forecaster, source, [(members, seen)]))
            return None

        variants = members[0].variants if len(members) >= members[0].variants else 1
        folds = [fold for fold in folds_of(members, sampler.held_out.cpu()) if len(fold[0]) >= variants]
        folds = [(sharing, index[:: -(-len(index) * len(folds) // most)]) for sharing, index in folds]
        samples = [
            sample_of(forecaster, source, [(sharing[variant::variants], index) for sharing, index in folds])
            for variant in range(variants)
        ]
        shares = stacking.shares(samples) if variants > 1 else [1.0]
        mixed = torch.tensordot(torch.tensor(shares), torch.stack([sample.knots for sample in samples]), 1)
        sample = samples[0]._replace(knots=mixed)
        calibration = replace(Calibration.fit(sample), shares=shares)
        forecaster.calibration = calibration.widened(sample.weight) if spec.horizon else calibration

        index = torch.cat([index for _, index in folds])
        shape = (len(index), -1) if spec.lookback else (len(index),)
        knots = source.restore(index, forecaster.calibration(sample.knots).reshape(*shape, len(grid.LEVELS)))
        truth, crps = source.restore(index, sample.target.reshape(shape)), CRPS(grid.LEVELS)
        crps.update(self.distribution(knots).on_grid(), truth, sample.weight.reshape(shape))
        return float(crps.local())
