"""Bernstein quantile regression (Bremnes 2020): the whole distribution, with a shape that follows the inputs."""

from collections.abc import Sequence

from torch import Tensor

import ogive


@ogive.register("bernstein", defaults=ogive.nn.TABLE_DEFAULTS)
class BernsteinNet(ogive.TableModule):
    variants = ogive.nn.TableNet.variants
    keeps_monotone = True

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
        self.net = ogive.nn.TableNet(spec, head.width, hidden, dropout, embedding, periodic, head.locations)

    def vary(self, variant: int) -> None:
        self.net.vary(variant)

    def forward(self, batch: ogive.Rows) -> Tensor:
        return self.net(batch)  # [B, head.width]
