"""The DataModule that tables and series share, and its loaders for a user's own `lightning.Trainer`."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import lightning
import torch
from torch import Tensor

from ogive.core.contracts import Batch, Sampler, Source, Spec
from ogive.core.errors import OgiveError
from ogive.encoding.codec import Codec, Examples
from ogive.encoding.options import DataOptions


class DataModule(lightning.LightningDataModule, ABC):
    """Holds the encoded data once. A batch is a gather on the device; there is no torch `DataLoader`.

    Subclasses read, split and encode in `__init__`, so that `spec` is there before any model is built.
    """

    _options: DataOptions
    _codec: Codec
    _source: Source  # on the host
    _test: Examples | None

    def __init__(self) -> None:
        super().__init__()
        self._placed: dict[torch.device, Source] = {}

    @property
    def spec(self) -> Spec:
        return self._codec.spec

    @abstractmethod
    def _sampler(self, members: int) -> Sampler: ...

    @abstractmethod
    def _summary(self) -> str:
        """One line on how much data there is and how it was split."""

    def _fingerprint(self) -> str:
        """Changes whenever the encoded data does."""
        digest = hashlib.sha256(repr(self._codec.to_json()).encode())
        for tensor in self._source.tensors.values():
            digest.update(tensor.contiguous().numpy().reshape(-1).data)
        return digest.hexdigest()

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _on_device(self, source: Source) -> Source:
        device = self._device()
        if source is not self._source:
            return source.to(device)
        if device not in self._placed:
            self._placed[device] = source.to(device)
        return self._placed[device]

    def train_dataloader(self) -> "_Batches":
        sampler, source, device = self._sampler(1), self._on_device(self._source), self._device()
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        if sampler.batch_size < ranks:
            raise OgiveError(f"a batch of {sampler.batch_size} cannot be shared by {ranks} devices. Use fewer.")

        def epoch(number: int) -> Iterator[Batch]:
            steps = sampler.steps_per_epoch
            indices = sampler.batches(number, 0, steps, everything=False, device=device)[:, 0, rank::ranks]
            salts = (torch.arange(steps, device=device) + number * steps) * 48_271 % 2**31
            at_once = max(1, source.chunk // sampler.batch_size)  # a gather costs little more for many small batches
            for index, salt in zip(indices.split(at_once), salts[::at_once], strict=True):
                yield from _parted(source, source.gather(index.flatten(), salt), index.shape)

        return _Batches(epoch, sampler.steps_per_epoch)

    def val_dataloader(self) -> "_Batches | list[Batch]":
        return self._in_order(self._source, self._sampler(1).held_out[0])

    def test_dataloader(self) -> "_Batches | list[Batch]":
        if self._test is None:
            raise OgiveError("there are no test rows. Give the DataModule `test` above 0, or a `test_path`.")
        return self._in_order(self._test.source, self._test.index)

    def predict_dataloader(self) -> "_Batches | list[Batch]":
        return self.test_dataloader()

    def _in_order(self, source: Source, index: Tensor) -> "_Batches | list[Batch]":
        """Every rank gets every example, so that scores equal those of one process."""
        if not len(index):
            return []
        source, parts = self._on_device(source), index.to(self._device()).split(source.chunk)
        return _Batches(lambda _: map(source.gather, parts), len(parts))


def _parted(source: Source, gathered: Any, shape: torch.Size) -> Iterable[Any]:
    """A tensor, or a named tuple of them, as `shape[0]` views of `shape[1]` examples each."""
    if not isinstance(gathered, Tensor):
        return map(type(gathered), *(_parted(source, field, shape) for field in gathered))
    steps = gathered.unflatten(0, shape)
    return itertools.repeat(steps[0], shape[0]) if source.is_uniform(gathered) else steps.unbind()


class _Batches:
    """An iterable of batches that follows the trainer's epoch."""

    def __init__(self, epoch: Callable[[int], Iterator[Batch]], length: int) -> None:
        self._epoch, self._length, self._number = epoch, length, 0
        self.sampler, self.batch_sampler = self, None  # Lightning looks in these for set_epoch

    def set_epoch(self, number: int) -> None:
        self._number = number

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning sets the epoch after it has called iter().
        self._number += 1
        yield from self._epoch(self._number - 1)
