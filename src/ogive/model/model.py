"""A trained model: what `fit` and `load` return."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from ogive import files
from ogive.core import OgiveError, suggestion
from ogive.core.arguments import Count, Whole, converted, plain
from ogive.drawing import Plot
from ogive.model import insight, saving, store
from ogive.model.effects import effects
from ogive.model.explaining import explained
from ogive.model.export import export
from ogive.model.plotting import plot
from ogive.model.query import Query
from ogive.model.targets import Targets
from ogive.model.totals import Totals
from ogive.predict import Distribution
from ogive.runtime import Columns, gatherer
from ogive.system import places


class Model:
    """Every method takes a Polars or pandas frame, or a file's path. Frames come back in the kind that went in."""

    def __init__(self, targets: Targets) -> None:
        self._targets, self._codec = targets, targets.first.codec
        self.metrics: dict[str, Any] = targets.metrics
        """The scores and facts of the run that trained it, as in `metrics.json`."""

    def __repr__(self) -> str:
        blueprint, transform = self._targets.first.blueprint, self._codec.transform
        targets = ", ".join(map(repr, self._targets))
        if len(self._targets) == 1 and not transform.rules.is_default:
            targets += f" ({transform})"
        return f"<ogive.Model {blueprint.members} x {blueprint.plugin}, predicting {targets}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled and copied in its saved form, since a loose plugin's class has no module to be imported from."""
        return unpickled, (*store.pack(self._targets), self.metrics)

    __iter__ = None  # which `__getitem__` would imply

    def __getitem__(self, target: str) -> "Model":
        """The model of one of the targets."""
        return Model(self._targets.only(str(target)))

    def _query(self, frame: Any, origin: Any) -> Query:
        return Query(self._targets, self._codec.read(frame), origin)

    def predict(
        self,
        frame: Any,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        *,
        above: Sequence[float] = (),
        below: Sequence[float] = (),
        total: bool = False,
        by: str | Sequence[str] | None = None,
        origin: Any = None,
    ) -> Any:
        """The columns `mean`, `q0.05` and so on: a row for each input row, or for each series and step ahead.

        `above=[100]` adds `p_above_100`, the chance of more than 100; `below` adds the chance of less.
        `total=True` sums over the horizon, and `by` over the series that agree in those columns; `by=[]` sums all.
        `origin` is the last known time, from which every series is then forecast.
        """
        columns, groups = Columns(quantiles, above, below), _names(by)
        total = total is not False and converted(total, bool, "total")
        query = self._query(frame, origin)
        if total or groups is not None:
            return files.like(Totals(query, total, groups).frame(columns), frame)
        return files.like(query.predictions(columns), frame, keep_index=query.follows_rows)

    def distribution(self, frame: Any, *, origin: Any = None) -> Distribution:
        """The whole distribution of each row that `predict` would give."""
        return self._query(frame, origin).distribution()

    def explain(self, frame: Any, *, origin: Any = None, seed: int = 0) -> Any:
        """Each input's part in the mean of each row that `predict` would give. A row's parts add up to its mean."""
        seed, query = converted(seed, Whole, "seed"), self._query(frame, origin)
        return files.like(explained(query, seed), frame, keep_index=query.follows_rows)

    def plot(
        self, frame: Any, *, origin: Any = None, by: str | Sequence[str] | None = None, series: Any = None
    ) -> Plot:
        """Forecasts with their history and outcomes, or a table's predictions against its outcomes.

        It shows in a notebook, and has `.save(path)`. `series` names those to draw, in place of a chosen few.
        """
        wanted = plain(series)
        return plot(self._query(frame, origin), _names(by), wanted if isinstance(wanted, list | None) else [wanted])

    def evaluate(self, frame: Any, by: str | Sequence[str] | None = None) -> Any:
        """Scores on labelled data: a dict, or with `by`, a frame with a row for each level of those columns."""
        scores = self._targets.evaluation(self._codec.read(frame), by)
        return scores if isinstance(scores, dict) else files.like(scores, frame)

    def effects(self, frame: Any, column: str) -> Any:
        """The average prediction of the frame's rows, as `column` takes each of its levels or some of its values."""
        fitted = self._targets.sole("effects")
        return files.like(effects(fitted, self._codec.read(frame), str(column)), frame)

    def importance(self, frame: Any, *, sample: int = 10_000, repeats: int = 3, seed: int = 0) -> Any:
        """Permutation importance on labelled data: `column`, `importance` and `std_error`, the largest first.

        `importance` is the rise in CRPS when a column is shuffled, over at most `sample` rows or windows.
        """
        sample, repeats = converted(sample, Count, "sample"), converted(repeats, Count, "repeats")
        seed = converted(seed, Whole, "seed")
        fitted = self._targets.sole("importance")
        trial = insight.Trial.of(fitted, self._codec.to_score(self._codec.read(frame)), sample, seed)
        if len(trial.donors) < 2:
            raise OgiveError("importance shuffles columns among labelled rows, so it needs two or more of them.")
        rows = insight.importance([trial], None, repeats, seed)
        schema = {"column": pl.String, "importance": pl.Float64, "std_error": pl.Float64}
        return files.like(pl.DataFrame(rows, schema, orient="row"), frame)

    def embeddings(self, column: str, member: int | None = None) -> pl.DataFrame:
        """What was learned about a categorical column: `level`, then its coordinates `x1`, `x2` and so on.

        They are the principal axes of all members' vectors, the main one first; or one `member`'s own vectors.
        """
        fitted = self._targets.sole("embeddings")
        levels_of = insight.levels_of(fitted.codec)
        columns = {each.name: each for each in levels_of}
        if (name := str(column)) not in columns:
            advice = suggestion(name, columns) if columns else "This model has none."
            raise OgiveError(f'only categorical inputs have embeddings, and "{name}" is not one. {advice}')
        blueprint, levels = fitted.blueprint, levels_of[columns[name]]
        if member is not None and member not in range(blueprint.members):
            raise OgiveError(f"member must be from 0 to {blueprint.members - 1}, not {member!r}.")
        spaces = insight.vectors(fitted.ensemble.members.networks, columns[name], torch.arange(len(levels)) + 1)
        if not spaces:
            raise OgiveError(f'model={blueprint.plugin} does not look "{name}" up in an embedding.')
        points = insight.shared_axes(spaces) if member is None else spaces[int(member)].double().numpy()
        return pl.DataFrame({"level": levels} | {f"x{axis}": values for axis, values in enumerate(points.T, 1)})

    def encode(self, frame: Any) -> dict[str, np.ndarray]:
        """The exported graph's inputs by name, for the rows or windows that `predict` would use."""
        codec = self._targets.sole("encode").codec
        examples = codec.to_predict(codec.read(frame))
        if codec.spec.horizon and not len(examples.index):
            raise OgiveError(
                f'the exported graph needs a history, but there is no value of "{codec.target}". Use predict.'
            )
        return gatherer(codec, examples.arrays).arrays(examples.index)

    def export(self, path: str | os.PathLike[str], quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> None:
        """Write one ONNX file for `ogive.runtime`. Its graph gives these quantiles and the mean."""
        export(self._targets, places.named(path), quantiles)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `model.json` and `weights.safetensors` into `folder`, which must not be another run's."""
        saving.save(self._targets, places.named(folder))


def targets_of(model: Model) -> Targets:
    """What a model holds, for the layers above this one."""
    return model._targets  # noqa: SLF001


def unpickled(description: str, weights: bytes, metrics: dict[str, Any]) -> Model:
    """Pickles name this function, so it must stay where it is."""
    return Model(store.unpack(description, weights, metrics))


def _names(by: Any) -> Sequence[str] | None:
    return None if by is None else converted(by, Sequence[str], "by")
