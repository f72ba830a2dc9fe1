"""Predictions beside their inputs, a piece of rows at a time, so that neither is ever held whole."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import polars as pl

from ogive.data import Source
from ogive.model.question import Question
from ogive.model.summary import Summary
from ogive.runtime import beside
from ogive.system import console

_CELLS = 2**22  # of a piece


def in_pieces(question: Question, summary: Summary, paths: int = 0, seed: int = 0) -> Iterator[pl.DataFrame]:
    """For `files.write_pieces`. The question has read and encoded whole columns, so types and warnings are settled.

    Series come in one piece, with their keys. Joint paths are drawn for all rows at once.
    """
    if question.examples[0].keys is not None:
        yield question.predictions(summary, paths, seed)
        return
    table, drawn = question.table, question.predictions(summary, paths, seed) if paths else None
    # Whole batches, since a row's last digits can depend on the batch that it is in.
    size = max(1, _CELLS // (len(table.columns) + len(summary.names)) // Source.chunk) * Source.chunk
    with console.progress("Predicting", -(-table.height // size)) as done:
        for count, inputs in enumerate(table.original_pieces(size)):
            rows, part = slice(count * size, (count + 1) * size), copy(question)
            part.examples = [replace(examples, index=examples.index[rows]) for examples in question.examples]
            yield beside(inputs, part.predictions(summary) if drawn is None else drawn[rows])
            done(count + 1)
