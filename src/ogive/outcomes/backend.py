"""The prediction driver's back end for torch."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ogive.data import source_of
from ogive.encoding import Arrays, Codec, Examples
from ogive.predict import Form, FormReader, Tensors, Units, inputs_of_arrays, units_of_arrays
from ogive.runtime import driver
from ogive.scoring import Predictor

_OUTPUTS_AT_ONCE = 65_536


class Reader(Protocol):
    """The part of an `Outcome` that reads predictions."""

    codec: Codec

    @property
    def width(self) -> int: ...

    def restored(self, predicted: Tensor, units: Units) -> Tensor: ...

    def form(self, values: Tensor) -> Form: ...

    def pooled(self, predicted: Tensor) -> Tensor: ...

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor: ...


class TorchBackend:
    """Runs `predict`, which is an ensemble, eager or compiled, or a baseline. The outcome reads what it gives."""

    def __init__(self, outcome: Reader, predict: Predictor) -> None:
        self._outcome, self._predict = outcome, predict
        self.codec, self.width, self.reader = outcome.codec, outcome.width, FormReader(outcome.form)
        small_outputs = max(1, _OUTPUTS_AT_ONCE // driver.outputs_per_example(self.codec))
        self.examples_at_once = min(source_of(self.codec, {}).chunk, small_outputs)

    def forms(self, examples: Examples) -> Iterator[tuple[np.ndarray, Form]]:
        """Positions among the examples' output rows, with their distributions, a chunk at a time."""
        for rows, values in driver.value_chunks(self, examples):
            yield rows, self._outcome.form(torch.from_numpy(values))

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
