"""Bernstein quantile regression (Bremnes 2020): the whole distribution, with a shape that follows the inputs."""

from collections.abc import Sequence

from torch import Tensor

import ogive

DEFAULTS = {
    "head": "bernstein",
    "model.members": ogive.nn.TableNet.members,
    "data.unknown": 10,
    "optim.lr": 0.008,
    "optim.weight_decay": 0.05,
    "optim.betas": [0.9, 0.95],
    "optim.steps": ogive.nn.TableNet.steps,
}


@ogive.register("bernstein", defaults=DEFAULTS)
class BernsteinNet(ogive.TableModule):
    variants = ogive.nn.TableNet.variants

    def __init__(
        self,
        spec: ogive.Spec,
        head: ogive.Head,
        hidden: Sequence[int] = (96, 96, 96),
        dropout: float = 0.0,
        embedding: int = 8,
        periodic: int = 4,
    ) -> None:
        super().__init__(spec, head)
        self.net = ogive.nn.TableNet(spec, head.width, hidden, dropout, embedding, periodic)

    def vary(self, variant: int) -> None:
        self.net.vary(variant)

    def forward(self, batch: ogive.Rows) -> Tensor:
        return self.net(batch)  # [B, head.width]
