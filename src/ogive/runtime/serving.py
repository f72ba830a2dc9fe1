"""`runtime.load`, and the model that it returns."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from ogive import files
from ogive.core import OgiveError, suggestion
from ogive.encoding import Codec, Examples
from ogive.runtime import driver
from ogive.runtime.columns import Columns, side_by_side
from ogive.runtime.onnx_backend import OnnxBackend, backends_of
from ogive.system import places


class ExportedModel:
    """Predicts as the `ogive.Model` that it was exported from."""

    def __init__(self, backends: Sequence[OnnxBackend], name: str) -> None:
        self._targets, self._name = {backend.codec.target: backend for backend in backends}, name
        self.codec = backends[0].codec
        self.quantiles = backends[0].levels
        """Those that it was exported with."""

    def __repr__(self) -> str:
        return f"<ogive.runtime.ExportedModel {self._name}, predicting {', '.join(map(repr, self._targets))}>"

    __iter__ = None  # which `__getitem__` would imply

    def __getitem__(self, target: str) -> "ExportedModel":
        """The model of one of the targets."""
        if (name := str(target)) not in self._targets:
            raise OgiveError(f'this model has no target "{name}". {suggestion(name, self._targets)}')
        return ExportedModel([self._targets[name]], self._name)

    def predict(
        self,
        frame: Any,
        quantiles: Sequence[float] | None = None,
        *,
        above: Sequence[float] = (),
        below: Sequence[float] = (),
        total: bool = False,
        by: str | Sequence[str] | None = None,
        origin: Any = None,
    ) -> Any:
        """As `ogive.Model.predict`, but with no sums. By default, the `quantiles` are those that were exported."""
        if total or by is not None:
            raise refusal("total" if total else "by", self._name)
        columns = Columns(self.quantiles if quantiles is None else quantiles, above, below)
        predictions = self.predictions(self.codec.read(frame), columns, origin)
        return files.like(predictions, frame, keep_index=self.codec.kind == "table")

    def predictions(self, table: files.Table, columns: Columns, origin: Any) -> pl.DataFrame:
        """Those columns for every target, from a table that `codec` has read."""
        codecs = {name: backend.codec for name, backend in self._targets.items()}
        examples = examples_to_predict(codecs, table, origin)
        frames = {name: driver.summarised(backend, examples[name], columns) for name, backend in self._targets.items()}
        return side_by_side(frames, [each.keys for each in examples.values()])


def examples_to_predict(codecs: Mapping[str, Codec], table: files.Table, origin: Any) -> dict[str, Examples]:
    """What each target is to predict. A series is forecast from its last value of any of the targets."""
    if origin is not None and not any(codec.spec.horizon for codec in codecs.values()):
        raise OgiveError("origin is the time that a forecast is made at, and this model forecasts no steps ahead.")
    return {
        target: codec.to_predict(table, origin, [other for other in codecs if other != target])
        for target, codec in codecs.items()
    }


def load(path: str | os.PathLike[str]) -> ExportedModel:
    """Open a file that `ogive export` wrote. Nothing in it is run as code, and no other file is read."""
    if not (file := places.named(path)).is_file():
        fault = "is a folder, which ogive.load opens" if file.is_dir() else "does not exist"
        raise OgiveError(f"{file} {fault}. Give a file that `ogive export` wrote.")
    try:
        content = file.read_bytes()
    except OSError as error:
        raise OgiveError(f"could not read {file}: {error.strerror}.") from error
    return ExportedModel(backends_of(content, str(file)), str(file))


def refusal(what: str, name: object) -> OgiveError:
    """The error for something that only a saved model can do."""
    return OgiveError(
        f"{what} needs the saved model, and {name} only predicts each row. Give the run's folder instead."
    )
