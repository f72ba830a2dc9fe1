"""What a model and its export can both be asked; `runtime.load`, and the model that it returns."""

import os
from collections.abc import Sequence
from typing import Any

from ogive import files
from ogive.core import OgiveError, suggestion
from ogive.core.arguments import Whole, converted
from ogive.runtime.columns import Columns
from ogive.runtime.distribution import Distribution
from ogive.runtime.onnx_backend import OnnxBackend, backends_of
from ogive.runtime.query import Query
from ogive.runtime.totals import Totals
from ogive.system import places


def predicted(query: Query, frame: Any, columns: Columns, total: Any, by: Any, paths: Any, seed: Any) -> Any:
    """Do the work of `predict`, whose arguments these are, for a model or its export."""
    total = total is not False and converted(total, bool, "total")
    if paths != 0 or seed != 0:  # a check of the defaults would only cost time
        paths, seed = converted(paths, Whole, "paths"), converted(seed, Whole, "seed")
    if total or by is not None:
        return files.like(Totals(query, total, column_names(by)).frame(columns, paths, seed), frame)
    return files.like(query.predictions(columns, paths, seed), frame, keep_index=query.follows_rows)


def column_names(by: Any) -> Sequence[str] | None:
    """Read the argument `by`, which is one name, several, or None."""
    return None if by is None else converted(by, Sequence[str], "by")


class ExportedModel:
    """An exported model, as `ogive.runtime.load` returns it. It predicts as the `ogive.Model` that it came from.

    Attributes:
        quantiles: the levels that it was exported with.
    """

    def __init__(self, backends: Sequence[OnnxBackend], name: str) -> None:
        self._targets, self._name = {backend.codec.target: backend for backend in backends}, name
        self._correlation = backends[0].between if len(backends) > 1 else [[1.0]]
        self.codec, self.quantiles = backends[0].codec, backends[0].levels

    def __repr__(self) -> str:
        return f"<ogive.runtime.ExportedModel {self._name}, predicting {', '.join(map(repr, self._targets))}>"

    __iter__ = None  # which `__getitem__` would imply

    def __getitem__(self, target: str) -> "ExportedModel":
        """Give the model of one of the targets."""
        if (name := str(target)) not in self._targets:
            raise OgiveError(f'this model has no target "{name}". {suggestion(name, self._targets)}')
        return ExportedModel([self._targets[name]], self._name)

    def _query(self, frame: Any, origin: Any, events: Any) -> Query:
        return Query(self._targets, self._correlation, self.codec.read(frame), origin, events)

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
        events: Any = None,
        paths: int = 0,
        seed: int = 0,
    ) -> Any:
        """Predict as `ogive.Model.predict` does.

        Args:
            frame: the rows to predict, or the history to forecast from.
            quantiles: the levels to give. By default, those that were exported.
            above: values for which to add the chance of more.
            below: values for which to add the chance of less.
            total: whether to sum each forecast over its horizon.
            by: columns by which to sum the series; `[]` sums them all.
            origin: the last known time, from which every series is then forecast.
            events: a frame or file with later dates of the model's events.
            paths: how many joint draws to add.
            seed: fixes those draws, and those from which sums are made.

        Returns:
            A frame of the kind that was given, with the same columns as the model's own.
        """
        columns = Columns(self.quantiles if quantiles is None else quantiles, above, below)
        return predicted(self._query(frame, origin, events), frame, columns, total, by, paths, seed)

    def distribution(self, frame: Any, *, origin: Any = None, events: Any = None) -> Distribution:
        """Give each row's whole distribution, as `ogive.Model.distribution` does.

        Args:
            frame: the rows to predict, or the history to forecast from.
            origin: the last known time, as in `predict`.
            events: later dates of the model's events, as in `predict`.

        Returns:
            An object with the methods of `ogive.Distribution`, such as `paths`.
        """
        return self._query(frame, origin, events).distribution(Distribution)


def query_of(model: ExportedModel, table: files.Table, origin: Any, events: Any) -> Query:
    """Put a table that has been read before an exported model, for the commands."""
    return model._query(table, origin, events)  # noqa: SLF001


def load(path: str | os.PathLike[str]) -> ExportedModel:
    """Open an exported model. Nothing in the file is run as code, no other file is read, and torch is not imported.

    Args:
        path: a file that `Model.export` or `ogive export` wrote.

    Returns:
        The model, ready to predict.

    Example:
        >>> model.export("houses.onnx")
        >>> ogive.runtime.load("houses.onnx").predict("new_houses.csv").columns
        ['mean', 'q0.05', 'q0.5', 'q0.95']
    """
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
    return OgiveError(f"{what} needs the saved model, and {name} only predicts. Give the run's folder instead.")
