"""Predictions beside their inputs, a piece of rows at a time, so that neither is ever held whole."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import polars as pl

from ogive.runtime.columns import Columns, beside
from ogive.runtime.query import Query
from ogive.system import console

_CELLS = 2**22  # of a piece
_BATCH = 4096  # rows; every back end's batches of a table divide it


def in_pieces(query: Query, columns: Columns, paths: int = 0, seed: int = 0) -> Iterator[pl.DataFrame]:
    """For `files.write_pieces`. The query has read and encoded whole columns, so types and warnings are settled.

    Series come in one piece, with their keys. Joint paths are drawn for all rows at once.
    """
    if not query.follows_rows:
        yield query.predictions(columns, paths, seed)
        return
    table, with_paths = query.table, query.predictions(columns, paths, seed) if paths else None
    # Whole batches, since a row's last digits can depend on the batch that it is in.
    batches = max(1, _CELLS // (len(table.columns) + len(columns.names)) // _BATCH)
    size = batches * _BATCH
    with console.progress("Predicting", -(-table.height // size)) as show:
        for number, inputs in enumerate(table.original_pieces(size)):
            rows = slice(number * size, (number + 1) * size)
            yield beside(inputs, _of_rows(query, rows).predictions(columns) if with_paths is None else with_paths[rows])
            show(number + 1)


def _of_rows(query: Query, rows: slice) -> Query:
    piece = copy(query)
    piece.examples = {name: replace(each, index=each.index[rows]) for name, each in query.examples.items()}
    return piece
