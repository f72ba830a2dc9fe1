"""From the named arrays that the prediction driver gathers to a network's inputs, and from its outputs to units.

docs/reference/onnx.md defines the arrays. They are laid out as a `Source`, so that they are scaled and restored by
the very code that training runs. Nothing here depends on the size of the batch, so it can be exported too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ogive.core import Rows
from ogive.data import ForecastSource, SequenceSource, Source
from ogive.encoding import Codec, SeriesCodec, stages

Tensors = dict[str, Tensor]
_NO_END = 2**40  # a position beyond any window


class Units(NamedTuple):
    """The way back to the target's units, for B examples."""

    restore: Callable[[Tensor], Tensor]  # undoes the centring and scaling of values [B, ...], as float64
    exposure: Any  # float64 [B, ..., 1], or the number 1 if the model has none


def inputs_of_arrays(codec: Codec, arrays: Tensors) -> Any:
    """The `Rows` or `Windows` that a network takes."""
    count = next(iter(arrays.values())).shape[0]
    if isinstance(codec, SeriesCodec):
        source, index = _end_to_end(arrays, codec, count)
        return source.gather(index).inputs
    numeric = arrays["numeric"] if "numeric" in arrays else torch.zeros(count, 0)
    categorical = arrays["categorical"] if "categorical" in arrays else torch.zeros(count, 0, dtype=torch.int64)
    return Rows(numeric, categorical)


def units_of_arrays(codec: Codec, arrays: Tensors) -> Units:
    """A forecast's window has a centre and a scale of its own. Other examples share the codec's."""
    exposure = arrays["exposure"].double().unsqueeze(-1) if "exposure" in arrays else 1.0
    if not (isinstance(codec, SeriesCodec) and "center" in arrays):
        return Units(lambda scaled: codec.scaling.restore(scaled.double()), exposure)
    source = _forecast_source({"frame": _frame(arrays)}, codec)
    index = stages.index_of(torch.arange(arrays["center"].shape[0]), stages.ALL)
    restore = partial(source.restore, index)
    if not codec.never_negative:
        return Units(restore, exposure)
    has_been_negative = ((arrays["target"] < 0) & (arrays["observed"] > 0)).any(1)

    def never_below_zero(scaled: Tensor) -> Tensor:
        """Unless the window's own history shows that its series can be."""
        values = restore(scaled)
        return torch.where(has_been_negative.view(-1, *[1] * (values.dim() - 1)), values, values.clamp(min=0))

    return Units(never_below_zero, exposure)


def _end_to_end(arrays: Tensors, codec: SeriesCodec, count: int) -> tuple[Source, Tensor]:
    """A source in which each window is a series of its own, and the index of each window there."""
    length = codec.lookback + codec.gap + codec.horizon
    series = torch.arange(count)

    def padded(history: Tensor) -> Tensor:
        """[B, L, ...] becomes [B * length, ...]. What fills the steps ahead is never an input."""
        return history.index_select(1, torch.arange(length).clamp(max=codec.lookback - 1)).flatten(0, 1)

    def at_every_step(values: Tensor) -> Tensor:
        return values.unsqueeze(1).index_select(1, torch.zeros(length, dtype=torch.int64)).flatten(0, 1)

    tensors = {name: values for name, values in arrays.items() if name.startswith("static")}
    tensors |= {name: padded(values) for name, values in arrays.items() if name.startswith(("past", "observed"))}
    tensors |= {name: values.flatten(0, 1) for name, values in arrays.items() if name.startswith("future")}
    tensors["owner"] = at_every_step(series)
    tensors["limits"] = torch.tensor([[0, 0, _NO_END]]).expand(stages.STAGES * count, 3)
    tensors["weight"] = tensors["observed"]
    if "target" not in arrays:  # a label at every step, which is never an input
        tensors["value"] = tensors["observed"]
        return SequenceSource(tensors, codec.spec, codec.scaling), stages.index_of(length * series, stages.ALL)

    history = torch.where(arrays["observed"] > 0, arrays["target"], torch.zeros_like(arrays["target"]))
    tensors["value"], tensors["remainder"] = _in_two_parts(padded(history))
    tensors["frame"] = at_every_step(_frame(arrays))
    origins = length * series + codec.lookback - 1
    return _forecast_source(tensors, codec), stages.index_of(origins, stages.ALL)


def _forecast_source(tensors: Tensors, codec: SeriesCodec) -> ForecastSource:
    return ForecastSource(tensors, codec.spec, codec.scaling if codec.window_scale else None)


def _frame(arrays: Tensors) -> Tensor:
    """[B, 3] each window's centre in two parts, and its scale, as `ForecastSource` stores them."""
    return torch.stack([*_in_two_parts(arrays["center"]), arrays["scale"].float()], 1)


def _in_two_parts(values: Tensor) -> tuple[Tensor, Tensor]:
    """The float32 nearest to each float64, and what that leaves over."""
    return values.float(), (values - values.float().double()).float()
