"""Writes a model as one ONNX file, and checks the file against the model."""

import base64
import builtins
import functools
import importlib.util
import io
import json
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import ogive
from ogive.core import OgiveError, first_line
from ogive.encoding import Codec
from ogive.model import store
from ogive.model.fitted import Fitted
from ogive.model.graph import ExportedGraph, sample_arrays
from ogive.model.stages import OPSET, serialised, stages_of
from ogive.model.targets import Targets
from ogive.predict import Tensors, grid, units_of_arrays
from ogive.runtime import distinct_levels, onnx_file, session_of
from ogive.system import atomic, console
from ogive.system.torch_private import no_onnx_log

_TRACED, _CHECKED = 3, (7, 1)  # batch sizes
_ROOM = 1e-3  # for the two runtimes' rounding, as a share of the predictions' spread


def export(targets: Targets, path: Path, quantiles: Sequence[float]) -> None:
    """Write the file, whose graph gives those quantiles and the mean."""
    levels, plugin = distinct_levels(quantiles), targets.first.blueprint.plugin
    if not targets.first.ensemble.members.networks[0].exportable:
        raise OgiveError(f"model={plugin} cannot be exported to ONNX. Use `ogive predict`, or train another model.")
    if not levels:
        raise OgiveError("quantiles must list at least one level, such as [0.5].")
    if path.suffix.lower() != ".onnx":
        raise OgiveError(f"the output must be a file whose name ends in .onnx, not {path}.")
    if not importlib.util.find_spec("onnx"):
        raise OgiveError('exporting needs the onnx extra: pip install "ogive[onnx]".')
    if not (is_checked := bool(importlib.util.find_spec("onnxruntime"))):
        console.warn("ONNX Runtime is not installed, so the exported file is not checked against the model.")
    first, *others = targets.values()
    siblings = [base64.b64encode(_file(other, levels, is_checked, {})).decode() for other in others]
    of_others = {"ogive.siblings": json.dumps(siblings), "ogive.between": json.dumps(targets.correlation)}
    atomic.write(path, _file(first, levels, is_checked, of_others if others else {}))


def _file(fitted: Fitted, levels: list[float], is_checked: bool, of_others: dict[str, str]) -> bytes:
    """The file of one target, with the metadata `of_others` inside."""
    description, weights = store.pack(Targets.of_one(fitted))
    graph, codec = ExportedGraph(store.unpack(description, weights).first, levels), fitted.codec  # a copy, on the CPU
    metadata = {"ogive.version": ogive.__version__, "ogive.quantiles": json.dumps(levels), "ogive.model": description}
    metadata |= of_others
    faults, arrays = [], _samples(codec, _TRACED)
    for dynamo in (False, True):  # tracing takes a tenth of the time, but knows fewer operators
        try:
            with torch.no_grad(), _hushed():
                proto = _traced(graph, arrays, dynamo)
                if is_checked:
                    _verify(serialised(proto), graph, codec)
                with _symbolic_len(graph):
                    stages = stages_of(graph, arrays, _samples(codec, _CHECKED[0]) if is_checked else None)
                return _described(proto, metadata, stages)
        except Exception as error:  # a plugin may do anything
            faults.append(error)
    raise OgiveError(
        f"model={fitted.blueprint.plugin} could not be exported, and nothing was written: {first_line(faults[0])}."
    ) from faults[0]


def _described(proto: Any, metadata: dict[str, str], stages: dict[str, str]) -> bytes:
    import onnx

    nodes = 1 + [onnx_file.PREDICTED in node.output for node in proto.graph.node].index(True)
    metadata = metadata | {"ogive.stages": json.dumps({"nodes": nodes, "graphs": stages})}
    onnx.helper.set_model_props(proto, metadata | {onnx_file.CHECKSUM: onnx_file.checksum(serialised(proto), metadata)})
    return serialised(proto)


def _samples(codec: Codec, count: int) -> Tensors:
    """With a target of the size that training saw, or every forecast might lie on a bound."""
    arrays = sample_arrays(codec, count)
    if "target" in arrays:
        arrays["target"], arrays["center"] = (codec.scaling.restore(arrays[name]) for name in ("target", "center"))
        arrays["scale"] = arrays["target"].sub(arrays["center"].unsqueeze(1)).abs().mean(1)
    return arrays


def _traced(graph: ExportedGraph, arrays: Tensors, dynamo: bool) -> Any:
    import onnx

    given = tuple(arrays.values())
    *outputs, _ = graph(*given)  # this also lets a head work out its constants before the trace
    named = [*graph.outputs, onnx_file.PREDICTED]  # the last keeps its name, but is no output of the file
    options: dict[str, Any] = {"input_names": graph.names, "output_names": named, "opset_version": OPSET}
    with _symbolic_len(graph), _JoiningOneType():
        if dynamo:
            shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in given),)
            from onnx_ir.passes.common import NameFixPass

            program: Any = torch.onnx.export(graph, given, dynamic_shapes=shapes, verbose=False, **options)
            NameFixPass()(program.model)  # values are named after operators, so a `mean` would clash with the output
            proto = program.model_proto
        else:
            axes = {name: {0: "batch"} for name in graph.names + named}
            torch.onnx.export(graph, given, file := io.BytesIO(), dynamo=False, dynamic_axes=axes, **options)  # type: ignore[arg-type]
            proto = onnx.load_from_string(file.getvalue())

    def declared(name: str, values: Tensor) -> Any:
        kind = onnx.helper.np_dtype_to_tensor_dtype(values.numpy().dtype)
        return onnx.helper.make_tensor_value_info(name, kind, ["batch", *values.shape[1:]])

    # The exporter drops an input that the network ignores, but a caller should not have to know which.
    del proto.graph.input[:], proto.graph.output[:]
    proto.graph.input.extend(map(declared, arrays, given))
    proto.graph.output.extend(map(declared, graph.outputs, outputs))
    return proto


def _verify(content: bytes, graph: ExportedGraph, codec: Codec) -> None:
    """An exporter can freeze the batch size without a word, so the file is run at other sizes."""
    session, spread = session_of(content, optimised=True), 0.0  # as others run it by default
    relative_room = 1e-12 if codec.transform.is_plain else _ROOM  # a logarithm makes errors relative
    least_share = 0.9 if codec.transform.rules.is_whole else 1  # rounding can tip a rare quantile over a step
    for count in _CHECKED:
        arrays = _samples(codec, count)
        results = session.run(graph.outputs, {name: values.numpy() for name, values in arrays.items()})
        *expected, _ = (values.numpy() for values in graph(*arrays.values()))
        unit = units_of_arrays(codec, arrays).restore(torch.tensor([0.0, 1.0]).expand(count, 2)).diff().abs().max()
        spread = max(spread, float(np.ptp(expected[0])), float(unit))
        for theirs, ours in zip(results, expected, strict=True):
            is_close = theirs.shape == ours.shape and np.isclose(theirs, ours, relative_room, _ROOM * spread)
            if np.mean(is_close) < least_share:
                raise ValueError(f"ONNX Runtime's results for a batch of {count} differ from the model's")


@contextmanager
def _symbolic_len(graph: nn.Module) -> Iterator[None]:
    """`len(tensor)` must be a plain number, which would fix the batch size. Let the network's code see `shape[0]`."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else builtins.len(value)

    homes = {cls.__module__ for layer in graph.modules() for cls in type(layer).__mro__} & sys.modules.keys()
    homes.add(grid.__name__)
    with ExitStack() as stack:
        for home in homes:
            if home.partition(".")[0] not in ("builtins", "abc", "torch", "lightning"):
                stack.enter_context(mock.patch.object(sys.modules[home], "len", length, create=True))
        yield


class _JoiningOneType(TorchFunctionMode):
    """Casts tensors to one type before they are joined. torch does that by itself, and ONNX does not."""

    _JOINS = (torch.cat, torch.concat, torch.stack, torch.hstack, torch.vstack, torch.column_stack)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func in self._JOINS and args and len(dtypes := {tensor.dtype for tensor in args[0]}) > 1:
            common = functools.reduce(torch.promote_types, dtypes)
            args = [tensor.to(common) for tensor in args[0]], *args[1:]
        return func(*args, **(kwargs or {}))


@contextmanager
def _hushed() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            no_onnx_log(),
        ):
            yield
    finally:
        logging.disable(before)
