"""A model as one function of named arrays, which is what gets exported. See docs/reference/onnx.md."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ogive.encoding import Codec
from ogive.model.fitted import Fitted
from ogive.predict import Tensors, grid, inputs_of_arrays, units_of_arrays
from ogive.runtime import driver, groups_of, input_names


def sample_arrays(codec: Codec, count: int) -> Tensors:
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
    if codec.transform.is_exposed:
        steps = (spec.horizon or spec.lookback,) if spec.lookback else ()
        arrays["exposure"] = torch.rand(count, *steps, generator=random) + 0.5
    return {name: arrays[name] for name in input_names(spec)}


class ExportedGraph(nn.Module):
    """Takes the arrays in the order of `names`, and gives the `outputs` and then what is `predicted`.

    The outputs are the quantiles at `levels` and the mean, or else the chances of classes. It runs the very code that
    the torch back end does.
    """

    levels: Tensor

    def __init__(self, model: Fitted, levels: Sequence[float]) -> None:
        super().__init__()
        self._ensemble, self._codec, self.outcome = model.ensemble, model.codec, model.outcome
        self._steps = [driver.outputs_per_example(model.codec)] if model.codec.kind == "series" else []
        self.weights = model.ensemble.module  # so that the exporter finds them
        self.names = input_names(model.codec.spec)
        self.outputs = ["probabilities"] if model.codec.transform.classes else ["quantiles", "mean"]
        self.register_buffer("levels", torch.tensor(levels, dtype=torch.float64))
        self.eval()

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        inputs = inputs_of_arrays(self._codec, self._with_safe_codes(dict(zip(self.names, given, strict=True))))
        predicted = grid.in_order(self._ensemble(inputs), len(self.outcome.parameters)).double()
        form = self.outcome.form(self.restored(predicted, *given))
        if self._codec.transform.classes:
            return form.values, predicted
        quantiles = form.quantiles(self.levels).reshape(-1, *self._steps, self.levels.shape[0])
        return quantiles, form.mean().reshape(-1, *self._steps), predicted

    def restored(self, predicted: Tensor, *given: Tensor) -> Tensor:
        """The values [rows, P] of the outcome's form, from predictions on the network's scale."""
        units = units_of_arrays(self._codec, dict(zip(self.names, given, strict=True)))
        return self.outcome.restored(predicted, units).flatten(0, -2)

    def _with_safe_codes(self, arrays: Tensors) -> Tensors:
        """Others may encode the inputs. A code out of range would read another column's embedding, so it becomes 0."""
        for prefix, (group, _) in groups_of(self._codec.spec).items():
            if group.levels:
                codes = arrays[f"{prefix}categorical"]
                arrays[f"{prefix}categorical"] = codes * ((codes > 0) & (codes < torch.tensor(group.levels))).long()
        return arrays
