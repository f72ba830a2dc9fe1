"""The data of one run, ready to train on."""

import hashlib
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch

from ogive.core import to_json
from ogive.data.source import Sampler, Source
from ogive.data.splits import SharedFolds
from ogive.data.tasks import Fan, Task, task_of
from ogive.encoding import Arrays, Codec, Examples

# The codec's fields that the first saved format lacked, and those of its fields whose keys are the user's names.
_ADDED_SINCE = {
    "holds_absurd",
    "transform",
    "seen",
    "masks_wild",
    "peers",
    "clock",
    "fill",
    "filled_too",
    "holidays",
    "days",
}
_ADDED_SINCE |= {"counted", "pattern", "direction", "events", "learned"}
_KEYED_BY_USER = ("habits", "hours", "left_out")
_DIGEST_LENGTH = 16  # hexadecimal digits


class Prepared(ABC):
    """Data that has been read, split and encoded. A subclass does that in `__init__`, and all else reads it."""

    codec: Codec
    task: Task
    source: Source  # on the host
    test: Examples | None
    raw_ensemble: Examples | None = None  # the rows on which the columns of `data.ensemble` are scored, if any
    independent: int  # how many rows, groups or steps there are to learn from
    outcomes_digest: str  # of all the outcomes, however they are split
    summary: str  # one line on how much data there is, and how it was split

    @abstractmethod
    def _sampler(self, folds: int, batch_size: int | None) -> Sampler:
        """Make a sampler with one member for each fold."""

    @abstractmethod
    def baseline_examples(self, outputs: int) -> torch.Tensor:
        """Give a sample of the training examples that has about so many outputs."""

    @abstractmethod
    def fans(self, index: np.ndarray, observed: np.ndarray, quantiles: np.ndarray) -> list[Fan]:
        """Lay out a few examples for drawing, from outcomes [E, outputs] and `quantiles` [E, outputs, 5].

        `index` is of the test examples if there are any, and otherwise of `source`.
        """

    def sampler(self, members: int, variants: int = 1, batch_size: int | None = None) -> Sampler:
        """Make a sampler in which each run of `variants` members holds out examples of its own."""
        if variants == 1:
            return self._sampler(members, batch_size)
        return SharedFolds(self._sampler(math.ceil(members / variants), batch_size), members, variants)

    def fingerprint(self) -> str:
        """Hash the encoded data. Checkpoints hold this hash, so no release may change it."""
        digest = hashlib.sha256(repr(_as_first_saved(to_json(self.codec))).encode())
        for tensor in self.source.tensors.values():
            digest.update(tensor.contiguous().numpy().reshape(-1).data)
        return digest.hexdigest()


def digest(*parts: Any) -> str:
    """Hash arrays and plain values. Runs of different releases are compared by this hash, so none may change it."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return hashed.hexdigest()[:_DIGEST_LENGTH]


def _as_first_saved(saved: Any, field: str = "") -> Any:
    """Strip a saved codec's `field` of what the first format did not have. The tensors show any change in that."""
    if isinstance(saved, list) and field == "columns":
        return list(map(_as_first_saved, saved))
    if not isinstance(saved, dict) or field in _KEYED_BY_USER:
        return saved
    added = _ADDED_SINCE | {"role"} if field == "calendar" else _ADDED_SINCE
    return {key: _as_first_saved(value, key) for key, value in saved.items() if key not in added}


def source_of(codec: Codec, arrays: Arrays) -> Source:
    """Wrap the arrays that a codec has made as its task's source, without copying them."""
    tensors = {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}
    return task_of(codec.spec).source(codec, tensors)
