"""What a member sees of the run, since it is not the LightningModule that the trainer knows."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Progress(NamedTuple):
    step: Any  # `global_step`; in a fused step, a stand-in for it
    epoch: Any
    logged: dict[str, Any]  # what the member has passed to `log`


current: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def at_step(step: Any, epoch: Any) -> Iterator[dict[str, Any]]:
    """Members that run inside the block see these counts. Yields what they log."""
    token = current.set(Progress(step, epoch, logged := {}))  # type: ignore[var-annotated]
    try:
        yield logged
    finally:
        current.reset(token)
