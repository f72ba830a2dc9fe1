"""Entity-embedding regression: a point prediction, with the spread of its out-of-fold residuals."""

from collections.abc import Sequence

from torch import Tensor

import ogive

DEFAULTS = ogive.nn.TABLE_DEFAULTS | {
    "head": "point",
    "model.members": lambda spec: 15 if spec.examples < 10_000 else 9,
}


@ogive.register("embed_mlp", defaults=DEFAULTS)
class EmbedMLP(ogive.TableModule):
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
