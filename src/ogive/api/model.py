"""A trained model: what `fit` and `load` return."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch

from ogive import files
from ogive.core import OgiveError, suggestion
from ogive.core.arguments import Count, Whole, converted, plain
from ogive.drawing import Plot
from ogive.model import Fitted, Targets, effects, explained, export, insight, plot, saving, store, unpickled, updated
from ogive.predict import Distribution
from ogive.report import model_summary
from ogive.runtime import Columns, Query, column_names, gatherer, predicted
from ogive.system import places

if TYPE_CHECKING:
    from ogive.run.backtesting import Backtest


class Model:
    """A trained model, as `ogive.fit` and `ogive.load` return it.

    Every method takes a Polars or pandas frame, or a file's path. Frames come back in the kind that went in. For a
    model of series, that frame is the history, with later rows for any columns that are known ahead. With several
    targets, `model["price"]` is the model of one.

    Attributes:
        metrics: the scores and facts of the run that trained it, as in `metrics.json`.
    """

    def __init__(self, targets: Targets) -> None:
        self._targets, self._codec = targets, targets.first.codec
        self.metrics: dict[str, Any] = targets.metrics

    def __repr__(self) -> str:
        blueprint, transform = self._targets.first.blueprint, self._codec.transform
        targets = ", ".join(map(repr, self._targets))
        if len(self._targets) == 1 and not transform.rules.is_default:
            targets += f" ({transform})"
        return f"<ogive.Model {blueprint.members} x {blueprint.plugin}, predicting {targets}>"

    def _repr_html_(self) -> str:
        return model_summary(self._targets)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled and copied in its saved form, since a loose plugin's class has no module to be imported from."""
        return unpickled, (*store.pack(self._targets), self.metrics)

    __iter__ = None  # which `__getitem__` would imply

    def __getitem__(self, target: str) -> "Model":
        """Give the model of one of the targets."""
        return Model(self._targets.only(str(target)))

    def _query(self, frame: Any, origin: Any, events: Any) -> Query[Fitted]:
        return self._targets.query(self._codec.read(frame), origin, events)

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
        events: Any = None,
        paths: int = 0,
        seed: int = 0,
    ) -> Any:
        """Predict each row of a table, or forecast each series.

        Args:
            frame: the rows to predict, or the history to forecast from.
            quantiles: the levels to give, each between 0 and 1.
            above: values for which to add the chance of more, as `p_above_100`.
            below: values for which to add the chance of less.
            total: whether to sum each forecast over its horizon.
            by: columns by which to sum the series; `[]` sums them all.
            origin: the last known time, from which every series is then forecast.
            events: a frame or file with later dates of the model's events.
            paths: how many joint draws to add, as `path1` and so on.
            seed: fixes those draws, and those from which sums are made.

        Returns:
            A frame with the columns `mean`, `q0.05` and so on, and a row for each input row, or for each series and
            step ahead. For classes it has `class`, and a chance `p_LEVEL` for each.

        Example:
            >>> model.predict("new_houses.csv", [0.1, 0.9], above=[500_000]).columns
            ['mean', 'q0.1', 'q0.9', 'p_above_500000']
        """
        columns = Columns(quantiles, above, below)
        return predicted(self._query(frame, origin, events), frame, columns, total, by, paths, seed)

    def distribution(self, frame: Any, *, origin: Any = None, events: Any = None) -> Distribution:
        """Give the whole distribution of each row that `predict` would give.

        Args:
            frame: the rows to predict, or the history to forecast from.
            origin: the last known time, as in `predict`.
            events: later dates of the model's events, as in `predict`.

        Returns:
            The distributions, which give any quantile, chance or draw.

        Example:
            >>> model.distribution("new_houses.csv").sample(1000, seed=0).shape
            (200, 1000)
        """
        return self._query(frame, origin, events).distribution(Distribution)

    def explain(self, frame: Any, *, origin: Any = None, events: Any = None, seed: int = 0) -> Any:
        """Give each input's part in the mean of each row that `predict` would give.

        Args:
            frame: the rows to predict, or the history to forecast from.
            origin: the last known time, as in `predict`.
            events: later dates of the model's events, as in `predict`.
            seed: fixes the orders in which the inputs are tried.

        Returns:
            A frame with a column for each input and each event, and `base` or `history` for the rest. A row's parts
            add up to its mean.

        Example:
            >>> model.explain("new_houses.csv").columns
            ['base', 'area', 'year', 'town']
        """
        seed, query = converted(seed, Whole, "seed"), self._query(frame, origin, events)
        return files.like(explained(query, seed), frame, keep_index=query.follows_rows)

    def plot(
        self,
        frame: Any,
        *,
        origin: Any = None,
        by: str | Sequence[str] | None = None,
        series: Any = None,
        steps: int | None = None,
        events: Any = None,
    ) -> Plot:
        """Draw forecasts after their history, or a table's predictions against its outcomes.

        Args:
            frame: the rows to predict, or the history to forecast from.
            origin: the last known time, as in `predict`. Any later outcomes are drawn too.
            by: columns by which to sum the series, as in `predict`.
            series: the ids of those to draw, in place of a chosen few.
            steps: how much history to draw. By default, the forecast takes a fifth of the width or more.
            events: later dates of the model's events, as in `predict`.

        Returns:
            A picture that shows in a notebook. Its `save(path)` writes an `.svg` or `.html` file.
        """
        wanted, steps = plain(series), converted(steps, Whole | None, "steps")
        wanted = wanted if isinstance(wanted, list | None) else [wanted]
        return plot(self._query(frame, origin, events), column_names(by), wanted, steps)

    def evaluate(self, frame: Any, by: str | Sequence[str] | None = None) -> Any:
        """Score the model on data whose outcomes are known.

        Args:
            frame: the rows with their outcomes. Of series, the steps after the end of training are scored.
            by: columns for whose levels to score apart. A number with many values is put into bins.

        Returns:
            A dict of scores. With `by`, a frame with a row for each level, which also has the `observed` and the
            `predicted` mean.

        Example:
            >>> model.evaluate("new_houses.csv", by="town")["town"].to_list()
            ['Ash', 'Elm', 'Oak', 'Yew']
        """
        scores = self._targets.evaluation(self._codec.read(frame), by)
        return scores if isinstance(scores, dict) else files.like(scores, frame)

    def backtest(
        self,
        history: Any,
        *,
        start: Any = None,
        every: int | str | None = None,
        compare: Any = None,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        events: Any = None,
    ) -> "Backtest":
        """Check the model as it is on what has happened since its training. Nothing is refitted.

        Args:
            history: the series up to now, or a table's rows with their outcomes.
            start: the first origin; for a table, the time after which rows count. By default, the end of training.
            every: the steps between origins, or a span such as "1w". By default, the horizon.
            compare: a column with another point forecast, which is scored too.
            quantiles: the levels that the predictions have.
            events: later dates of the model's events, as in `predict`.

        Returns:
            What `ogive.backtest` returns. Its `alerts` name the series or groups that are off by more than chance.

        Example:
            >>> model.backtest("new_houses.csv").predictions.columns
            ['row', 'price', 'mean', 'q0.05', 'q0.5', 'q0.95', 'percentile']
        """
        from ogive.run import backtesting  # a model that only predicts needs no Hydra

        splitter = backtesting.InService(self._targets, self._codec.read(history), start, every, compare, events)
        return backtesting.backtest(splitter, Columns(quantiles), None, history)

    def update(self, history: Any, *, events: Any = None) -> "Model":
        """Carry the model on with the rows since its fit, in a small share of a fit's time. This one stays as it is.

        Args:
            history: the series up to now. For a table: the new rows, alone or after the old ones.
            events: later dates of the model's events, which the new model keeps.

        Returns:
            A new model that has learned from those rows, and is calibrated on them. Its `val/` metrics are of
            predictions that were made without them.

        Example:
            >>> model.update("new_houses.csv").metrics["update/rows"]
            200
        """
        return Model(updated(self._targets, history, events))

    def effects(self, frame: Any, column: str) -> Any:
        """Give the average prediction of a table's rows, as one column takes each of its levels or some of its values.

        Args:
            frame: the rows to average over, of which at most 1,000 are used.
            column: the name of an input.

        Returns:
            A frame with that column and `mean`. For classes it has each one's chance in place of the mean.

        Example:
            >>> model.effects("new_houses.csv", "area").columns
            ['area', 'mean']
        """
        fitted = self._targets.sole("effects")
        return files.like(effects(fitted, self._codec.read(frame), str(column)), frame)

    def importance(self, frame: Any, *, sample: int = 10_000, repeats: int = 3, seed: int = 0) -> Any:
        """Measure how much the CRPS rises when each input is shuffled among the rows.

        Args:
            frame: rows with their outcomes.
            sample: the most rows, or windows of series, to use.
            repeats: how often each column is shuffled.
            seed: fixes the sample and the shuffles.

        Returns:
            A frame with `column`, `importance` and `std_error`, the most important column first.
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
        """Give the vectors that were learned for a categorical column's levels.

        Args:
            column: the name of a categorical input.
            member: the number of one network, for its own vectors. By default, the principal axes of all of them.

        Returns:
            A Polars frame with `level`, and its coordinates `x1`, `x2` and so on, the main axis first.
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
        """Make the inputs of the exported graph, to run it with ONNX Runtime alone.

        Args:
            frame: the rows to predict, or the history to forecast from.

        Returns:
            The arrays by name, for the rows or windows that `predict` would use.
        """
        codec = self._targets.sole("encode").codec
        examples = codec.to_predict(codec.read(frame))
        if codec.spec.horizon and not len(examples.index):
            raise OgiveError(
                f'the exported graph needs a history, but there is no value of "{codec.target}". Use predict.'
            )
        return gatherer(codec, examples.arrays).arrays(examples.index)

    def export(self, path: str | os.PathLike[str], quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> None:
        """Write the model as one ONNX file, which `ogive.runtime.load` serves without torch.

        Args:
            path: the file to write, whose name ends in `.onnx`.
            quantiles: the levels that its graph gives. `ogive.runtime` can give any others too.
        """
        export(self._targets, places.named(path), quantiles)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model into a folder, which `ogive.load` opens. It replaces any model that was saved there.

        Args:
            folder: where to write `model.json` and `weights.safetensors`. It must not be another run's folder.

        Example:
            >>> model.save("my_model")
            >>> again = ogive.load("my_model")
        """
        saving.save(self._targets, places.named(folder))


def targets_of(model: Model) -> Targets:
    """What a model holds, for tests and benchmarks."""
    return model._targets  # noqa: SLF001
