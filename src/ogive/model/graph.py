"""A model as one function of named arrays, which is what gets exported. See docs/elsewhere.md."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ogive.data import ForecastSource, RowSource, SequenceSource, Source
from ogive.encoding import Codec, SeriesCodec, stages
from ogive.model.fitted import Fitted
from ogive.predict import in_order
from ogive.runtime import groups_of, input_names

Arrays = dict[str, Tensor]


def sample_arrays(codec: Codec, count: int) -> Arrays:
    """Random inputs of the right names, types and shapes."""
    spec, random, arrays = codec.spec, torch.Generator().manual_seed(count), {}
    if spec.lookback:
        arrays["observed"] = (torch.rand(count, spec.lookback, generator=random) < 0.9).float()
    if spec.horizon:
        arrays["target"] = torch.randn(count, spec.lookback, generator=random).double()
        arrays["center"], arrays["scale"] = torch.rand(2, count, generator=random).double() + 0.5
    for prefix, (group, steps) in groups_of(spec).items():
        arrays[f"{prefix}numeric"] = torch.randn(count, *steps, group.numeric, generator=random)
        if group.levels:
            codes = torch.randint(2**31, (count, *steps, len(group.levels)), generator=random)
            arrays[f"{prefix}categorical"] = codes % torch.tensor(group.levels)
    if codec.transform.exposure:
        steps = (spec.horizon or spec.lookback,) if spec.lookback else ()
        arrays["exposure"] = torch.rand(count, *steps, generator=random) + 0.5
    return {name: arrays[name] for name in input_names(spec)}


class Exported(nn.Module):
    """Takes the arrays in the order of `names`, and gives the quantiles at `levels`, the mean, and what is `predicted`.

    The arrays are laid out as a `Source`, so scaling and restoring are the very code that `predict` runs.
    """

    levels: Tensor

    def __init__(self, fitted: Fitted, levels: Sequence[float]) -> None:
        super().__init__()
        self.forecaster, self.outcome = fitted.forecaster, fitted.outcome
        self._codec, self._spec = fitted.codec, fitted.codec.spec
        self.names = input_names(self._spec)
        self.register_buffer("levels", torch.tensor(levels, dtype=torch.float64))
        self.eval()

    def forward(self, *given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        source, index = self.source(dict(zip(self.names, given, strict=True)))
        predicted = in_order(self.forecaster(source.gather(index).inputs)).double()
        form = self.outcome.form(self._restored(predicted, source, index, given))
        steps = [self.forecaster.cells_each] * bool(self._spec.lookback)
        quantiles = form.quantiles(self.levels).reshape(-1, *steps, self.levels.shape[0])
        return quantiles, form.mean().reshape(-1, *steps), predicted

    def restored(self, predicted: Tensor, *given: Tensor) -> Tensor:
        """The values [rows, P] of the outcome's form, from those on the network's scale."""
        return self._restored(predicted, *self.source(dict(zip(self.names, given, strict=True))), given)

    def _restored(self, predicted: Tensor, source: Source, index: Tensor, given: Sequence[Tensor]) -> Tensor:
        exposure = given[self.names.index("exposure")].double().unsqueeze(-1) if self._spec.exposure else 1.0
        return self.outcome.restored(predicted, source, index, exposure).flatten(0, -2)

    def source(self, arrays: Arrays) -> tuple[Source, Tensor]:
        """The arrays as stored data, with each example's index."""
        count = arrays[self.names[0]].shape[0]
        for prefix, (group, _) in groups_of(self._spec).items():
            if group.levels:  # a code out of range would read another column's embedding
                codes = arrays[f"{prefix}categorical"]
                arrays[f"{prefix}categorical"] = codes * ((codes > 0) & (codes < torch.tensor(group.levels))).long()
        if isinstance(self._codec, SeriesCodec):
            return _end_to_end(arrays, self._codec, count)
        empty = {"numeric": torch.zeros(count, 0), "categorical": torch.zeros(count, 0, dtype=torch.int64)}
        return RowSource(empty | arrays, self._codec.scaling), torch.arange(count)


def _end_to_end(arrays: Arrays, codec: SeriesCodec, count: int) -> tuple[Source, Tensor]:
    """Each window becomes a series of its own."""
    length, series = codec.lookback + codec.gap + codec.horizon, torch.arange(count)

    def laid(values: Tensor) -> Tensor:
        """[B, steps, ...] to [B * length, ...]; what fills the steps ahead is never an input."""
        return values.index_select(1, torch.arange(length).clamp(max=codec.lookback - 1)).flatten(0, 1)

    def repeated(values: Tensor) -> Tensor:
        return values.unsqueeze(1).index_select(1, torch.zeros(length, dtype=torch.int64)).flatten(0, 1)

    tensors = {name: values for name, values in arrays.items() if name.startswith("static")}
    tensors |= {name: laid(values) for name, values in arrays.items() if name.startswith(("past", "observed"))}
    tensors |= {name: values.flatten(0, 1) for name, values in arrays.items() if name.startswith("future")}
    limits = torch.tensor([[0, 0, 2**40]]).expand(stages.STAGES * count, 3)
    tensors |= {"owner": repeated(series), "limits": limits, "weight": tensors["observed"]}
    if not codec.horizon:
        index = stages.index_of(length * series, stages.ALL)
        return SequenceSource(tensors | {"value": tensors["observed"]}, codec.spec, codec.scaling), index
    known = torch.where(arrays["observed"] > 0, arrays["target"], torch.zeros_like(arrays["target"]))
    tensors["value"], tensors["remainder"] = _in_two_parts(laid(known))
    tensors["frame"] = repeated(torch.stack([*_in_two_parts(arrays["center"]), arrays["scale"].float()], 1))
    index = stages.index_of(length * series + codec.lookback - 1, stages.ALL)
    return ForecastSource(tensors, codec.spec, codec.scaling if codec.window_scale else None), index


def _in_two_parts(values: Tensor) -> tuple[Tensor, Tensor]:
    return values.float(), (values - values.float().double()).float()
