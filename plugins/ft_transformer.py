"""FT-Transformer (Gorishniy and others 2021): each column is a token, and the tokens attend to one another."""

import torch
from torch import Tensor, nn

import ogive

DEFAULTS = {
    "floor": True,
    "model.members": 5,
    "data.unknown": 10,
    "data.text": None,
    "optim.lr": 0.004,
    "optim.weight_decay": 0.05,
    "optim.betas": [0.9, 0.95],
    "optim.steps": lambda spec: int(min(max(20 * spec.examples**0.5, 1000), 4000)),
}
_MOST_TOKENS = 32  # attention's cost grows with their square, so the columns of a wider table are mixed into so many


@ogive.register("ft_transformer", defaults=DEFAULTS, version=2)
class FTTransformer(ogive.TableModule):
    def __init__(
        self,
        spec: ogive.Spec,
        head: ogive.Head,
        width: int = 32,
        layers: int = 2,
        heads: int = 2,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(spec, head)
        self.slopes = nn.Parameter(torch.randn(spec.numeric, width) / width**0.5)
        self.embeddings = ogive.nn.Embeddings(spec, width)
        self.width, self.categories = width, self.embeddings.width // width
        columns = spec.numeric + self.categories
        self.mix = nn.Linear(columns, _MOST_TOKENS, bias=False) if columns > _MOST_TOKENS else nn.Identity()
        # One more token gathers what the others know, and the prediction is read from it.
        self.identities = nn.Parameter(torch.randn(1 + min(columns, _MOST_TOKENS), width) / width**0.5)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, batch_first=True, norm_first=True)
                for _ in range(layers)
            )
        )
        self.last = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, head.width))

    def forward(self, batch: ogive.Rows) -> Tensor:
        numbers = ogive.nn.soft_clip(batch.numeric).unsqueeze(-1) * self.slopes
        categories = self.embeddings(batch.categorical).unflatten(-1, (self.categories, self.width))
        tokens = self.mix(torch.cat([numbers, categories], 1).mT).mT  # [B, tokens, width]
        tokens = nn.functional.pad(tokens, (0, 0, 1, 0)) + self.identities
        return self.last(self.layers(tokens)[:, 0])
