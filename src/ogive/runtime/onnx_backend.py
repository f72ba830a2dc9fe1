"""The back end that runs one target of an exported file in ONNX Runtime.

`model/stages.py` traces the file's stages from the code that a model runs, so no arithmetic is repeated here.
"""

import base64
import functools
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Self

import numpy as np

from ogive.core import OgiveError, first_line, from_json, listing
from ogive.encoding import Arrays, Codec, Examples
from ogive.runtime import onnx_file
from ogive.runtime.arrays import input_names
from ogive.runtime.columns import distinct_levels
from ogive.runtime.dependence import Dependence
from ogive.runtime.driver import slices
from ogive.runtime.formats import ARITHMETIC, CODECS, migrated

_MOST_EXAMPLES, _MOST_STEPS = 1024, 2**15  # in one run of the network, which bounds its memory
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 256, 2**15  # in a stage, where a sorted search compares everything with everything
_FARTHEST_SCORE, _PER_SCORE = 8, 2**13  # of the table of normal levels
_AGAIN = "Export the model again with `ogive export`"


def backends_of(content: bytes, name: str) -> list["OnnxBackend"]:
    """One for each target of the file with that `content`. The files of further targets lie inside the first's."""
    with _reading(name):
        model, metadata = onnx_file.parted(content)
        if "ogive.model" not in metadata:
            raise OgiveError(f"{name} has no encoders: it is cut short, or Ogive did not write it. {_AGAIN}.")
        if onnx_file.CHECKSUM in metadata and metadata[onnx_file.CHECKSUM] != onnx_file.checksum(model, metadata):
            raise OgiveError(f"{name} is damaged, or was changed after it was written. {_AGAIN}.")
        has_stages = json.loads(metadata.get("ogive.stages", "{}"))
        first = (OnnxBackend if has_stages else StagelessBackend)(model, metadata, name)
        further_files = map(base64.b64decode, json.loads(metadata.get("ogive.siblings", "[]")))
        return [first, *(backends_of(file, name)[0] for file in further_files)]


class OnnxBackend:
    """Each of a back end's methods is one graph, or stage, of the file."""

    def __init__(self, model: bytes, metadata: dict[str, str], name: str) -> None:
        self._name, self._sessions = name, dict[str, Any]()
        saved = _described(json.loads(metadata["ogive.model"]), name)
        self.codec: Codec = from_json(CODECS[saved["kind"]], saved["encoding"], "encoding")
        self.dependence = from_json(Dependence, saved["dependence"], "dependence") if saved.get("dependence") else None
        self.between = np.array(json.loads(metadata.get("ogive.between", "[[1]]")), np.float64).tolist()
        self.width = len(self.codec.transform.classes) or 1
        self.levels = distinct_levels(json.loads(metadata["ogive.quantiles"]))
        spec = self.codec.spec
        steps = spec.lookback + spec.gap + spec.horizon or 1
        self.examples_at_once = min(max(_MOST_STEPS // steps, 1), _MOST_EXAMPLES)

        self._graphs = self._graphs_of(model, metadata)
        for graph in self._graphs.values():
            onnx_file.refuse_foreign(graph)
        if {given.name for given in self._session("network").get_inputs()} != set(input_names(spec)):
            raise ValueError("the graph's inputs do not match its encoders")

    def _graphs_of(self, model: bytes, metadata: dict[str, str]) -> dict[str, bytes]:
        stages = json.loads(metadata["ogive.stages"])
        graphs = {stage: base64.b64decode(text) for stage, text in stages["graphs"].items()}
        return graphs | {"network": onnx_file.cut(model, stages["nodes"])}

    def __getstate__(self) -> dict[str, Any]:
        """For process pools. Sessions cannot be pickled, and are made again when needed."""
        return vars(self) | {"_sessions": {}}

    @property
    def reader(self) -> Self:
        return self

    def backend(self, examples: Examples, outputs: int | None = None) -> Self:
        return self

    def predicted(self, arrays: Arrays) -> np.ndarray:
        (predicted,) = self._run("network", arrays)
        if np.isnan(predicted).any():
            raise OgiveError(f"the network of {self._name} gave NaN for some of these rows.")
        return predicted

    def pooled(self, predicted: np.ndarray) -> np.ndarray:
        return self._by_rows("pooled", {"predicted": predicted})

    def restored(self, predicted: np.ndarray, arrays: Arrays) -> np.ndarray:
        return self._run("restored", arrays | {"predicted": predicted})[0]

    def resembling(self, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._by_rows("resembling", {"outcomes": outcomes, "weights": weights})

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._by_rows("mean", {"values": values})

    def quantiles(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        if levels.ndim == 1:
            return self._by_rows("quantiles", {"values": values}, levels=levels)
        if "draws" not in self._graphs:
            raise OgiveError(f"{self._name} is from an earlier Ogive, and has no draws or totals. {_AGAIN}.")
        return self._by_rows("draws", {"values": values, "levels": levels})

    def drawn(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        places = np.rint((scores + _FARTHEST_SCORE) * _PER_SCORE).astype(np.int64)
        return self.quantiles(values, _normal_levels()[places])

    def cdf(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._by_rows("cdf", {"values": values, "points": points})

    def _session(self, stage: str) -> Any:
        if stage not in self._sessions:
            self._sessions[stage] = session_of(self._graphs[stage])
        return self._sessions[stage]

    def _run(self, stage: str, arrays: Arrays) -> list[np.ndarray]:
        with _reading(self._name):
            session = self._session(stage)
            return list(session.run(None, {given.name: arrays[given.name] for given in session.get_inputs()}))

    def _by_rows(self, stage: str, by_row: Arrays, **for_all_rows: np.ndarray) -> np.ndarray:
        results, widest = [], max(values.shape[1] for values in by_row.values())
        for rows in slices(len(next(iter(by_row.values()))), int(np.clip(_CELLS_AT_ONCE // widest, 1, _ROWS_AT_ONCE))):
            some_rows = {name: values[rows] for name, values in by_row.items()}
            results.append(self._run(stage, some_rows | for_all_rows)[0])
        return np.concatenate(results) if results else np.empty((0,) if stage == "mean" else (0, 1))


class StagelessBackend(OnnxBackend):
    """A file of format 1, whose one graph gives only the mean and the exported quantiles. Those are its values."""

    def _graphs_of(self, model: bytes, metadata: dict[str, str]) -> dict[str, bytes]:
        return {"network": model}

    def predicted(self, arrays: Arrays) -> np.ndarray:
        quantiles, mean = self._run("network", arrays)
        return np.concatenate([quantiles, mean[..., None]], -1)

    def restored(self, predicted: np.ndarray, arrays: Arrays) -> np.ndarray:
        return predicted.reshape(-1, predicted.shape[-1])

    def mean(self, values: np.ndarray) -> np.ndarray:
        return values[:, -1]

    def quantiles(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        if levels.ndim > 1 or not set(levels) <= set(self.levels):
            self._refuse()
        return values[:, [self.levels.index(level) for level in levels]]

    def cdf(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        self._refuse()

    def resembling(self, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        self._refuse(", from a history")

    def pooled(self, predicted: np.ndarray) -> np.ndarray:
        raise OgiveError(f"{self._name} is from an earlier Ogive, and cannot predict over such blanks. {_AGAIN}.")

    def _refuse(self, condition: str = "") -> NoReturn:
        raise OgiveError(
            f"{self._name} is from an earlier Ogive, and gives only the mean and the quantiles "
            f"{listing(self.levels)}{condition}. {_AGAIN}."
        )


@contextmanager
def _reading(name: str) -> Iterator[None]:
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


@functools.cache
def _normal_levels() -> np.ndarray:
    """The normal distribution function as a table, since NumPy has none."""
    scores = np.arange(-_FARTHEST_SCORE * _PER_SCORE, _FARTHEST_SCORE * _PER_SCORE + 1) / _PER_SCORE
    return np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])


def _described(saved: dict[str, Any], name: str) -> dict[str, Any]:
    saved = migrated(saved, name)
    if (arithmetic := saved["versions"].get("arithmetic", 1)) != ARITHMETIC:
        raise OgiveError(
            f"{name} was written with version {arithmetic} of Ogive's arithmetic, and version {ARITHMETIC} is "
            "installed, under which it would predict something else. Install the Ogive that wrote it."
        )
    return saved


def session_of(model: bytes, optimised: bool = False) -> Any:
    """An ONNX Runtime session. Optimising our graphs takes longer than the rest of their loading, and gains little."""
    try:
        import onnxruntime
    except ImportError:
        raise OgiveError("an exported model needs ONNX Runtime: pip install onnxruntime.") from None

    options, threads = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
    options.log_severity_level = 4  # only what is fatal
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.load_model_format", "ONNX")  # the only one that has been looked through
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # each stage has threads of its own
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
