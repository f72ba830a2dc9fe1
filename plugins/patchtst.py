"""PatchTST (Nie and others 2023): a transformer over patches of the target's history.

The paper's has no covariates. Here a small network adds what they say of each step ahead.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

import ogive

DEFAULTS = ogive.nn.SERIES_DEFAULTS | {"model.members": 4, "optim.lr": 0.003}
_PATCHES = 16  # by default; a longer window gets longer patches


@ogive.register("patchtst", defaults=DEFAULTS, version=2)
class PatchTST(ogive.SeriesModule):
    def __init__(
        self,
        spec: ogive.Spec,
        head: ogive.Head,
        patch: int | None = None,
        width: int = 32,
        layers: int = 2,
        heads: int = 2,
        dropout: float = 0.2,
    ) -> None:
        super().__init__(spec, head)
        self.ahead = ogive.nn.AheadFeatures(spec)
        self.patch = patch or math.ceil(spec.lookback / _PATCHES)
        patches = math.ceil(spec.lookback / self.patch)
        self.embed = nn.Linear(2 * self.patch, width)
        self.positions = nn.Parameter(0.02 * torch.randn(patches, width))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, batch_first=True, norm_first=True)
                for _ in range(layers)
            )
        )
        self.forecast = nn.Linear(patches * width, 2 * spec.horizon)  # a centre and a spread for each step
        self.covariates = nn.Sequential(nn.Linear(2 + self.ahead.width, width), nn.SiLU(), nn.Linear(width, head.width))

    def forward(self, batch: ogive.Windows) -> Tensor:
        history = torch.stack([ogive.nn.soft_clip(batch.target, 10.0), 1 - batch.observed], 1)
        history = functional.pad(history, (-history.shape[-1] % self.patch, 0))
        patches = history.unflatten(-1, (-1, self.patch)).transpose(1, 2).flatten(2)  # [B, patches, 2 * patch]
        states = self.layers(self.embed(patches) + self.positions)
        forecast = self.forecast(states.flatten(1)).unflatten(1, (-1, 2))  # [B, H, 2]
        centre = functional.pad(forecast[..., :1], (0, self.head.width - 1))
        return centre + self.covariates(torch.cat([forecast, self.ahead(batch)], -1))
