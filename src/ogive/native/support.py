"""The library that all compiled steps on a machine share: the matrix product, and teams of threads."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from ogive.native import toolchain


class Support:
    def __init__(self) -> None:
        self._library = library = toolchain.build('#include "gemm.h"\n#include "helpers.h"\n')
        library.ogive_form_team.restype = ctypes.c_void_p
        library.ogive_take_gemm_seconds.restype = ctypes.c_double
        self.gemm, self.timed_gemm = (
            ctypes.cast(f, ctypes.c_void_p) for f in (library.ogive_gemm, library.ogive_timed_gemm)
        )

    @contextmanager
    def team(self, size: int) -> Iterator[ctypes.c_void_p]:
        """A team of so many threads, the leader included. Its helpers must have returned before the block ends."""
        team = ctypes.c_void_p(self._library.ogive_form_team(size))
        try:
            yield team
        finally:
            self._library.ogive_forget_team(team)

    def help(self, team: ctypes.c_void_p, part: int) -> None:
        """Take that part of the team's work until it is dismissed."""
        self._library.ogive_help(team, part)

    def dismiss(self, team: ctypes.c_void_p) -> None:
        self._library.ogive_dismiss(team)

    def take_gemm_seconds(self) -> float:
        """Return how long this thread has spent in `timed_gemm` since it last asked."""
        return self._library.ogive_take_gemm_seconds()
