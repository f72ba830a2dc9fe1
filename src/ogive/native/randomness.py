"""Random numbers that depend only on a key, the number of the draw, and the element's position.

The hash here and the one in functions.h are the same, so eager code can repeat what a compiled step draws.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ogive.native.toolchain import NotCompilable
from ogive.system.torch_private import DispatchMode, Operator, schema_of

Uniform = Callable[[Sequence[int]], Tensor]
_GENERATOR_LOCK = threading.Lock()
_FIRST_COUNT, _MOST_DRAWS = 0x0617E_0617E_0617E, 2**24  # seeds that nobody would choose


def seed_of(key: int, draw: int) -> int:
    """SplitMix64."""
    state = (key + (draw + 1) * 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def uniform_numbers(seed: int, shape: Sequence[int]) -> Tensor:
    """Multiples of 2**-24 in [0, 1)."""
    bits: np.ndarray = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(seed % 2**32)
    bits = (bits ^ bits >> 16) * np.uint32(0x21F0AAAD) + np.uint32(seed >> 32)
    bits = (bits ^ bits >> 15) * np.uint32(0x735A2D97)
    bits = (bits ^ bits >> 15) >> 8
    return torch.from_numpy((bits.astype(np.float32) * np.float32(2**-24)).reshape(shape))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Run one of torch's own samplers from a seed, and leave its generator as it was."""
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def is_random(func: Operator) -> bool:
    """Torch tags its attention kernels for their dropout, but the one for the CPU has none."""
    return torch.Tag.nondeterministic_seeded in func.tags and "attention_for_cpu" not in func.name()


def from_uniform(func: Operator, args: Sequence[Any], kwargs: dict[str, Any], uniform: Uniform) -> Any:
    """Compute a common random operator from uniform numbers. Gives NotImplemented for the others."""
    name = schema_of(func).name.removeprefix("aten::")
    given = dict(zip([a.name for a in schema_of(func).arguments], args, strict=False)) | kwargs
    like: Any = given.get("self")
    shape = given.get("size") if like is None else like.shape
    if shape is None or "out" in given:
        return NotImplemented
    if name in ("bernoulli", "bernoulli_"):
        drawn = uniform(shape) < given.get("p", like if func is torch.ops.aten.bernoulli.default else 0.5)
    elif name in ("rand", "rand_like"):
        drawn = uniform(shape)
    elif name in ("uniform", "uniform_"):
        drawn = uniform(shape) * (given.get("to", 1) - given.get("from", 0)) + given.get("from", 0)
    elif name in ("randn", "randn_like", "normal_", "normal"):
        radius = (-2 * (1 - uniform(shape)).log()).sqrt()
        drawn = radius * (2 * math.pi * uniform(shape)).cos() * given.get("std", 1) + given.get("mean", 0)
    else:
        return NotImplemented
    if like is None:
        return drawn.to(given.get("device"), given.get("dtype") or torch.get_default_dtype())
    return like.copy_(drawn) if name.endswith("_") else drawn.to(like.device, given.get("dtype") or like.dtype)


class KeyedMode(DispatchMode):
    """A context in which eager torch code on the CPU draws what a compiled step draws for `key`.

    Draws are counted in the seed of torch's generator. So code that rewinds the generator to repeat them, as
    `torch.utils.checkpoint` does, repeats these too.
    """

    def __init__(self, key: int | Tensor) -> None:
        super().__init__()
        self.key, self.draw = int(key), -1  # the number of the latest draw
        self._depth = 0

    def __enter__(self) -> Self:
        if not self._depth:
            self._state_outside = torch.get_rng_state()
            torch.default_generator.manual_seed(_FIRST_COUNT)
        self._depth += 1
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._depth -= 1
        if not self._depth:
            torch.set_rng_state(self._state_outside)

    def next_seed(self) -> int:
        self.draw = torch.initial_seed() - _FIRST_COUNT
        if not 0 <= self.draw < _MOST_DRAWS:
            raise NotCompilable("the step sets the seed of torch's generator, which would happen only once")
        torch.default_generator.manual_seed(torch.initial_seed() + 1)
        return seed_of(self.key, self.draw)

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return uniform_numbers(self.next_seed(), shape)

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_random(func):
            return func(*args, **kwargs)
        if (result := from_uniform(func, args, kwargs, self.uniform)) is not NotImplemented:
            return result
        with seeded(self.next_seed()):
            return func(*args, **kwargs)
