"""The one way from encoded examples to predictions. It needs no torch: a back end does all the arithmetic.

A prediction is a row of P `values`, which only the back end knows how to read.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import polars as pl

from ogive.encoding import USUAL, Arrays, Codec, Examples, SeriesExamples
from ogive.runtime.arrays import gatherer
from ogive.runtime.columns import Columns, Reader
from ogive.system import console

_NEWCOMERS_AT_ONCE = 2048
ValueChunks = Iterator[tuple[np.ndarray, np.ndarray]]  # positions among the output rows, and their values [rows, P]


class Backend(Protocol):
    """Runs one target's model on arrays: in eager torch, compiled, or in ONNX Runtime. All results are float64."""

    codec: Codec
    width: int  # P, if it is known before any row is predicted
    examples_at_once: int

    @property
    def reader(self) -> Reader:
        """What reads the values as distributions."""

    def predicted(self, arrays: Arrays) -> np.ndarray:
        """[B, ..., P] the calibrated prediction on the network's scale."""

    def pooled(self, predicted: np.ndarray) -> np.ndarray:
        """[n, P] the even mixture of predictions [n, USUAL, P]."""

    def restored(self, predicted: np.ndarray, arrays: Arrays) -> np.ndarray:
        """[rows, P] the values of those predictions, in the target's units."""

    def resembling(self, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[n, P] values whose distributions are like weighted samples [n, S] of outcomes."""


def summarised(backend: Backend, examples: Examples, columns: Columns) -> pl.DataFrame:
    """Those columns, for each of the examples' output rows."""
    columns = columns.of(backend.codec)
    results = np.empty((len(columns.names), output_count(backend.codec, examples)))
    for rows, chunk in value_chunks(backend, examples):
        results[:, rows] = columns.read(chunk, backend.reader)
    return columns.frame(results)


def output_count(codec: Codec, examples: Examples) -> int:
    """How many output rows the examples have."""
    if examples.cells is not None:
        return len(examples.cells)
    return len(examples.index) * outputs_per_example(codec)


def outputs_per_example(codec: Codec) -> int:
    """A forecast has an output for each step ahead, a labelled window one for each step, and a row just one."""
    spec = codec.spec
    return spec.horizon or spec.lookback or 1


def values(backend: Backend, examples: Examples) -> np.ndarray:
    """The values [rows, P] of all the examples' output rows."""
    whole = np.empty((0, backend.width))
    for rows, chunk in value_chunks(backend, examples):
        if not len(whole):
            whole = np.empty((output_count(backend.codec, examples), chunk.shape[1]))
        whole[rows] = chunk
    return whole


def value_chunks(backend: Backend, examples: Examples) -> ValueChunks:
    """The values of all the examples' output rows, a chunk at a time."""
    yield from in_chunks(values_function(backend, examples), examples, backend.examples_at_once)
    if isinstance(examples, SeriesExamples) and (newcomers := examples.newcomers):
        for part in slices(len(newcomers.rows), _NEWCOMERS_AT_ONCE):
            outcomes, weights = newcomers.sample(part)
            yield newcomers.rows[part], backend.resembling(outcomes, weights / weights.sum(1, keepdims=True))


def values_function(backend: Backend, examples: Examples) -> Callable[[np.ndarray], np.ndarray]:
    """The function from a part of the examples' index to the values [outputs, P] of all their outputs.

    A network has no answer for a blank that it never saw. So it is asked about each of the blank's stand-ins, and its
    answers are pooled.
    """
    gather = gatherer(backend.codec, examples.arrays)

    def over_stand_ins(index: np.ndarray) -> np.ndarray:
        answers = backend.predicted(gather.standing_in(index))
        width = answers.shape[-1]
        by_output = answers.reshape(len(index), USUAL, -1, width).swapaxes(1, 2).reshape(-1, USUAL, width)
        return backend.pooled(by_output).reshape(len(index), *answers.shape[1:])

    def values_of(index: np.ndarray) -> np.ndarray:
        arrays = gather.arrays(index)
        predicted, with_blanks = backend.predicted(arrays), gather.with_new_blanks(index)
        for part in slices(len(with_blanks), max(backend.examples_at_once // USUAL, 1)):
            predicted[with_blanks[part]] = over_stand_ins(index[with_blanks[part]])
        return backend.restored(predicted, arrays)

    return values_of


def in_chunks(work: Callable[[np.ndarray], np.ndarray], examples: Examples, size: int) -> ValueChunks:
    """Gives `work` the index of `size` examples at a time, and picks the output rows from its results [outputs, P]."""
    parts = slices(len(examples.index), size)
    order = None if examples.cells is None else np.argsort(examples.cells, kind="stable")
    wanted = None if examples.cells is None else examples.cells[order]  # outputs, in rising order
    start = 0
    with console.progress("Predicting", len(parts)) as show:
        for done, part in enumerate(parts, 1):
            results = work(examples.index[part])
            stop = start + len(results)
            if order is None or wanted is None:
                yield np.arange(start, stop), results
            elif len(wanted[here := slice(*np.searchsorted(wanted, [start, stop]))]):
                yield order[here], results[wanted[here] - start]
            start = stop
            show(done)


def slices(count: int, size: int) -> list[slice]:
    """Consecutive slices of that size, which together cover `count` items."""
    return [slice(start, start + size) for start in range(0, count, size)]
