"""Fills a matrix of rows a column at a time."""

from typing import Any

import numpy as np

from ogive.system.mapped import Zeros

_CELLS = 2**22  # of a piece, whose copy should take little memory
_FEWEST_ROWS = 1024  # of a piece, which has a multiple of them, so that each of its columns fills whole pages


class Matrix:
    """A matrix [rows, width] that takes whole columns, even if it is on disk.

    Written in place, each column would touch every page of the matrix, which on disk means rewriting it all. So each
    piece of rows is held column after column, and is turned over where it lies once all the columns are in.
    """

    def __init__(self, rows: int, width: int, dtype: Any, zeros: Zeros = np.zeros) -> None:
        self._whole = zeros((rows, width), dtype)
        piece_rows = max(1, _CELLS // max(width, 1) // _FEWEST_ROWS) * _FEWEST_ROWS
        self._pieces: list[tuple[slice, np.ndarray]] = []  # its rows, and their memory seen as [width, rows]
        for start in range(0, rows, piece_rows):
            span = slice(start, start + piece_rows)
            piece = self._whole[span]
            self._pieces.append((span, piece.reshape(width, len(piece))))

    def __setitem__(self, column: int, values: np.ndarray) -> None:
        for span, piece in self._pieces:
            piece[column] = values[span]

    def finished(self) -> np.ndarray:
        """Give the matrix [rows, width]. Call it once, after the last column."""
        for span, piece in self._pieces:
            self._whole[span] = piece.T.copy()
        return self._whole
