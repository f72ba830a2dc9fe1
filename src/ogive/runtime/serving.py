"""`runtime.load`, and the model that it returns."""

import os
from collections.abc import Sequence
from typing import Any

import polars as pl

from ogive import files
from ogive.core import OgiveError, suggestion
from ogive.runtime.columns import Columns, side_by_side
from ogive.runtime.target import Target
from ogive.system import places


class ExportedModel:
    """Predicts as the `ogive.Model` that it was exported from."""

    def __init__(self, targets: Sequence[Target], name: str) -> None:
        self._targets, self._name = {target.codec.target: target for target in targets}, name
        self.codec = targets[0].codec
        self.quantiles = targets[0].levels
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
        found = self.predictions(self.codec.read(frame), columns, origin)
        return files.like(found, frame, keep_index=self.codec.kind == "table")

    def predictions(self, table: files.Table, columns: Columns, origin: Any) -> pl.DataFrame:
        if origin is not None and not self.codec.spec.horizon:
            raise OgiveError("origin is the time that a forecast is made at, and this model forecasts no steps ahead.")
        asked = {
            name: target.codec.to_predict(table, origin, [other for other in self._targets if other != name])
            for name, target in self._targets.items()
        }
        frames = {name: target.summarised(asked[name], columns) for name, target in self._targets.items()}
        return side_by_side(frames, [examples.keys for examples in asked.values()])


def load(path: str | os.PathLike[str]) -> ExportedModel:
    """Open a file that `ogive export` wrote. Nothing in it is run as code, and no other file is read."""
    if not (file := places.named(path)).is_file():
        found = "is a folder, which ogive.load opens" if file.is_dir() else "does not exist"
        raise OgiveError(f"{file} {found}. Give a file that `ogive export` wrote.")
    try:
        content = file.read_bytes()
    except OSError as error:
        raise OgiveError(f"could not read {file}: {error.strerror}.") from error
    first = Target(content, str(file))
    return ExportedModel([first, *(Target(sibling, str(file)) for sibling in first.siblings)], str(file))


def refusal(what: str, name: object) -> OgiveError:
    return OgiveError(
        f"{what} needs the saved model, and {name} only predicts each row. Give the run's folder instead."
    )
