"""The DataModules: prepared data, with loaders for a user's own `lightning.Trainer`."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import lightning
import torch
from torch import Tensor

from ogive.core import Batch, OgiveError, Spec, listing
from ogive.core.arguments import checked
from ogive.data.panel import PreparedSeries
from ogive.data.prepared import Prepared, source_of
from ogive.data.source import Source
from ogive.data.table import PreparedTable
from ogive.encoding import DataOptions, SeriesOptions

_HOOKS = ["prepare_data", "setup", "teardown", "state_dict", "load_state_dict", "on_exception"]
_HOOKS += [f"{stage}_dataloader" for stage in ("train", "val", "test", "predict")]
_HOOKS += ["on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"]
_INSTEAD = "make one frame in __init__, and pass it to super().__init__(frame, target=...)"
_SALT_FACTOR = 48_271  # spreads consecutive steps' salts over their 31 bits


class Declared(NamedTuple):
    """What a DataModule was given. A run prepares it anew, for its own model, keys and fold."""

    source: Any
    keys: dict[str, Any]
    seed: int | None


class DataModule(lightning.LightningDataModule):
    """Holds the encoded data once. A batch is a gather on the device; there is no torch `DataLoader`."""

    kind: ClassVar[str]
    _prepared_type: ClassVar[Any]
    _options_type: ClassVar[Any]

    def __init__(self, source: Any, *, seed: int | None = None, **keys: Any) -> None:
        """A run takes `seed` for its own, unless it is given another. `data.seed` overrules it for the split."""
        super().__init__()
        checked(self._options_type, keys, "data.")
        self.declared = Declared(source, keys, seed)
        self._placed: dict[torch.device, Source] = {}
        if type(self) in (TableDataModule, SeriesDataModule):  # a subclass may leave keys for a run to give
            _ = self.prepared

    @cached_property
    def prepared(self) -> Prepared:
        options = self._options_type(**checked(self._options_type, self.declared.keys, "data."))
        return self._prepared_type(self.declared.source, options, self.declared.seed or 0)

    @property
    def spec(self) -> Spec:
        return self.prepared.codec.spec

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _on_device(self) -> Source:
        if (device := self._device()) not in self._placed:
            self._placed[device] = self.prepared.source.to(device)
        return self._placed[device]

    def train_dataloader(self) -> "_Batches":
        sampler, source, device = self.prepared.sampler(1), self._on_device(), self._device()
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        if sampler.batch_size < ranks:
            raise OgiveError(f"a batch of {sampler.batch_size} cannot be shared by {ranks} devices. Use fewer.")

        def epoch(number: int) -> Iterator[Batch]:
            steps = sampler.steps_per_epoch
            batches = sampler.batches(number, 0, steps, everything=False, device=device)
            indices = batches[:, 0, rank::ranks]  # this rank's share of the only member's batches
            salts = (torch.arange(steps, device=device) + number * steps) * _SALT_FACTOR % 2**31
            at_once = max(1, source.chunk // sampler.batch_size)  # a gather costs little more for many small batches
            for index, salt in zip(indices.split(at_once), salts[::at_once], strict=True):
                yield from _parted(source.gather(index.flatten(), salt), index.shape)

        return _Batches(epoch, sampler.steps_per_epoch)

    def val_dataloader(self) -> "_Batches | list[Batch]":
        return self._in_order(self._on_device(), self.prepared.sampler(1).held_out[0])

    def test_dataloader(self) -> "_Batches | list[Batch]":
        if (test := self.prepared.test) is None:
            raise OgiveError("there are no test rows. Give the DataModule `test` above 0, or a `test_path`.")
        source = source_of(self.prepared.codec, test.arrays).to(self._device())
        return self._in_order(source, torch.from_numpy(test.index))

    def predict_dataloader(self) -> "_Batches | list[Batch]":
        return self.test_dataloader()

    def _in_order(self, source: Source, index: Tensor) -> "_Batches | list[Batch]":
        """Every rank gets every example, so that scores equal those of one process."""
        parts = index.to(self._device()).split(source.chunk)
        return _Batches(lambda _: map(source.gather, parts), len(parts)) if len(index) else []


class TableDataModule(DataModule):
    """A LightningDataModule for a table. It reads, splits and encodes the rows once, and batches them on the device.

    Args:
        source: a frame or a file's path.
        seed: fixes the split.
        keys: the `data.` config keys, such as `target`.

    Attributes:
        spec: the shape of the encoded data, from which a module is built.

    Example:
        >>> data = ogive.TableDataModule("houses.csv", target="price", test=0.1)
        >>> data.spec.numeric
        2
    """

    kind = "table"
    _prepared_type, _options_type = PreparedTable, DataOptions


class SeriesDataModule(DataModule):
    """A LightningDataModule for series. It stores them once, and cuts their windows on the device.

    Args:
        source: a frame, a file's path or a matrix.
        seed: fixes the split.
        keys: the `data.` config keys, such as `target`.

    Attributes:
        spec: the shape of the encoded data, from which a module is built.

    Example:
        >>> data = ogive.SeriesDataModule("load.csv", target="kwh", time="stamp", series="meter", horizon=24)
        >>> data.spec.seasons
        (24, 168)
    """

    kind = "series"
    _prepared_type, _options_type = PreparedSeries, SeriesOptions


def own_data_hooks(cls: type) -> list[str]:
    """List the Lightning hooks that a DataModule overrides. Only a user's own `Trainer` calls them."""
    if not issubclass(cls, DataModule):
        raise OgiveError(f"{cls.__name__} must extend ogive.TableDataModule or ogive.SeriesDataModule: {_INSTEAD}.")
    return [name for name in _HOOKS if getattr(cls, name, None) is not getattr(DataModule, name, None)]


def declared_by(module: Any) -> Declared:
    """Give what a run takes from a DataModule, provided that this is all there is to it."""
    name = type(module).__name__
    if hooks := own_data_hooks(type(module)):
        raise OgiveError(
            f"{name} overrides {listing(hooks)}, which Ogive would never call: it stores the rows once and draws its "
            f"own batches. Instead, {_INSTEAD}; or train in your own Trainer, and use ogive.calibrate."
        )
    if not hasattr(module, "declared"):
        raise OgiveError(f"{name} has no data. It must {_INSTEAD}.")
    return module.declared


def _parted(gathered: Any, shape: torch.Size) -> Iterable[Any]:
    """Part a tensor, or a named tuple of them, into views. `shape` is their number, and the examples in each."""
    if not isinstance(gathered, Tensor):
        return map(type(gathered), *(_parted(field, shape) for field in gathered))
    steps = gathered.unflatten(0, shape)
    return steps.unbind() if steps.numel() else [steps[0]] * shape[0]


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
