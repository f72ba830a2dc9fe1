"""A component that is the weighted average of networks of one class, run eagerly or compiled."""

import copy
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ogive import native
from ogive.core import first_line
from ogive.ensemble.component import Component
from ogive.plugin import Module, at_step, prediction
from ogive.predict import Tensors, grid
from ogive.scoring import Predictor
from ogive.system import console
from ogive.system.torch_private import pytree, tensor_slots

# In outputs times networks. A network for series has many outputs for its work, and takes longer to compile.
_WORTH_COMPILING = {"table": 400_000, "series": 6_000_000}
_MOST_STACKED = 8  # rows of a table, up to which Python's cost for each network is most of the time
_BLOCK = 128  # outputs that a compiled step predicts, for which its temporaries stay in the cache
_FEWEST_IN_A_BLOCK = 8  # examples, so that the matrix products fill a vector
_TOLERANCE = 1e-4  # between a quicker way's prediction and the loop's


class NetworkAverage(Component):
    """The way that it runs follows from the size of the job alone, so the same call always gives the same bits."""

    def __init__(self, networks: Sequence[Module], weights: Sequence[float], trained_for: tuple[int, int]) -> None:
        self.networks, self.trained_for = list(networks), trained_for
        self._weights = [weight / sum(weights) for weight in weights]
        self._levels = grid.LEVELS.float().to(self.device)
        self._ways: dict[str, Predictor] = {}
        self._lock = threading.Lock()

    @property
    def device(self) -> torch.device:
        return self.networks[0].device

    def to(self, device: torch.device) -> None:
        for network in self.networks:  # only a LightningModule's own `to` updates its `device`
            network.to(device)
        self._levels = self._levels.to(device)

    def __call__(self, inputs: Any) -> Tensor:
        first, *others = self.networks
        with at_step(*self.trained_for):
            total = prediction(first, inputs, self._levels) * self._weights[0]
            for network, weight in zip(others, self._weights[1:], strict=True):
                total = total.add(prediction(network, inputs, self._levels), alpha=weight)
        return total

    def predictor(self, outputs: int) -> Predictor:
        kind, count = self.networks[0].kind, len(self.networks)
        if self.device.type == "cpu" and outputs * count >= _WORTH_COMPILING[kind]:
            return partial(self._run, "compiled", self._compiled)
        if self.device.type == "cpu" and kind == "table" and count > 1 and 0 < outputs <= _MOST_STACKED:
            return partial(self._run, "stacked", self._stacked)
        return self

    def _run(self, name: str, make: Callable[[Any], Predictor], inputs: Any) -> Tensor:
        with self._lock:  # a way has one twin of the network, and one piece of scratch memory
            if name not in self._ways:
                self._ways[name] = self._checked(name, make, _first(inputs, _BLOCK))
            return self._ways[name](inputs)

    def _checked(self, name: str, make: Callable[[Any], Predictor], sample: Any) -> Predictor:
        """The way that `make` gives, if it agrees with the plain loop on a `sample`. Otherwise the user is told."""
        with torch.random.fork_rng(devices=[]):
            expected = self(sample)
            try:
                way = make(sample)
                if torch.allclose(way(sample), expected, rtol=_TOLERANCE, atol=_TOLERANCE):
                    return way
                reason = "they then give other results"
            except Exception as error:  # a plugin may do anything
                reason = first_line(error).rstrip(".")
        console.warn(f"predicting with one network at a time, which is slower, as they cannot be {name} ({reason}).")
        return self

    def _stacked(self, sample: Any) -> Predictor:
        """Eager torch, with each operator called once for all the networks."""
        predict, stacked = self._as_function()
        predict_all, weights = torch.vmap(predict, (0, None)), torch.tensor(self._weights)
        # Inference mode is safe around the twin, which is never trained.
        return torch.inference_mode()(lambda inputs: torch.tensordot(weights, predict_all(stacked, inputs), 1))

    def _compiled(self, sample: Any) -> Predictor:
        """To the compiler, a block of rows is a member and each network is a step. So threads share out the rows."""
        predict, stacked = self._as_function()
        layout, shape = pytree.tree_structure(sample), self(_first(sample, 1)).shape[1:]
        block_size = max(_BLOCK // shape[:-1].numel(), _FEWEST_IN_A_BLOCK)
        by_network = stacked | {"weight": torch.tensor(self._weights)}

        def step(block: Tensors, _: Tensors, network: Tensors) -> None:
            inputs = pytree.tree_unflatten([value for name, value in block.items() if name != "sum"], layout)
            block["sum"].add_(network["weight"] * predict({name: network[name] for name in stacked}, inputs))

        def arguments(inputs: Any) -> tuple[Tensors, Tensors, Tensors]:
            leaves = pytree.tree_leaves(inputs)
            count = len(leaves[0])
            block_count = -(-count // block_size)
            rows = torch.arange(block_count * block_size).clamp_(max=count - 1)  # the last row fills the last block
            blocks = {
                f"input{number}": leaf.index_select(0, rows).unflatten(0, (block_count, block_size))
                for number, leaf in enumerate(leaves)
            }
            blocks["sum"] = torch.zeros(block_count, block_size, *shape)
            steps = {name: x.unsqueeze(1).expand(-1, block_count, *x.shape[1:]) for name, x in by_network.items()}
            return blocks, {}, steps

        program = native.compile_step(step, *arguments(sample))

        def run(inputs: Any) -> Tensor:
            blocks, shared, steps = arguments(inputs)
            program.run(blocks, shared, steps, threads=torch.get_num_threads())
            return blocks["sum"].flatten(0, 1)[: len(pytree.tree_leaves(inputs)[0])]

        return run

    def _as_function(self) -> tuple[Callable[[Tensors, Any], Tensor], Tensors]:
        """One network's prediction as a function of its tensors, and those of all the networks, stacked."""
        twin = copy.deepcopy(self.networks[0])
        twin_slots = tensor_slots(twin)
        slots_by_tensor = zip(*map(tensor_slots, self.networks), strict=True)
        stacked = {
            str(number): torch.stack([holder[key].detach() for holder, key in slots])
            for number, slots in enumerate(slots_by_tensor)
        }

        def predict(tensors: Tensors, inputs: Any) -> Tensor:
            for (holder, key), tensor in zip(twin_slots, tensors.values(), strict=True):
                holder[key] = tensor
            with at_step(*self.trained_for):
                return prediction(twin, inputs, self._levels)

        return predict, stacked


def _first(inputs: Any, count: int) -> Any:
    return pytree.tree_map(lambda tensor: tensor[:count], inputs)
