"""A component that is the weighted average of networks of one class, run eagerly or compiled."""

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ogive import native
from ogive.core import first_line
from ogive.ensemble.component import Component
from ogive.plugin import Module, at_step, prediction
from ogive.predict import Tensors, grid
from ogive.system import console
from ogive.system.torch_private import pytree, tensor_slots

# In outputs times networks. A network for series has many outputs for its work, and takes longer to compile.
_WORTH_COMPILING = {"table": 400_000, "series": 6_000_000}
_BLOCK = 128  # outputs that a compiled step predicts, for which its temporaries stay in the cache
_FEWEST_IN_A_BLOCK = 8  # examples, so that the matrix products fill a vector
_TOLERANCE = 1e-4  # between the compiled prediction and the eager one


class NetworkAverage(Component):
    """The way that it runs follows from the size of the job alone, so the same call always gives the same bits."""

    def __init__(self, networks: Sequence[Module], weights: Sequence[float], trained_for: tuple[int, int]) -> None:
        self.networks, self.trained_for = list(networks), trained_for
        self._weights = [weight / sum(weights) for weight in weights]
        self._levels = grid.LEVELS.float().to(self.device)
        self._compiled: Callable[[Any], Tensor] | None = None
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

    def predictor(self, outputs: int) -> Callable[[Any], Tensor]:
        is_large = outputs * len(self.networks) >= _WORTH_COMPILING[self.networks[0].kind]
        return self._run_compiled if is_large and self.device.type == "cpu" else self

    def _run_compiled(self, inputs: Any) -> Tensor:
        with self._lock:
            if self._compiled is None:
                self._compiled = self._compiled_or_eager(_first(inputs, _BLOCK))
            return self._compiled(inputs)

    def _compiled_or_eager(self, sample: Any) -> Callable[[Any], Tensor]:
        """The compiled way if it agrees with eager torch on a `sample`. Otherwise the user is told."""
        with torch.random.fork_rng(devices=[]):
            expected = self(sample)
            try:
                compiled = self._compile(sample, expected.shape[1:])
                if torch.allclose(compiled(sample), expected, rtol=_TOLERANCE, atol=_TOLERANCE):
                    return compiled
                reason = "the compiled network gives other results"
            except Exception as error:  # a plugin may do anything
                reason = first_line(error).rstrip(".")
        console.warn(f"predicting without compiling, which is slower: {reason}.")
        return self

    def _compile(self, sample: Any, shape: torch.Size) -> Callable[[Any], Tensor]:
        """To the compiler, a block of rows is a member and each network is a step. So threads share out the rows."""
        predict, stacked = self._as_function()
        layout = pytree.tree_structure(sample)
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
