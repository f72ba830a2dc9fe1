"""Shares the members among processes, for `strategy=members`."""

import itertools

import torch

from ogive.system import ranks
from ogive.training.members import Tensors


class MemberShare:
    """Says which members this rank steps, and fetches the other ranks' at each check on progress.

    Every rank holds all the members, so a checkpoint is that of one process, and resumes on any number of them.
    Without `is_shared` there is one rank, which steps them all.
    """

    def __init__(self, members: int, is_shared: bool) -> None:
        place = ranks.place() if is_shared else None
        rank = place.rank if place else 0
        self.ranks = place.world_size if place else 1
        bounds = [members * boundary // self.ranks for boundary in range(self.ranks + 1)]
        self._slices = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
        self.local = self._slices[rank]  # the members that this rank steps
        self.is_first = rank == 0
        self.pooled_at = 0  # the last step at which all the members were up to date here

    def pool(self, tensors: Tensors) -> None:
        """Fill in the other ranks' parts of tensors whose first dimension is the members."""
        if self.ranks == 1:
            return
        local_parts = {name: value[self.local].cpu().numpy() for name, value in tensors.items()}
        for members, parts in zip(self._slices, ranks.gathered(local_parts), strict=True):
            for name, value in parts.items():
                tensors[name][members] = torch.from_numpy(value)
