"""A trained model: what `fit` and `load` return."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from ogive import files
from ogive.core.arguments import Count, Whole, checked
from ogive.core.errors import OgiveError, suggestion
from ogive.encoding.codec import Examples
from ogive.model import graph, insight, store
from ogive.predict import grid
from ogive.predict.distribution import Distribution, valid_levels
from ogive.scoring.scores import scores
from ogive.system import places


class Model:
    """Every method takes a Polars or pandas frame, or a file's path. Frames come back in the kind that went in."""

    def __init__(self, parts: store.Parts, metrics: dict[str, Any] | None = None) -> None:
        self._parts, self._codec, self._forecaster = parts, parts.codec, parts.forecaster
        self.metrics: dict[str, Any] = metrics or {}
        """The scores and facts of the run that trained it, as in `metrics.json`."""

    def __repr__(self) -> str:
        blueprint = self._parts.blueprint
        return f"<ogive.Model {blueprint.members} x {blueprint.plugin}, predicting {self._codec.target!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled and copied in its saved form, since a loose plugin's class has no module to be imported from."""
        return _unpickled, (*store.pack(self._parts), self.metrics)

    def predict(self, frame: Any, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Any:
        """The columns `mean`, `q0.05` and so on: a row for each input row, or for each series and step ahead."""
        examples = self._codec.to_predict(self._codec.read(frame))
        return files.like(self._predictions(examples, quantiles), frame, keep_index=examples.keys is None)

    def distribution(self, frame: Any) -> Distribution:
        """The whole distribution of each row that `predict` would give."""
        return self._distribution(self._codec.to_predict(self._codec.read(frame)))

    def evaluate(self, frame: Any) -> dict[str, float]:
        """Scores on labelled data."""
        return self._scores(self._codec.to_score(self._codec.read(frame)))

    def importance(self, frame: Any, *, sample: int = 10_000, repeats: int = 3, seed: int = 0) -> Any:
        """Permutation importance on labelled data: `column`, `importance` and `std_error`, the largest first.

        `importance` is the rise in CRPS when a column is shuffled, over at most `sample` rows or windows.
        """
        counts = checked(_shuffling, {"sample": sample, "repeats": repeats, "seed": seed})
        examples = self._codec.to_score(self._codec.read(frame))
        trial = insight.Trial.of(self._forecaster, self._codec, examples, counts["sample"], counts["seed"])
        if len(trial.donors) < 2:
            raise OgiveError("importance shuffles columns among labelled rows, so it needs two or more of them.")
        rows = insight.importance([trial], None, counts["repeats"], counts["seed"])
        schema = {"column": pl.String, "importance": pl.Float64, "std_error": pl.Float64}
        return files.like(pl.DataFrame(rows, schema, orient="row"), frame)

    def embeddings(self, column: str, member: int | None = None) -> pl.DataFrame:
        """What was learned about a categorical column: `level`, then its coordinates `x1`, `x2` and so on.

        They are the principal axes of all members' vectors, the main one first; or one `member`'s own vectors.
        """
        columns = {found.column: found for found in insight.inputs_of(self._codec) if found.field == "categorical"}
        if (name := str(column)) not in columns:
            advice = suggestion(name, columns) if columns else "This model has none."
            raise OgiveError(f'only categorical inputs have embeddings, and "{name}" is not one. {advice}')
        blueprint, levels = self._parts.blueprint, columns[name].levels
        if member is not None and member not in range(blueprint.members):
            raise OgiveError(f"member must be from 0 to {blueprint.members - 1}, not {member!r}.")
        spaces = insight.vectors(self._forecaster, columns[name], torch.arange(len(levels)) + 1)
        if not spaces:
            raise OgiveError(f'model={blueprint.plugin} does not look "{name}" up in an embedding.')
        points = insight.shared_axes(spaces) if member is None else spaces[int(member)].double().numpy()
        return pl.DataFrame({"level": levels} | {f"x{axis}": values for axis, values in enumerate(points.T, 1)})

    def encode(self, frame: Any) -> dict[str, np.ndarray]:
        """The exported graph's inputs by name, for the rows or windows that `predict` would use."""
        arrays = graph.encode(self._codec.to_predict(self._codec.read(frame)), self._codec.spec)
        return {name: values.numpy() for name, values in arrays.items()}

    def export(self, path: str | os.PathLike[str], quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> None:
        """Write one ONNX file that gives these quantiles and the mean, from the arrays of `encode`."""
        from ogive.model.export import export

        export(self._parts, places.named(path), quantiles)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `model.json` and `weights.safetensors` into `folder`."""
        store.save(self._parts, places.named(folder))

    def _chunks(self, examples: Examples) -> Iterator[tuple[np.ndarray, Distribution]]:
        for rows, knots in self._forecaster.chunks(examples):
            yield rows, Distribution(knots, self._codec.lower, self._codec.upper)

    def _scores(self, examples: Examples) -> dict[str, float]:
        return scores(self._chunks(examples), examples)

    def _distribution(self, examples: Examples) -> Distribution:
        knots = torch.empty(self._count(examples), len(grid.LEVELS), dtype=torch.float64)
        for rows, part in self._forecaster.chunks(examples):
            knots[rows] = part
        return Distribution(knots, self._codec.lower, self._codec.upper)

    def _predictions(self, examples: Examples, quantiles: Sequence[float]) -> pl.DataFrame:
        levels = list(dict.fromkeys(valid_levels(quantiles).flatten().tolist()))
        names = ["mean", *(f"q{level}" for level in levels)]
        values = np.empty((len(names), self._count(examples)))
        for rows, distribution in self._chunks(examples):
            values[0, rows], values[1:, rows] = distribution.mean(), distribution.quantile(levels).T
        predictions = pl.DataFrame(dict(zip(names, values, strict=True)))
        return predictions if examples.keys is None else beside(examples.keys, predictions)

    def _count(self, examples: Examples) -> int:
        if examples.cells is not None:
            return len(examples.cells)
        return len(examples.index) * self._forecaster.cells_each


def _shuffling(sample: Count, repeats: Count, seed: Whole) -> None:
    """The signature that the arguments of `importance` are checked against."""


def _unpickled(description: str, weights: bytes, metrics: dict[str, Any]) -> Model:
    return Model(store.unpack(description, weights), metrics)


def beside(inputs: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Input columns, then predictions. An input that is called `mean`, say, is kept as `mean_input`."""
    taken = {*inputs.columns, *predictions.columns}
    for name in set(inputs.columns) & set(predictions.columns):
        free = name + "_input"
        while free in taken:
            free += "_"
        inputs = inputs.rename({name: free})
    return inputs.hstack(predictions) if inputs.width else predictions


def load(folder: str | os.PathLike[str], device: str = "cpu") -> Model:
    """Open a saved model, or the model of a run. Nothing in the folder is run as code."""
    path = places.named(folder)
    parts = store.load(path)
    try:
        parts.forecaster.to(torch.device(device))
    except (RuntimeError, AssertionError) as error:
        raise OgiveError(f'the device "{device}" cannot be used here ({error}). Try device=cpu.') from error
    return Model(parts, store.metrics(path))
