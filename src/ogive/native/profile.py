"""Says where the time of compiled steps goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

COMPILING, RUNNING, PRODUCTS = "compiling", "running", "matrix products"


class Profile:
    """Seconds by activity, summed over the threads that lead a member. Any other key is an operator left to torch."""

    def __init__(self) -> None:
        self.seconds = defaultdict[str, float](float)

    @property
    def operators(self) -> dict[str, float]:
        return {name: spent for name, spent in self.seconds.items() if name not in (COMPILING, RUNNING, PRODUCTS)}


current = ContextVar[Profile | None]("profile", default=None)


@contextmanager
def timed(profile: Profile | None, activity: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    if profile:
        profile.seconds[activity] += time.perf_counter() - start


@contextmanager
def profiling() -> Iterator[Profile]:
    """Time the steps that are compiled inside this block. Reading the clock slows the smallest of them a little."""
    profile = Profile()
    token = current.set(profile)
    try:
        yield profile
    finally:
        current.reset(token)
