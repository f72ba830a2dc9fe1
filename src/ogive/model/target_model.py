"""All that a backtest needs of a model's insides."""

from typing import Any, cast

import numpy as np

from ogive.data import Prepared
from ogive.encoding import Examples, SeriesCodec, SeriesExamples
from ogive.model.model import Model
from ogive.predict import grid
from ogive.scoring import Chunks, Judgement, repeated


class TargetModel:
    """One target's model, which predicts examples that are already encoded."""

    def __init__(self, model: Model) -> None:
        self._fitted = model._fitted  # noqa: SLF001
        self.codec = self._fitted.codec
        self.metrics: dict[str, Any] = model.metrics

    def chunks(self, examples: Examples) -> Chunks:
        """Predict the examples, some rows at a time."""
        return self._fitted.chunks(examples)

    def seasonal_chunks(self, examples: SeriesExamples) -> Chunks:
        """Make the seasonal naive forecast of the examples, with the spread that it had in the training data."""
        codec, history = cast(SeriesCodec, self.codec), examples.history
        training_ends: np.ndarray = history.panel.after(cast(int, codec.trained_until))
        return self._fitted.outcome.of_knots(repeated(codec, history, training_ends, examples, grid.LEVELS))

    def baseline(self, data: Prepared, test: Examples) -> Judgement:
        """Score the baseline that the model's run was compared with."""
        return self._fitted.outcome.baseline(data, test)


def target_models(model: Model) -> dict[str, TargetModel]:
    """Take a model apart by target."""
    return {target: TargetModel(model[target]) for target in model._fitted.parts}  # noqa: SLF001
