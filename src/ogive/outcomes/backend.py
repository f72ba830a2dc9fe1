"""The prediction driver's back end for torch."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ogive.data import source_of
from ogive.encoding import Arrays, Codec, Examples
from ogive.predict import Form, Tensors, Units, inputs_of_arrays, units_of_arrays
from ogive.runtime import driver
from ogive.scoring import Predictor

_OUTPUTS_AT_ONCE = 65_536


class Reader(Protocol):
    """The part of an `Outcome` that reads predictions."""

    codec: Codec

    def restored(self, predicted: Tensor, units: Units) -> Tensor: ...

    def form(self, values: Tensor) -> Form: ...

    def pooled(self, predicted: Tensor) -> Tensor: ...

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor: ...


class FormReader:
    """Reads a prediction's values, given a function that makes their form."""

    def __init__(self, form: Callable[[Tensor], Form]) -> None:
        self._form_of = form

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._form(values).mean().numpy()

    def quantiles(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return self._form(values).quantiles(torch.from_numpy(levels)).numpy()

    def cdf(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._form(values).cdf(torch.from_numpy(points)).numpy()

    def _form(self, values: np.ndarray) -> Form:
        return self._form_of(torch.from_numpy(values))


class TorchBackend(FormReader):
    """Runs `predict`, which is an ensemble, eager or compiled, or a baseline. The outcome reads what it gives."""

    def __init__(self, outcome: Reader, predict: Predictor) -> None:
        super().__init__(outcome.form)
        self._outcome, self._predict = outcome, predict
        self.codec = outcome.codec
        small_outputs = max(1, _OUTPUTS_AT_ONCE // driver.outputs_per_example(self.codec))
        self.examples_at_once = min(source_of(self.codec, {}).chunk, small_outputs)

    def forms(self, examples: Examples) -> Iterator[tuple[np.ndarray, Form]]:
        """Positions among the examples' output rows, with their distributions, a chunk at a time."""
        for rows, values in driver.value_chunks(self, examples):
            yield rows, self._form(values)

    def predicted(self, arrays: Arrays) -> np.ndarray:
        predicted = self._predict(inputs_of_arrays(self.codec, _tensors(arrays)))
        return predicted.double().contiguous().numpy()

    def pooled(self, predicted: np.ndarray) -> np.ndarray:
        return self._outcome.pooled(torch.from_numpy(predicted)).numpy()

    def restored(self, predicted: np.ndarray, arrays: Arrays) -> np.ndarray:
        units = units_of_arrays(self.codec, _tensors(arrays))
        return self._outcome.restored(torch.from_numpy(predicted), units).flatten(0, -2).numpy()

    def resembling(self, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._outcome.resembling(torch.from_numpy(outcomes), torch.from_numpy(weights)).numpy()


def _tensors(arrays: Arrays) -> Tensors:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}
