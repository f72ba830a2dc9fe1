"""What every kind of outcome must say, and the work that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ogive.core import OgiveError, Rows
from ogive.data import ForecastSource, Prepared, Sampler, Source, source_of
from ogive.encoding import USUAL, Codec, Examples, SeriesExamples
from ogive.nn import Prior
from ogive.predict import Calibration, Forecaster, Form, Knots, Sample, chunks, in_order, sample_of, stacking
from ogive.scoring import Chunks, Judgement, Predictor, judge
from ogive.system.seeding import own_random_state
from ogive.system.torch_private import pytree

Calibrate = bool | Literal["overall"]  # the key of that name
_MOST_CELLS = 60_000  # predictions that calibration looks at
_POOLED_AT_ONCE = 2048


class Outcome(ABC):
    """How one kind of target is predicted, mixed, calibrated and judged.

    Members give P numbers for each row or step, on the network's scale. `restored` takes them to the target's units,
    where `form` reads them as distributions.
    """

    others = 0  # how many of the P are no quantiles; they come last
    advice = "Add data, or check the columns' roles."  # for a model that is miscalibrated
    _shape: type[Knots] = Knots

    def __init__(self, codec: Codec) -> None:
        self.codec, self.transform = codec, codec.transform

    @abstractmethod
    def restored(self, predicted: Tensor, source: Source, index: Tensor, exposure: Any) -> Tensor:
        """Float64 values [B, ..., P]. `exposure` is [B, ..., 1], or 1."""

    @abstractmethod
    def form(self, values: Tensor) -> Form: ...

    @abstractmethod
    def pooled(self, predicted: Tensor) -> Tensor:
        """[n, P] for the even mixture of [n, D, P]."""

    @abstractmethod
    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        """Values [n, P] for `form`, whose forecasts are like samples [n, S] of outcomes. Each's `weights` sum to 1."""

    @abstractmethod
    def contest(self, samples: Sequence[Sample]) -> stacking.Contest:
        """How to judge a mix of these predictions of the same examples."""

    @abstractmethod
    def calibration(self, sample: Sample, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        """From held-out predictions that are worth `evidence` independent ones, and are in that share the prior's."""

    @abstractmethod
    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]: ...

    def of_knots(self, knots: Tensor) -> Chunks:
        """Quantiles [rows, K] in the target's units, as far as this kind of outcome can take them."""
        lower = self.codec.lower if self.transform.kind == "real" else self.codec.lower or 0.0
        upper = 1.0 if self.transform.kind == "binary" else self.codec.upper
        for rows in np.array_split(np.arange(len(knots)), len(knots) // 65_536 + 1):
            yield rows, self._shape(knots[rows], lower, upper)

    def baseline(self, data: Prepared, test: Examples) -> Judgement:
        """The best of the simple models."""
        return min((judge(each, test) for each in self.baselines(data, test)), key=lambda found: found.scores["crps"])

    def values(self, predict: Predictor, source: Source, index: Tensor, inputs: Any = None) -> Tensor:
        """[B, ..., P] in the target's units, for the examples' own inputs unless others are given."""
        batch: Any = source.gather(index)
        predicted = in_order(predict(batch.inputs if inputs is None else inputs))
        if inputs is None and "unfamiliar" in source.tensors:
            blanks = source.tensors["unfamiliar"][index]
            if (rows := blanks.any(1)).any():
                predicted = predicted.double().index_put((rows,), self._over_usual(predict, batch.inputs, blanks, rows))
        if inputs is None and isinstance(source, ForecastSource) and "stand_in" in source.tensors:
            predicted = self._over_stand_ins(predict, source, index, predicted.double())
        return self.restored(predicted, source, index, _exposure(batch))

    def _over_stand_ins(self, predict: Predictor, source: ForecastSource, index: Tensor, predicted: Tensor) -> Tensor:
        """As `_over_usual`, for windows."""
        chosen = source.has_stand_ins(index).nonzero()[:, 0]
        for rows in chosen.split(max(1, _POOLED_AT_ONCE // source.spec.horizon)) if len(chosen) else []:
            each = torch.stack([in_order(predict(inputs)) for inputs in source.standing_in(index[rows])], 2)
            predicted[rows] = self.pooled(each.double().flatten(0, 1)).unflatten(0, each.shape[:2])
        return predicted

    def _over_usual(self, predict: Predictor, inputs: Rows, blanks: Tensor, rows: Tensor) -> Tensor:
        """A network has no answer for a blank that it never saw. So it is asked about the column's usual values."""
        owners, usual = self.codec.encoders()[""].stand_ins()
        filled = (
            torch.where(
                blanks[rows][:, None, owners[kind]],
                torch.from_numpy(usual[kind]).to(part.dtype),
                part[rows].unsqueeze(1),
            )
            for kind, part in inputs._asdict().items()
        )
        predicted = in_order(predict(Rows(*(part.flatten(0, 1) for part in filled))))
        return self.pooled(predicted.double().unflatten(0, (-1, USUAL)))

    def chunks(self, predict: Predictor, examples: Examples, at_once: int = 4096) -> Chunks:
        source = source_of(self.codec, examples.arrays)
        for rows, values in chunks(
            lambda index: self.values(predict, source, index), examples, min(source.chunk, at_once)
        ):
            yield rows, self.form(values)
        if isinstance(examples, SeriesExamples) and (new := examples.newcomers):
            for start in range(0, len(new.rows), _POOLED_AT_ONCE):
                outcomes, weights = map(torch.from_numpy, new.sample(part := slice(start, start + _POOLED_AT_ONCE)))
                yield new.rows[part], self.form(self.resembling(outcomes, weights / weights.sum(1, keepdim=True)))

    def known(self, source: Source, index: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The outcomes of stored examples in their own units, their weights, and which are censored."""
        batch: Any = source.gather(index)
        if not self.transform.is_plain:
            censored = batch.marks[..., 2] if self.transform.censored else None
            truth = batch.marks[..., 0].double() + self.transform.floor
        else:
            truth, censored = source.restore(index, batch.target), None
        for bound in (self.codec.lower, self.codec.upper):
            if bound is not None:  # rounding must not take an outcome off its point mass
                truth[
                    (truth - bound).abs() <= 1e-6 * (abs(bound) + self.codec.scaling.scale * self.transform.is_plain)
                ] = bound
        return truth, batch.weight.double(), censored

    def calibrate(
        self,
        forecaster: Forecaster,
        data: Prepared,
        sampler: Sampler,
        how: Calibrate,
        cells: int = _MOST_CELLS,
        drops: bool = False,
    ) -> Judgement | None:
        """Weight the variants and fit the calibration, on out-of-fold predictions. Returns how those then score.

        With `drops`, a variant that earns no weight leaves the forecaster.
        """
        members, source, most = forecaster.networks, data.source, max(1, cells // forecaster.cells_each)
        if not sampler.held_out.numel():  # no calibration, though a point model still needs its residuals
            seen = sampler.first_examples(max(1, most // sampler.batch_size))
            forecaster.calibration = self.calibration(sample_of(forecaster, source, [(members, seen[:16])]), False, 16)
            if forecaster.calibration.offsets.any():
                forecaster.calibration = self.calibration(
                    sample_of(forecaster, source, [(members, seen)]), False, len(seen)
                )
            forecaster.calibration = replace(forecaster.calibration, prior_share=0.5 * (forecaster.prior is not None))
            return None

        variants = forecaster.variants
        folds = [fold for fold in forecaster.folds(sampler.held_out.cpu()) if len(fold[0].networks) >= variants]
        folds = [(part, index[:: -(-len(index) * len(folds) // most)]) for part, index in folds]
        samples = [
            sample_of(forecaster, source, [(part.networks[variant::variants], index) for part, index in folds])
            for variant in range(variants)
        ]
        shares = stacking.shares(*self.contest(samples), drops) if variants > 1 else [1.0]
        mixed = torch.tensordot(torch.tensor(shares), torch.stack([sample.knots for sample in samples]), 1)
        index = torch.cat([index for _, index in folds])
        evidence = len(index.unique()) * data.independent / max(data.codec.spec.examples, data.independent)
        prior_share = 0.0
        if forecaster.prior is not None:
            prior = sample_of(forecaster, source, [([part.prior or forecaster.prior], index) for part, index in folds])
            contest = self.contest([prior._replace(knots=mixed), prior])
            prior_share = stacking.prior_share(*contest, data.codec.spec.examples)
            mixed = stacking.blended(mixed, prior.knots, prior_share)
        pretrained = 1.0 if any(isinstance(layer, Prior) for layer in members[0].modules()) else prior_share
        calibration = self.calibration(samples[0]._replace(knots=mixed), how, evidence, pretrained)
        forecaster.drop([variant for variant, share in enumerate(shares) if not share])
        forecaster.calibration = replace(calibration, shares=list(filter(None, shares)), prior_share=prior_share)

        predicted = forecaster.calibration(mixed).reshape(
            len(index), *[-1] * bool(forecaster.spec.lookback), mixed.shape[-1]
        )
        parts = []
        for own, part in zip(predicted.split(source.chunk), index.split(source.chunk), strict=True):
            truth, weight, censored = self.known(source, part)
            values = self.restored(own, source, part, _exposure(source.gather(part)))
            exposure = torch.ones_like(weight).unsqueeze(-1) * _exposure(source.gather(part))
            parts.append(
                [
                    field[weight > 0]
                    for field in (values, truth, weight, exposure[..., 0], 0 * weight if censored is None else censored)
                ]
            )
        values, *known = map(torch.cat, zip(*parts, strict=True))
        names = ["truth", "weight", "exposure", *["censored"] * bool(self.transform.censored)]
        examples = Examples({}, index.numpy(), **{name: part.numpy() for name, part in zip(names, known, strict=False)})  # type: ignore[arg-type]
        return judge([(np.arange(len(values)), self.form(values))], examples) if len(values) else None


def _exposure(batch: Any) -> Any:
    return batch.marks[..., 1:2].double() if len(batch) > 3 else 1.0


def on_host(forecaster: Forecaster, forward: Predictor | None = None) -> Predictor:
    """The forecaster, or a `forward` in its place, as a function of inputs on the host, wherever its weights are."""

    @torch.no_grad()
    def predict(inputs: Any) -> Tensor:
        if (device := forecaster.levels.device).type != "cpu":
            inputs = pytree.tree_map(lambda tensor: tensor.to(device), inputs)
        with own_random_state(device):  # a head may draw its quantiles
            predicted = (forward or forecaster)(inputs).cpu()
        if predicted.isnan().any():
            raise OgiveError(f"the network {type(forecaster.members[0]).__name__} gave NaN for some of these rows.")
        return predicted

    return predict
