"""A linear model over the numeric columns and the embeddings of the categorical ones."""

from torch import Tensor, nn

import ogive

DEFAULTS = {"head": "point", "model.members": 5, "data.text": None, "optim.lr": 0.02, "optim.weight_decay": 0.0}


@ogive.register("linear", defaults=DEFAULTS)
class Linear(ogive.TableModule):
    """`start` is every weight's first value; by default they are small and random."""

    def __init__(
        self, spec: ogive.Spec, head: ogive.Head, embedding: int = 4, bias: bool = True, start: float | None = None
    ) -> None:
        super().__init__(spec, head)
        self.features = ogive.nn.Features(spec, embedding)
        self.layer = nn.Linear(self.features.width, head.width, bias=bias)
        if start is not None:
            nn.init.constant_(self.layer.weight, start)

    def forward(self, batch: ogive.Rows) -> Tensor:
        return self.layer(self.features(batch))  # [B, head.width]
