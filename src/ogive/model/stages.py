"""What follows the network, as small graphs for an exported file's metadata.

With them `ogive.runtime` gives any quantile or chance, mixes over blanks and forecasts series that have no history.
"""

import base64
import io
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from ogive.encoding import USUAL
from ogive.model.graph import ExportedGraph
from ogive.predict import Tensors
from ogive.runtime import session_of

OPSET = 18
_OPEN = ("levels", "points", "outcomes", "weights")  # whose last dimension may have any size too
_Stage = tuple[Callable[..., Tensor], Tensors]


def stages_of(graph: ExportedGraph, traced: Tensors, checked: Tensors | None) -> dict[str, str]:
    """The stages in base64, by name. Each is traced on one batch of the graph's inputs, and tried on another."""
    encoded, trials = {}, checked and _stages(graph, checked)
    for name, (function, arrays) in _stages(graph, traced).items():
        content = _traced(function, arrays)
        if trials:
            _verify(name, content, *trials[name])
        encoded[name] = base64.b64encode(content).decode()
    return encoded


def _stages(graph: ExportedGraph, arrays: Tensors) -> dict[str, _Stage]:
    """Each function, with arguments whose sizes all follow that of the batch."""
    outcome, (*_, predicted) = graph.outcome, graph(*arrays.values())
    values = graph.restored(predicted, *arrays.values())
    rows, count = predicted.flatten(0, -2), len(predicted)
    random = torch.Generator().manual_seed(count)
    levels = torch.rand(count + 1, generator=random).double()
    weights = torch.rand(len(rows), count + 1, generator=random).double()
    points = outcome.form(values).quantiles(levels) + 0.01
    draws = rows[torch.randint(len(rows), (count, USUAL), generator=random)]
    draws = draws + torch.rand(count, USUAL, 1, generator=random)  # ties might be sorted either way
    stages: dict[str, _Stage] = {
        "restored": (graph.restored, {"predicted": predicted} | arrays),
        "pooled": (outcome.pooled, {"predicted": draws}),
        "draws": (lambda given, at: outcome.form(given).quantiles(at), {"values": values, "levels": weights}),
    }
    if outcome.transform.classes:  # their values are their chances, and they have no order
        return stages
    stages |= {
        "mean": (lambda given: outcome.form(given).mean(), {"values": values}),
        "quantiles": (lambda given, at: outcome.form(given).quantiles(at), {"values": values, "levels": levels}),
        "cdf": (lambda given, at: outcome.form(given).cdf(at), {"values": values, "points": points}),
    }
    if getattr(outcome.codec, "peers", None):
        sample = {"outcomes": points + levels, "weights": weights / weights.sum(1, keepdim=True)}
        stages["resembling"] = outcome.resembling, sample
    return stages


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *given: Tensor) -> Tensor:
        return self._function(*given).clone()  # an output cannot be an input itself


def _traced(function: Callable[..., Tensor], arrays: Tensors) -> bytes:
    import onnx

    axes = {name: {0: f"{name}_rows"} for name in arrays}
    axes |= {name: axes[name] | {arrays[name].dim() - 1: f"{name}_each"} for name in _OPEN if name in arrays}
    options: dict[str, Any] = {"input_names": list(arrays), "dynamic_axes": axes, "opset_version": OPSET}
    with mock.patch.object(torch, "searchsorted", _searched):
        torch.onnx.export(_Function(function), tuple(arrays.values()), file := io.BytesIO(), dynamo=False, **options)  # type: ignore[arg-type]
    return serialised(onnx.load_from_string(file.getvalue()))


def _searched(rising: Tensor, values: Tensor, right: bool = False) -> Tensor:
    """ONNX has no sorted search."""
    return (torch.le if right else torch.lt)(rising.unsqueeze(-2), values.unsqueeze(-1)).sum(-1)


def serialised(proto: Any) -> bytes:
    for node in proto.graph.node:  # these hold the paths of the source files, and only slow the loading
        del node.metadata_props[:]
        node.ClearField("doc_string")
    return bytes(proto.SerializeToString())


def _verify(name: str, content: bytes, function: Callable[..., Tensor], arrays: Tensors) -> None:
    session, ours = session_of(content), function(*arrays.values()).numpy()
    (theirs,) = session.run(None, {given.name: arrays[given.name].numpy() for given in session.get_inputs()})
    if theirs.shape != ours.shape or np.isclose(theirs, ours, 1e-5, 1e-6 * np.ptp(ours)).mean() < 0.98:
        raise ValueError(f"ONNX Runtime's results for the stage `{name}` differ from the model's")
