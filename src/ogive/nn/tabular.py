"""The network behind the built-in table models."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive.core import Rows, Spec
from ogive.nn.features import Embeddings, soft_clip
from ogive.nn.monotone import MonotonePath
from ogive.nn.renamed import formerly

_WAVES = 16
_LINEAR_PACE = 8.0  # on a log scale: how much faster than other weights the linear path learns
_REACH = 5.0  # and how many standard deviations it follows an input for
_SCALE_PACE = 5.0  # how much faster than other weights the inputs' scales are learned


class _Roughness(NamedTuple):
    frequency: float  # the highest typical one, in cycles per standard deviation of an input
    octaves: float  # how far below it the others reach
    periodic_weight: float  # of the periodic embeddings among the inputs
    gain: float  # on the hidden layers' weights, which learn that much faster
    sharpness: float  # 1 is SiLU; much more is ReLU


# No one of these suits every table: a target may be smooth in its inputs, or jump between neighbouring values.
_VARIANTS = (_Roughness(3, 3, 1, 1, 2), _Roughness(0.15, 0, 1, 0.5, 1), _Roughness(20, 4.5, 2, 1, 8))


class TableNet(nn.Module):
    """The network of `bernstein` and `embed_mlp`: a feed-forward network beside a linear path.

    The network sees each number softly clipped, and as learned mixes of cosines (Gorishniy and others 2022), with a
    learned scale on every input (Holzmüller and others 2024). The linear path sees the numbers unclipped, so it
    extrapolates. Monotone columns take a path of their own.

    Args:
        spec: the shape of the data, as the plugin gets it.
        outputs: how many numbers it gives for each row; usually `head.width`.
        hidden: the widths of its layers.
        dropout: the share of units that training drops.
        embedding: how many numbers each categorical column gets.
        periodic: how many mixes of cosines each number gets; 0 for none.
        locations: the outputs that monotone columns may change; usually `head.locations`.
    """

    variants = len(_VARIANTS)
    frequencies: Tensor
    linear_pace: Tensor
    hyperparameters: Tensor

    def __init__(
        self,
        spec: Spec,
        outputs: int,
        hidden: Sequence[int] = (96, 96, 96),
        dropout: float = 0.0,
        embedding: int = 8,
        periodic: int = 4,
        locations: Sequence[int] = (0,),
    ) -> None:
        super().__init__()
        self.embeddings = Embeddings(spec, embedding)
        embedded = _embedded_numbers(spec)
        widths = [spec.numeric + embedded * periodic + self.embeddings.width, *hidden]
        self.register_buffer("frequencies", torch.zeros(embedded, 1, _WAVES))
        self.register_buffer("hyperparameters", torch.ones(3))  # as data, so that all variants share one compiled step
        self.frequency_offsets = nn.Parameter(torch.zeros(embedded, 1, _WAVES))
        self.phases = nn.Parameter(math.pi * (2 * torch.rand(embedded, 1, _WAVES) - 1))
        self.mix = nn.Parameter(torch.randn(embedded, _WAVES, periodic) / math.sqrt(_WAVES))
        self.input_scales = nn.Parameter(torch.zeros(widths[0]))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(widths))
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(widths[-1], outputs)
        self.linear = nn.Parameter(torch.zeros(spec.numeric, outputs))
        self.monotone = MonotonePath(spec, widths[-1], outputs, locations) if spec.monotone else None
        formerly(self, hyperparameters="knobs", frequency_offsets="detuning", input_scales="gates", linear="line")
        self._is_exponentiated = spec.outcome == "count" or (spec.outcome == "positive" and spec.hurdle is None)
        if self._is_exponentiated:
            self.register_buffer("linear_pace", torch.tensor([_LINEAR_PACE] + [1.0] * (outputs - 1)))
        self.vary(0)

    @torch.no_grad()
    def vary(self, variant: int) -> None:
        """Start afresh as one of the variants.

        Args:
            variant: 0 for the middling one, 1 for the smooth one and 2 for the rough one.
        """
        chosen = _VARIANTS[variant]
        spread = 2 ** (-chosen.octaves * torch.rand_like(self.frequencies))
        self.frequencies.copy_(2 * math.pi * chosen.frequency * spread * torch.randn_like(spread))
        self.hyperparameters.copy_(torch.tensor([chosen.periodic_weight, chosen.gain, chosen.sharpness]))
        for weight in (layer.get_parameter("weight") for layer in self.layers):
            bound = 2 / chosen.gain / math.sqrt(max(weight.shape[1], 1))
            weight.uniform_(-bound, bound)

    def forward(self, rows: Rows) -> Tensor:
        """Run the network.

        Args:
            rows: the encoded columns.

        Returns:
            A tensor [B, outputs].
        """
        periodic_weight, gain, sharpness = self.hyperparameters.unbind()
        free = self.monotone.without_monotone(rows.numeric) if self.monotone else rows.numeric
        numbers = soft_clip(free)
        parts = [numbers, self.embeddings(rows.categorical)]
        if self.mix.numel():
            embedded = numbers[:, : len(self.mix)].t().unsqueeze(-1)
            waves = torch.cos(embedded * (self.frequencies + self.frequency_offsets) + self.phases)
            parts.append(torch.bmm(waves, self.mix * periodic_weight).transpose(0, 1).flatten(1))
        hidden = torch.cat(parts, -1) * (1 + _SCALE_PACE * self.input_scales)
        for layer in self.layers:
            hidden = functional.linear(hidden, layer.weight * gain, layer.bias)  # type: ignore[arg-type, operator]
            hidden = self.dropout(hidden * torch.sigmoid(hidden * sharpness))
        if self._is_exponentiated:  # an effect that the linear path takes goes on where the network's would level off
            outputs = self.output(hidden) + free.clamp(-_REACH, _REACH) @ (self.linear * self.linear_pace)
        else:
            outputs = self.output(hidden) + free @ self.linear
        return outputs + self.monotone(rows.numeric, hidden) if self.monotone else outputs


def _embedded_numbers(spec: Spec) -> int:
    """How many slots get periodic embeddings: all but the straight values of ranked columns, which come last."""
    return spec.numeric - sum(column.straight is not None for column in spec.columns)


def _categories(spec: Spec) -> float:
    """How many categorical columns cost as much as these. A text's token costs about a quarter of one."""
    return len(spec.levels) - 0.75 * sum(bag.width for bag in spec.bags)


def _members(spec: Spec) -> int:
    """Ten folds of each variant where they are cheap and matter most, else five."""
    return len(_VARIANTS) * (10 if spec.examples < 3000 and _embedded_numbers(spec) + _categories(spec) <= 100 else 5)


def _steps(spec: Spec) -> int:
    """More for more rows, up to a bound on the work that wide tables reach first."""
    work = (1 + _embedded_numbers(spec) / 25 + _categories(spec) / 60) * (2 if spec.examples >= 100_000 else 1)
    return int(max(1000, min(max(2500, 40 * math.sqrt(spec.examples)), 36_000 / work)))


TABLE_DEFAULTS = {
    "head": "bernstein",
    "floor": True,
    "boosted_trees": True,
    "kernel_ridge": True,
    "model.members": _members,
    "data.unknown": 10,
    "data.text": None,
    "optim.lr": 0.008,
    "optim.weight_decay": 0.05,
    "optim.betas": [0.9, 0.95],
    "optim.steps": _steps,
}
