"""The members' average by a quicker way than one eager pass for each: compiled for much work, and mapped for little.

The way follows from the size of the job alone, so the same call always gives the same bits. Each is held against eager
torch when it is first used, and gives way to that if it differs or fails.
"""

import copy
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ogive import native
from ogive.plugin import Module, at_step, prediction
from ogive.predict.replay import Replay
from ogive.system.torch_private import pytree, tensor_slots

# In outputs times members. A network for series has many outputs for its work, and takes longer to compile.
_WORTH_COMPILING = {"table": 400_000, "series": 6_000_000}
_MOST_MAPPED, _REPLAYED_FROM = 32, 4  # rows; calls
_BLOCK = 128  # outputs that a compiled step predicts, for which its temporaries stay in the cache

Tensors = dict[str, Tensor]


class Quick:
    """`eager` is the same average. The members' weights must not change while this is in use."""

    def __init__(
        self,
        members: Sequence[Module],
        shares: Sequence[float],
        levels: Tensor,
        counts: tuple[int, int],
        eager: Callable[[Any], Tensor],
    ) -> None:
        self._members, self._levels, self._counts, self._eager = members, levels, counts, eager
        self._shares = torch.tensor(shares) / sum(shares)
        self._ways: dict[str, Callable[[Any], Tensor]] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: Any, outputs: int) -> Tensor:
        """`outputs` is how many the whole job has."""
        kind, count = self._members[0].kind, len(self._members)
        is_large, is_small = (
            outputs * count >= _WORTH_COMPILING[kind],
            kind == "table" and outputs <= _MOST_MAPPED and count > 1,
        )
        if self._levels.device.type != "cpu" or not (is_large or is_small):
            return self._eager(inputs)
        with self._lock:
            if (name := "compiled" if is_large else "mapped") not in self._ways:
                self._ways[name] = self._checked(self._compiled if is_large else self._mapped, inputs)
            return self._ways[name](inputs)

    def _checked(self, make: Callable[[Any], Callable[[Any], Tensor]], inputs: Any) -> Callable[[Any], Tensor]:
        some = pytree.tree_map(lambda tensor: tensor[:_BLOCK], inputs)
        with torch.random.fork_rng(devices=[]):
            try:
                way, expected = make(some), self._eager(some)
                return way if torch.allclose(way(some), expected, rtol=1e-4, atol=1e-4) else self._eager
            except Exception:  # a plugin may do anything, and eager torch will say so if it is at fault
                return self._eager

    def _function(self) -> tuple[Callable[[Tensors, Any], Tensor], Tensors]:
        """One member's prediction as a function of its tensors, and those of all the members, stacked."""
        twin = copy.deepcopy(self._members[0])
        slots = [tensor_slots(member) for member in (twin, *self._members)]
        stacked = {
            str(at): torch.stack([place[key].detach() for place, key in own[1:]])
            for at, own in enumerate(zip(*slots, strict=True))
        }

        def predict(tensors: Tensors, inputs: Any) -> Tensor:
            for (place, key), tensor in zip(slots[0], tensors.values(), strict=True):
                place[key] = tensor
            with at_step(*self._counts):
                return prediction(twin, inputs, self._levels)

        return predict, stacked

    def _mapped(self, _: Any) -> Callable[[Any], Tensor]:
        """A count of rows that keeps coming is replayed, which gives the same bits."""
        predict, stacked = self._function()
        every, calls, replays = torch.vmap(predict, (0, None)), Counter[int](), dict[int, Replay]()

        def mapped(inputs: Any) -> Tensor:
            return torch.tensordot(self._shares, every(stacked, inputs), 1)

        def run(inputs: Any) -> Tensor:
            calls[rows := len(inputs[0])] += 1
            if calls[rows] == _REPLAYED_FROM:
                with suppress(Exception):
                    replays[rows] = Replay(lambda: mapped(inputs), inputs)
            return replays[rows](inputs) if rows in replays else mapped(inputs)

        return run

    def _compiled(self, some: Any) -> Callable[[Any], Tensor]:
        """To the compiler, a block of rows is a member and each network is a step. So threads share out the rows."""
        (predict, stacked), layout = self._function(), pytree.tree_structure(some)
        shape = self._eager(pytree.tree_map(lambda tensor: tensor[:1], some)).shape[1:]
        size = max(_BLOCK // shape[:-1].numel(), 8)

        def step(own: Tensors, _: Tensors, each: Tensors) -> None:
            inputs = pytree.tree_unflatten([value for name, value in own.items() if name != "sum"], layout)
            own["sum"].add_(each["share"] * predict({name: each[name] for name in stacked}, inputs))

        def arguments(inputs: Any) -> tuple[Tensors, Tensors, Tensors]:
            leaves = pytree.tree_leaves(inputs)
            rows = torch.arange(len(leaves[0]) + -len(leaves[0]) % size).clamp_(max=len(leaves[0]) - 1)
            own = {f"input{at}": leaf.index_select(0, rows).unflatten(0, (-1, size)) for at, leaf in enumerate(leaves)}
            blocks = len(rows) // size
            each = {
                name: x.unsqueeze(1).expand(-1, blocks, *x.shape[1:])
                for name, x in (stacked | {"share": self._shares}).items()
            }
            return own | {"sum": torch.zeros(blocks, size, *shape)}, {}, each

        program = native.compile_step(step, *arguments(some))

        def run(inputs: Any) -> Tensor:
            program.run(*(given := arguments(inputs)), threads=torch.get_num_threads())
            return given[0]["sum"].flatten(0, 1)[: len(pytree.tree_leaves(inputs)[0])]

        return run
