"""`strategy=members`: each rank steps its own members, and all learn of the others' at each check on progress."""

import torch

from ogive.system import ranks
from ogive.training.members import Tensors


class Share:
    """Every rank holds all the members, so a checkpoint is that of one process, and resumes on any number."""

    def __init__(self, members: int, is_shared: bool) -> None:
        place = ranks.place() if is_shared else None
        rank, self.ranks = (place.rank, place.world_size) if place else (0, 1)
        self._parts = [slice(members * at // self.ranks, members * (at + 1) // self.ranks) for at in range(self.ranks)]
        self.own, self.is_first = self._parts[rank], rank == 0
        self.met_at = 0  # the last step at which all the members were up to date

    def pool(self, tensors: Tensors) -> None:
        """Fill in the other ranks' parts of tensors whose first dimension is the members."""
        if self.ranks > 1:
            found = ranks.gathered({name: value[self.own].cpu().numpy() for name, value in tensors.items()})
            for part, theirs in zip(self._parts, found, strict=True):
                for name, value in theirs.items():
                    tensors[name][part] = torch.from_numpy(value)
