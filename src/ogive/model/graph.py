"""A model as one function of named arrays, which is what gets exported. See docs/elsewhere.md."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ogive.core import Rows, Spec
from ogive.data import ForecastSource, RowSource, SequenceSource, Source, source_of
from ogive.encoding import Codec, Examples, SeriesCodec, SeriesExamples, stages
from ogive.predict import Distribution, Forecaster, grid

Arrays = dict[str, Tensor]


def _groups(spec: Spec) -> dict[str, tuple[Spec, tuple[int, ...]]]:
    """By the prefix of its arrays' names, each group of columns and its steps."""
    if not spec.lookback:
        return {"": (spec, ())}
    steps = {"static": (), "past": (spec.lookback,), "future": (spec.lookback + spec.gap + spec.horizon,)}
    return {f"{kind}_": (getattr(spec, kind), shape) for kind, shape in steps.items()}


def sample_arrays(spec: Spec, count: int) -> Arrays:
    """Random inputs of the right names, types and shapes. An array that would have no columns is left out."""
    random, arrays = torch.Generator().manual_seed(count), {}
    if spec.lookback:
        arrays["observed"] = (torch.rand(count, spec.lookback, generator=random) < 0.9).float()
    if spec.horizon:
        arrays["target"] = torch.randn(count, spec.lookback, generator=random).double()
        arrays["center"], arrays["scale"] = torch.rand(2, count, generator=random).double() + 0.5
    for prefix, (group, steps) in _groups(spec).items():
        if group.numeric or not (spec.lookback or group.levels):
            arrays[f"{prefix}numeric"] = torch.randn(count, *steps, group.numeric, generator=random)
        if group.levels:
            codes = torch.randint(2**31, (count, *steps, len(group.levels)), generator=random)
            arrays[f"{prefix}categorical"] = codes % torch.tensor(group.levels)
    return arrays


def encode(examples: Examples, codec: Codec) -> Arrays:
    """The graph's inputs for these examples."""
    spec, source, index = codec.spec, source_of(codec, examples.arrays), torch.from_numpy(examples.index)
    inputs = source.gather(index).inputs
    groups = {prefix: getattr(inputs, prefix[:-1], inputs) for prefix in _groups(spec)}
    arrays = {prefix + field: getattr(rows, field) for prefix, rows in groups.items() for field in Rows._fields}
    if spec.lookback:
        arrays["observed"] = inputs.observed
    if spec.horizon and isinstance(examples, SeriesExamples):
        anchors = stages.anchor_of(index)
        seen = (anchors.unsqueeze(1) + torch.arange(1 - spec.lookback, 1)).clamp(min=0)
        arrays["target"] = torch.tensor(examples.history.values[seen.numpy()]).where(inputs.observed > 0, 0)
        frame = source.tensors["frame"][anchors].double()
        arrays["center"], arrays["scale"] = frame[:, 0] + frame[:, 1], frame[:, 2]
    return {name: arrays[name].contiguous() for name in sample_arrays(spec, 1)}


class Exported(nn.Module):
    """Takes the arrays in the order of `names`, and gives the quantiles at `levels` and the mean.

    The arrays are laid out as a `Source`, so scaling and restoring are the very code that `predict` runs.
    """

    shares: Tensor

    def __init__(self, forecaster: Forecaster, codec: Codec, levels: Sequence[float]) -> None:
        super().__init__()
        self.forecaster, self._codec, self._spec = forecaster, codec, codec.spec
        self.names = list(sample_arrays(self._spec, 1))
        # Quantiles and the mean are linear in the rises between knots, so their response to each unit rise is all.
        rises = Distribution(torch.ones(len(grid.LEVELS), len(grid.LEVELS), dtype=torch.float64).triu()[1:])
        shares = [torch.from_numpy(rises.quantile(levels)), torch.from_numpy(rises.mean()).unsqueeze(1)]
        self.register_buffer("shares", torch.cat(shares, 1))
        self.eval()

    def forward(self, *given: Tensor) -> tuple[Tensor, Tensor]:
        source, index = self.source(dict(zip(self.names, given, strict=True)))
        knots = source.restore(index, self.forecaster(source.gather(index).inputs).sort(-1).values)
        quantiles = self._read(knots, self.shares[:, :-1])
        return quantiles, self._read(self._bounded(knots), self.shares[:, -1:]).squeeze(-1)

    def _read(self, knots: Tensor, shares: Tensor) -> Tensor:
        return self._bounded(knots[..., :1] + (knots[..., 1:] - knots[..., :-1]) @ shares)

    def _bounded(self, values: Tensor) -> Tensor:
        for bound, nearer in ((self._codec.lower, torch.maximum), (self._codec.upper, torch.minimum)):
            values = values if bound is None else nearer(values, torch.tensor([bound], dtype=torch.float64))
        return values

    def source(self, arrays: Arrays) -> tuple[Source, Tensor]:
        """The arrays as stored data, with each example's index."""
        count = arrays[self.names[0]].shape[0]
        for prefix, (group, _) in _groups(self._spec).items():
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
