"""`optim.name=muon`. Torch's Muon takes only matrices, so a whole network needs a second rule for the rest."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ogive.system.torch_private import allow_capture

_STEADY_EPS = 1000.0


def make_steady(optimizer: torch.optim.Optimizer) -> None:
    """Prepare an optimiser for a rehearsal, if it has Muon's rule.

    That rule works in bfloat16, and blows rounding errors up to whole steps. With a large eps it is nearly linear.
    """
    for group in optimizer.param_groups:
        if "ns_steps" in group:
            group["eps"] = _STEADY_EPS


class MuonWithAdamW(torch.optim.Optimizer):
    """Muon for the matrices and AdamW for all else. Muon's steps are scaled to AdamW's, so one rate serves both."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        weights, groups = list(parameters), []
        matrices = [weight for weight in weights if weight.dim() == 2 and weight.numel()]
        others = [weight for weight in weights if weight.dim() != 2 or not weight.numel()]
        if matrices:
            muon = torch.optim.Muon(matrices, lr, weight_decay, adjust_lr_fn="match_rms_adamw")
            groups.append(muon.param_groups[0] | {"rule": "Muon"})
        if others:
            groups.append(torch.optim.AdamW(others, lr, weight_decay=weight_decay).param_groups[0] | {"rule": "AdamW"})
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            rule = getattr(torch.optim, group["rule"])
            part = rule.__new__(rule)  # a view of this optimiser, with the one group
            part.param_groups, part.state = [group], self.state
            allow_capture(part)
            inspect.unwrap(rule.step)(part)
        return loss
