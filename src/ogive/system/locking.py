"""Locks on folders. The folder itself is locked, since filelock would leave a file of its own there."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

_held: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())


@contextmanager
def locked(folder: Path, *, shared: bool = False, waits: bool = True) -> Iterator[None]:
    """Hold a folder inside the block. Without `waits`, raise `BlockingIOError` if another process has it.

    Nothing is locked on Windows, or on a network file system that has no locks.
    """
    with ExitStack() as stack:
        if sys.platform != "win32" and not (waits and folder.resolve() in _held.get()):
            import fcntl

            try:
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if waits else fcntl.LOCK_NB))
            except BlockingIOError:
                raise
            except OSError:
                pass
        stack.callback(_held.reset, _held.set(_held.get() | {folder.resolve()}))
        yield


@contextmanager
def taking_turns(folder: Path, *, to_read: bool = False) -> Iterator[None]:
    """Wait until no other process is writing in a model's folder; or to write, until none is using it."""
    if not to_read:
        with suppress(OSError):  # which writing will explain
            folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, shared=to_read):
        yield
