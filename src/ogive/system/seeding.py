"""Random numbers that repeat, and that leave the caller's own alone."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed(device: torch.device, number: int) -> None:
    """Python's, NumPy's, and torch's for the host and this device. `torch.manual_seed` would reseed every GPU."""
    random.seed(number)
    np.random.seed(number % 2**32)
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
        of_python, of_numpy = random.getstate(), np.random.get_state()
        try:
            seed(device, 0)
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)


def remembered(device: torch.device) -> Callable[[], None]:
    """Return a function that puts the host's generator and this device's back to where they are now."""
    gpu = torch.get_device_module(device) if device.type in ("cuda", "mps") else None
    on_host, on_gpu = torch.get_rng_state(), gpu and gpu.get_rng_state(device)

    def restore() -> None:
        torch.set_rng_state(on_host)
        if gpu:
            gpu.set_rng_state(on_gpu, device)

    return restore
