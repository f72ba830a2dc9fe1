"""A feed-forward network over embedded columns."""

from collections.abc import Sequence

from torch import Tensor

import ogive


@ogive.register("bernstein", defaults={"head": "bernstein", "model.members": 8})
class BernsteinNet(ogive.TableModule):
    def __init__(
        self,
        spec: ogive.Spec,
        head: ogive.Head,
        hidden: Sequence[int] = (96, 96, 96),
        activation: ogive.nn.Activation = "silu",
        dropout: float = 0.0,
        embedding: int = 8,
        periodic: int = 4,
        input_limit: float = 3.0,
        linear_path: bool = True,
    ) -> None:
        super().__init__(spec, head)
        self.net = ogive.nn.TableNet(
            spec, head.width, hidden, activation, dropout, embedding, periodic, input_limit, linear_path
        )

    def forward(self, batch: ogive.Rows) -> Tensor:
        return self.net(batch)  # [B, head.width]
