"""The `optim.` keys, and the update rule that they describe, as tensor operations."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.core import OgiveError, suggestion
from ogive.core.arguments import NonNegative, Positive, Share, Whole
from ogive.training.muon import MuonWithAdamW

_CLIP_EPSILON = 1e-6  # what `torch.nn.utils.clip_grad_norm_` adds to a norm
_OURS = ("adamw", "adam", "sgd")  # the optimisers that `Recipe.update` implements
_TORCH_OPTIMIZERS = {
    name.lower(): value
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and issubclass(value, torch.optim.Optimizer) and name != "Optimizer"
} | {"muon": MuonWithAdamW}


class Coefficients(NamedTuple):
    """The numbers of one step's update. As data, they never cause a recompile."""

    clip: Any  # the largest norm of a gradient
    decay: Any  # the weight decay that is added to the gradient
    shrink: Any  # what decoupled weight decay leaves of a weight
    rate: Any  # the learning rate, with the first moment's bias correction
    first_rate: Any  # how far the first moment moves; for SGD, the momentum
    second_rate: Any  # how far the second moment moves
    correction: Any  # of the second moment's bias
    eps: Any
    averaging: Any  # how far the averaged weights move


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How the weights are updated. The fields are the `optim.` keys of docs/reference/config.md."""

    name: str = "adamw"
    lr: Positive = 3e-3
    weight_decay: NonNegative = 0.01
    betas: Sequence[Share] = (0.9, 0.999)
    eps: Positive = 1e-8
    momentum: Share = 0.9
    clip: NonNegative | None = 1.0
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup: Share = 0.05
    steps: Whole = 3000
    patience: Whole = 15
    race: bool = False  # the config's default is true
    average: Share = 0.1
    build: Any = None  # from `optim._target_`: parameters to an optimiser
    scheduler: Any = None  # an optimiser to a torch scheduler, which takes the place of `schedule`
    interval: Literal["step", "epoch"] = "step"  # of that scheduler
    is_the_plugins: bool = False  # whether the optimiser and its rates come from the plugin's `configure_optimizers`

    def __post_init__(self) -> None:
        if self.name not in _TORCH_OPTIMIZERS:
            raise OgiveError(f'optim.name="{self.name}" is unknown. {suggestion(self.name, _TORCH_OPTIMIZERS)}')
        if len(self.betas) != 2:
            raise OgiveError(f"optim.betas must be two numbers, not {list(self.betas)}.")

    @property
    def is_ours(self) -> bool:
        """Whether `update` implements this optimiser. For the rest of torch.optim, its own `step` is run."""
        return self.name in _OURS and not (self.build or self.scheduler or self.is_the_plugins)

    def optimizer(self, parameters: Iterable[Tensor], fused: bool) -> torch.optim.Optimizer:
        """Build the torch optimiser. With `fused`, ask for torch's fused kernel where the optimiser has one."""
        if self.build:
            return self.build(parameters)
        optimizer_class: Any = _TORCH_OPTIMIZERS[self.name]
        offered: dict[str, Any] = {"lr": self.lr, "weight_decay": self.weight_decay}
        if self.name in _OURS:  # the others keep their own defaults for these
            offered |= {"betas": tuple(self.betas), "eps": self.eps, "momentum": self.momentum}
            if fused:
                offered["fused"] = True
        accepted = inspect.signature(optimizer_class).parameters
        return optimizer_class(parameters, **{name: value for name, value in offered.items() if name in accepted})

    def coefficients(self, start: int, rates: np.ndarray) -> Tensor:
        """Return the `Coefficients` [S, 9] of the steps from `start` on, given their learning rates."""
        count = np.arange(start + 1, start + 1 + len(rates))
        beta1, beta2 = self.betas
        is_sgd = self.name == "sgd"
        columns = Coefficients(
            clip=self.clip or 0,
            decay=self.weight_decay,
            shrink=1 - rates * self.weight_decay,
            rate=rates if is_sgd else rates / (1 - beta1**count),
            first_rate=self.momentum if is_sgd else 1 - beta1,
            second_rate=1 - beta2,
            correction=(1 - beta2**count) ** -0.5,
            eps=self.eps,
            averaging=self.averaging_rate(count),
        )
        return torch.from_numpy(np.stack(np.broadcast_arrays(*columns), 1, dtype=np.float32))

    def averaging_rate(self, count: Any) -> Any:
        """Return how far the averaged weights move after `count` steps. They remember `average` of those steps."""
        return 1 / (1 + self.average * (count - 1))

    def update(
        self, weights: Tensor, first: Tensor, second: Tensor, gradient: Tensor, coefficients: Coefficients
    ) -> None:
        """Update the weights and their `first` and `second` moments in place, with the arithmetic of torch.optim."""
        if self.name != "adamw":
            gradient = gradient + coefficients.decay * weights
        if self.name == "sgd":
            first.copy_(first * coefficients.first_rate + gradient)
            weights.sub_(coefficients.rate * first)
            return
        first.add_((gradient - first) * coefficients.first_rate)
        second.add_((gradient * gradient - second) * coefficients.second_rate)
        change = coefficients.rate * first / (second.sqrt() * coefficients.correction + coefficients.eps)
        decayed = weights * coefficients.shrink if self.name == "adamw" else weights
        weights.copy_(decayed - change)

    def update_rows(self, state: Sequence[Tensor], rows: Tensor, gradient: Tensor, coefficients: Coefficients) -> None:
        """Update some rows of `state`, a table and its two moments. A repeated row must repeat its gradient."""
        weights, first, second = (table.index_select(0, rows) for table in state)
        self.update(weights, first, second, gradient, coefficients)
        for table, part in zip(state, (weights, first, second), strict=True):
            table.index_put_((rows,), part)


def clipping_factor(norm: Tensor, limit: Tensor | float) -> Tensor:
    """Return the factor on a gradient of that norm, as in `torch.nn.utils.clip_grad_norm_`."""
    return (limit / (norm + _CLIP_EPSILON)).clamp(max=1.0)
