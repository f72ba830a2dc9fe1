"""The textbook feed-forward network, with nothing added: a reference, and a file to start your own from."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn

import ogive


@ogive.register("mlp", defaults={"model.members": 5, "data.text": None})
class MLP(ogive.TableModule):
    def __init__(
        self, spec: ogive.Spec, head: ogive.Head, hidden: Sequence[int] = (128, 64), dropout: float = 0.0
    ) -> None:
        super().__init__(spec, head)
        self.features = ogive.nn.Features(spec)
        widths = [self.features.width, *hidden]
        layers = [(nn.Linear(*pair), nn.ReLU(), nn.Dropout(dropout)) for pair in itertools.pairwise(widths)]
        self.net = nn.Sequential(*itertools.chain(*layers), nn.Linear(widths[-1], head.width))

    def forward(self, batch: ogive.Rows) -> Tensor:
        return self.net(self.features(batch))  # [B, head.width]
