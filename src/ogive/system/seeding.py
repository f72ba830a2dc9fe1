"""Random numbers that repeat, and that leave the caller's own alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seed(device: torch.device, number: int) -> None:
    """The host's generator and this device's. `torch.manual_seed` would reseed every GPU."""
    torch.default_generator.manual_seed(number)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(number)
    elif device.type == "mps":
        torch.mps.manual_seed(number)


@contextmanager
def own_random_state(device: torch.device) -> Iterator[None]:
    """The block starts from a fixed seed, and the generators are afterwards as they were."""
    is_gpu = device.type in ("cuda", "mps")
    with torch.random.fork_rng([device.index or 0] * is_gpu, device_type=device.type if is_gpu else "cuda"):
        seed(device, 0)
        yield
