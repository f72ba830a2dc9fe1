"""The path by which monotone columns reach a network's outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive.core import Spec

_EDGES = torch.linspace(-2.5, 2.5, 21)  # of the ramps, in an input's standard deviations
_REACH = 10.0  # how far a straight effect goes on, likewise
_UNITS = 8  # of each shape: straight, convex and concave
_RAMP_PACE = 0.25  # how fast a ramp learns, beside the straight line


class MonotonePath(nn.Module):
    """Gives outputs [B, outputs] that never move against a column's direction, whatever the weights (Sill 1997).

    Each column passes through rising ramps, and then through rising units, all by weights that are never negative.
    The other columns come in only through `context`, which shifts and gates those units. So they may change the size
    and the shape of an effect, but not its sign.
    """

    slots: Tensor
    directions: Tensor
    is_free: Tensor
    edges: Tensor
    to_outputs: Tensor

    def __init__(self, spec: Spec, context: int, outputs: int, locations: Sequence[int]) -> None:
        super().__init__()
        directions = {part.start: column.direction for column in spec.monotone for part in column.parts}
        constants = {
            "slots": torch.tensor(list(directions)),
            "directions": torch.tensor(list(directions.values()), dtype=torch.float32),
            "is_free": torch.tensor([float(slot not in directions) for slot in range(spec.numeric)]),
            "edges": _EDGES[:-1].clone(),
            "to_outputs": torch.eye(outputs)[list(locations)],
        }
        for name, values in constants.items():
            self.register_buffer(name, values, persistent=False)
        inputs, units = len(directions), 3 * _UNITS
        self.straight = nn.Parameter(torch.randn(inputs, units) / inputs)
        self.ramps = nn.Parameter(0.1 * torch.randn(inputs * len(self.edges), units) / inputs)
        self.shifts_and_gates = nn.Linear(context, 2 * units)
        self.output = nn.Parameter(0.1 * torch.randn(units, len(locations)))
        nn.init.uniform_(self.shifts_and_gates.bias[:units], -1.5, 1.5)

    def without_monotone(self, numeric: Tensor) -> Tensor:
        """Blank the monotone columns, for the rest of the network to read."""
        return numeric * self.is_free

    def forward(self, numeric: Tensor, context: Tensor) -> Tensor:
        rising = (numeric.index_select(1, self.slots) * self.directions).clamp(-_REACH, _REACH)
        ramps = ((rising.unsqueeze(-1) - self.edges) / float(_EDGES[1] - _EDGES[0])).clamp(0, 1) - (
            self.edges < 0
        ).float()
        shifts, gates = self.shifts_and_gates(context).chunk(2, -1)
        sums = rising @ self.straight.abs() + ramps.flatten(1) @ (_RAMP_PACE * self.ramps.abs()) + shifts
        straight, convex, concave = sums.chunk(3, -1)
        units = torch.cat([straight, functional.softplus(2 * convex), -functional.softplus(-2 * concave)], -1)
        return (units * gates.sigmoid()) @ (0.3 * self.output.abs()) @ self.to_outputs
