"""Polars waits for ever in a process that was forked from one in which it had run, since its threads are not copied."""

import os

from ogive.core import OgiveError

_first_readers: list[int] = []  # the id of the process that first read a table. A forked one inherits it


def refuse_if_stuck() -> None:
    """Note that this process is about to use Polars, or raise an error if it would hang."""
    if not _first_readers:
        _first_readers.append(os.getpid())
    elif _first_readers[0] != os.getpid():
        raise OgiveError(
            "this process was forked from one that had already read data, and Polars would hang in it. Start workers "
            'with multiprocessing.get_context("spawn"), or fork before the first fit or prediction.'
        )
