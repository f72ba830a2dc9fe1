"""Ctrl-C and SIGTERM, as one exception."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from ogive.system.ranks import Lost


class Interrupted(KeyboardInterrupt):
    """A signal ended the run."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number

    def __str__(self) -> str:
        return signal.Signals(self.number).name


def interrupt(number: int, frame: Any = None) -> NoReturn:
    """A handler that unwinds, so that half-written scratch files are removed."""
    raise Interrupted(number)


def handle(handler: Callable[[int, Any], None]) -> dict[int, Any]:
    """Returns the earlier handlers. Only the main thread can have any."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}


@contextmanager
def handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    earlier = handle(handler)
    try:
        yield
    finally:
        for number, before in earlier.items():
            signal.signal(number, signal.SIG_DFL if before is None else before)


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Say what to do after an interruption of the block, or the loss of a rank. The outermost advice holds."""
    try:
        yield
    except (KeyboardInterrupt, Lost) as interruption:
        interruption.__notes__ = [advice]
        raise
