"""Fills a matrix of rows a column at a time."""

from typing import Any

import numpy as np

from ogive.system.mapped import Zeros

_CELLS, _FEWEST_ROWS = 2**22, 1024  # of a piece


class Matrix:
    """Written in place, each column would touch every page of the matrix, which on disk means rewriting it all.

    So each piece of rows is held column after column, and is turned over where it lies once all are in.
    """

    def __init__(self, rows: int, width: int, dtype: Any, zeros: Zeros = np.zeros) -> None:
        self._whole, size = zeros((rows, width), dtype), max(1, _CELLS // max(width, 1) // _FEWEST_ROWS) * _FEWEST_ROWS
        self._pieces = [
            (slice(start, start + size), (piece := self._whole[start : start + size]).reshape(width, len(piece)))
            for start in range(0, rows, size)
        ]

    def __setitem__(self, column: int, values: Any) -> None:
        for rows, piece in self._pieces:
            piece[column] = values[rows]

    def finished(self) -> np.ndarray:
        """[rows, width]"""
        for rows, piece in self._pieces:
            self._whole[rows] = piece.T.copy()
        return self._whole
