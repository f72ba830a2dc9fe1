"""A residual network for tables."""

from torch import Tensor, nn

import ogive


@ogive.register("residual", defaults={"head": "bernstein", "model.members": 4})
class Residual(ogive.TableModule):
    def __init__(self, spec: ogive.Spec, head: ogive.Head, width: int = 64, blocks: int = 2) -> None:
        super().__init__(spec, head)
        self.features = ogive.nn.Features(spec)
        self.first = nn.Linear(self.features.width, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)) for _ in range(blocks)
        )
        self.last = nn.Linear(width, head.width)

    def forward(self, batch: ogive.Rows) -> Tensor:
        hidden = self.first(self.features(batch))  # [B, width]
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)  # [B, head.width]
