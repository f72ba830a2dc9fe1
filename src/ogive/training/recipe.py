"""The `optim.` keys, and the update rule that they describe, as tensor operations."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ogive.core.arguments import Count, NonNegative, Positive, Share, Whole
from ogive.core.errors import OgiveError, suggestion

_TORCH_OPTIMIZERS = {
    name.lower(): value
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and issubclass(value, torch.optim.Optimizer) and name != "Optimizer"
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """See docs/config.md."""

    name: str = "adamw"
    lr: Positive = 3e-3
    weight_decay: NonNegative = 0.01
    betas: Sequence[Share] = (0.9, 0.999)
    eps: Positive = 1e-8
    momentum: Share = 0.9
    clip: NonNegative | None = 1.0
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup: Share = 0.05
    steps: Count = 3000
    patience: Whole = 15
    average: Share = 0.1

    def __post_init__(self) -> None:
        if self.name not in _TORCH_OPTIMIZERS:
            raise OgiveError(f'optim.name="{self.name}" is unknown. {suggestion(self.name, _TORCH_OPTIMIZERS)}')
        if len(self.betas) != 2:
            raise OgiveError(f"optim.betas must be two numbers, not {list(self.betas)}.")

    @property
    def is_ours(self) -> bool:
        """Whether `update` implements it. The plain engine also takes the rest of torch.optim."""
        return self.name in ("adamw", "adam", "sgd")

    def optimizer(self, parameters: Iterable[Tensor], device: torch.device) -> torch.optim.Optimizer:
        build: Any = _TORCH_OPTIMIZERS[self.name]
        offered = vars(self) | {"betas": tuple(self.betas)}
        names = ("lr", "weight_decay", "betas", "eps", "momentum") if self.is_ours else ("lr", "weight_decay")
        settings = {name: offered[name] for name in names if name in inspect.signature(build).parameters}
        if self.is_ours and device.type in ("cpu", "cuda"):
            settings["fused"] = True
        return build(parameters, **settings)

    def coefficients(self, start: int, rates: np.ndarray) -> Tensor:
        """[S, 9] what `update` and `clipping` need at each step from `start`. As data, they never cause a recompile."""
        count = np.arange(start + 1, start + 1 + len(rates))
        first, second = self.betas
        table = np.empty((len(rates), 9), np.float32)
        table[:] = self.clip or 0, self.weight_decay, 0, 0, 1 - first, 1 - second, 0, self.eps, 0
        table[:, 8] = self.averaging_rate(count)
        table[:, 2] = 1 - rates * self.weight_decay
        if self.name == "sgd":
            table[:, 3], table[:, 4] = rates, self.momentum
        else:
            table[:, 3], table[:, 6] = rates / (1 - first**count), (1 - second**count) ** -0.5
        return torch.from_numpy(table)

    def averaging_rate(self, count: Any) -> Any:
        """How far the averaged weights move after `count` steps. Their memory is `average` of the steps so far."""
        return 1 / (1 + self.average * (count - 1))

    @staticmethod
    def clipping(squared_norm: Tensor, coefficients: Tensor) -> Tensor:
        """The factor on a gradient, as in `torch.nn.utils.clip_grad_norm_`."""
        return (coefficients[0] / (squared_norm.sqrt() + 1e-6)).clamp(max=1.0)

    def update(self, weights: Tensor, first: Tensor, second: Tensor, gradient: Tensor, coefficients: Tensor) -> None:
        """One step in place, with the arithmetic of torch.optim. `coefficients` is one row of `coefficients()`."""
        _, decay, shrink, rate, first_rate, second_rate, correction, eps, _ = coefficients.unbind()
        if self.name != "adamw":
            gradient = gradient + decay * weights
        if self.name == "sgd":
            first.copy_(first * first_rate + gradient)
            weights.sub_(rate * first)
            return
        first.add_((gradient - first) * first_rate)
        second.add_((gradient * gradient - second) * second_rate)
        change = rate * first / (second.sqrt() * correction + eps)
        weights.copy_((weights * shrink if self.name == "adamw" else weights) - change)

    def update_rows(self, state: Sequence[Tensor], rows: Tensor, gradient: Tensor, coefficients: Tensor) -> None:
        """`update` for some rows of `state` (weights and both moments). A repeated row must repeat its gradient."""
        weights, first, second = (table.index_select(0, rows) for table in state)
        self.update(weights, first, second, gradient, coefficients)
        for table, part in zip(state, (weights, first, second), strict=True):
            table.index_put_((rows,), part)
