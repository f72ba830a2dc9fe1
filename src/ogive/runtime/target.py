"""One target of an exported model: its codec, its graphs, and what they make of encoded examples.

`model/stages.py` traces the stages from the code that a model runs, so none of their arithmetic is repeated here.
"""

import base64
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ogive.core import OgiveError, first_line, from_json, listing
from ogive.encoding import USUAL, Arrays, Codec, Examples, SeriesCodec, SeriesExamples, TableCodec
from ogive.runtime import onnx_file
from ogive.runtime.columns import Columns, distinct_levels
from ogive.runtime.formats import ARITHMETIC, FORMAT, migrated
from ogive.runtime.inputs import Inputs, input_names
from ogive.system import console

_CODECS: dict[str, type[Codec]] = {TableCodec.kind: TableCodec, SeriesCodec.kind: SeriesCodec}
_EXAMPLES_AT_ONCE, _STEPS_AT_ONCE = 1024, 2**15
_ROWS_AT_ONCE = 256  # in a stage, where a sorted search compares everything with everything
_AGAIN = "Export the model again with `ogive export`"


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Any field may hold anything, so any failure means damage."""
    try:
        yield
    except onnx_file.Foreign as error:
        raise OgiveError(f"{name} {error}, so it is not as Ogive writes it, and is not run. {_AGAIN}.") from None
    except (OgiveError, MemoryError):
        raise
    except Exception as error:
        causes: dict[type, str] = {KeyError: f"{error} is missing", IndexError: "it is cut short"}
        cause = causes.get(type(error), first_line(error))
        raise OgiveError(f"{name} is damaged, or is not an ONNX file: {cause[:200]}. {_AGAIN}.") from error


class Target:
    """`content` is a whole file. `siblings` are the files inside it, of further targets."""

    def __init__(self, content: bytes, name: str) -> None:
        self._name, self._sessions = name, dict[str, Any]()
        with reading(name):
            model, metadata = onnx_file.parted(content)
            if "ogive.model" not in metadata:
                raise OgiveError(f"{name} has no encoders: it is cut short, or Ogive did not write it. {_AGAIN}.")
            if onnx_file.CHECKSUM in metadata and metadata[onnx_file.CHECKSUM] != onnx_file.checksum(model, metadata):
                raise OgiveError(f"{name} is damaged, or was changed after it was written. {_AGAIN}.")
            self.codec = _codec(json.loads(metadata["ogive.model"]), name)
            self.levels = distinct_levels(json.loads(metadata["ogive.quantiles"]))
            self.siblings = list(map(base64.b64decode, json.loads(metadata.get("ogive.siblings", "[]"))))
            stages = json.loads(metadata.get("ogive.stages", "{}"))
            self._is_staged = bool(stages)  # the first release wrote none
            self._graphs = {key: base64.b64decode(text) for key, text in stages.get("graphs", {}).items()}
            self._graphs["network"] = onnx_file.cut(model, stages["nodes"]) if stages else model
            for graph in self._graphs.values():
                onnx_file.refuse_foreign(graph)
            if {given.name for given in self._session("network").get_inputs()} != set(input_names(self.codec.spec)):
                raise ValueError("the graph's inputs do not match its encoders")

    def __getstate__(self) -> dict[str, Any]:
        """For process pools. Sessions cannot be pickled, and are made again when needed."""
        return vars(self) | {"_sessions": {}}

    def _session(self, stage: str) -> Any:
        if stage not in self._sessions:
            self._sessions[stage] = session_of(self._graphs[stage])
        return self._sessions[stage]

    def _run(self, stage: str, **arrays: np.ndarray) -> list[np.ndarray]:
        with reading(self._name):
            session = self._session(stage)
            return list(session.run(None, {given.name: arrays[given.name] for given in session.get_inputs()}))

    def _by_rows(self, stage: str, **arrays: np.ndarray) -> np.ndarray:
        """`levels` are the same for all the rows."""
        parts = [
            self._run(stage, **{key: values if key == "levels" else values[rows] for key, values in arrays.items()})[0]
            for rows in _slices(len(next(iter(arrays.values()))), _ROWS_AT_ONCE)
        ]
        return np.concatenate(parts)

    def summarised(self, examples: Examples, columns: Columns) -> pl.DataFrame:
        newcomers = examples.newcomers if isinstance(examples, SeriesExamples) else None
        spec, inputs = self.codec.spec, Inputs(self.codec, examples)
        if not self._is_staged and (columns.points or newcomers or not set(columns.levels) <= set(self.levels)):
            raise OgiveError(
                f"{self._name} is from an earlier Ogive, and gives only the mean and the quantiles "
                f"{listing(self.levels)}{', from a history' * bool(newcomers)}. {_AGAIN}."
            )
        size = min(max(_STEPS_AT_ONCE // (spec.lookback + spec.gap + spec.horizon or 1), 1), _EXAMPLES_AT_ONCE)
        parts, chunks = [np.empty((len(columns.names), 0))], _slices(len(examples.index), size)
        with console.progress("Predicting", len(chunks)) as show:
            for count, index in enumerate(examples.index[chunk] for chunk in chunks):
                if self._is_staged:
                    parts.append(self._read(self._values(inputs, index, size), columns))
                else:
                    parts.append(self._outputs(inputs, index, columns))
                show(count + 1)
        if newcomers:  # their cells are -1
            parts.append(np.empty((len(columns.names), 1)))
        found = np.concatenate(parts, 1)[:, slice(None) if examples.cells is None else examples.cells]
        if newcomers:
            for part in _slices(len(newcomers.rows), _ROWS_AT_ONCE):
                outcomes, weights = newcomers.sample(part)
                (values,) = self._run("resembling", outcomes=outcomes, weights=weights / weights.sum(1, keepdims=True))
                found[:, newcomers.rows[part]] = self._read(values, columns)
        return columns.frame(found)

    def _values(self, inputs: Inputs, index: np.ndarray, size: int) -> np.ndarray:
        """[rows, P] as `Outcome.values` gives them."""
        arrays = inputs.of(index)
        predicted, unfamiliar = self._predicted(arrays), np.flatnonzero(inputs.unfamiliar(index))
        for rows in (unfamiliar[part] for part in _slices(len(unfamiliar), max(size // USUAL, 1))):
            each = self._predicted(inputs.standing_in(index[rows]))
            each = each.reshape(len(rows), USUAL, -1, each.shape[-1]).swapaxes(1, 2)
            pooled = self._by_rows("pooled", predicted=each.reshape(-1, USUAL, each.shape[-1]))
            predicted[rows] = pooled.reshape(len(rows), *predicted.shape[1:])
        return self._run("restored", predicted=predicted, **arrays)[0]

    def _predicted(self, arrays: Arrays) -> np.ndarray:
        if np.isnan(predicted := self._run("network", **arrays)[0]).any():
            raise OgiveError(f"the network of {self._name} gave NaN for some of these rows.")
        return predicted

    def _read(self, values: np.ndarray, columns: Columns) -> np.ndarray:
        run = partial(self._by_rows, values=values)
        return columns.read(run("mean"), lambda at: run("quantiles", levels=at), lambda at: run("cdf", points=at))

    def _outputs(self, inputs: Inputs, index: np.ndarray, columns: Columns) -> np.ndarray:
        """[names, rows] from the graph's own outputs."""
        if inputs.unfamiliar(index).any():
            raise OgiveError(f"{self._name} is from an earlier Ogive, and cannot predict over such blanks. {_AGAIN}.")
        quantiles, mean = self._run("network", **inputs.of(index))
        wanted = [self.levels.index(level) for level in columns.levels]
        return np.vstack([mean.ravel(), quantiles.reshape(mean.size, -1).T[wanted]])


def _slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _codec(saved: dict[str, Any], name: str) -> Codec:
    if saved["format"] > FORMAT:
        raise OgiveError(f"{name} has format {saved['format']}, and this Ogive reads format {FORMAT}. Upgrade Ogive.")
    saved = migrated(saved)
    if (then := saved["versions"].get("arithmetic", 1)) != ARITHMETIC:
        raise OgiveError(
            f"{name} was written with version {then} of Ogive's arithmetic, and version {ARITHMETIC} is installed, "
            "under which it would predict something else. Install the Ogive that wrote it."
        )
    return from_json(_CODECS[saved["kind"]], saved["encoding"], "encoding")


def session_of(model: bytes, optimised: bool = False) -> Any:
    """Optimising these graphs takes longer than the rest of their loading, and hardly speeds them up."""
    try:
        import onnxruntime
    except ImportError:
        raise OgiveError("an exported model needs ONNX Runtime: pip install onnxruntime.") from None

    options, threads = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
    options.log_severity_level, options.intra_op_num_threads = 4, int(threads) if threads.isdecimal() else 0
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.load_model_format", "ONNX")  # the only one that has been looked through
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # each stage has threads of its own
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
