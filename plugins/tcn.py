"""A temporal convolutional network: causal convolutions whose reach doubles with each layer (Bai and others 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import ogive


@ogive.register("tcn", defaults=ogive.nn.SERIES_DEFAULTS)
class TCN(ogive.SeriesModule):
    def __init__(
        self,
        spec: ogive.Spec,
        head: ogive.Head,
        hidden: int = 32,
        steps: int | None = None,
        width: int = 32,
        dropout: float = 0.3,
    ) -> None:
        super().__init__(spec, head)
        self.features = ogive.nn.StepFeatures(spec, steps)
        self.first = nn.Linear(self.features.width, hidden)
        depth = max((self.features.steps - 1).bit_length(), 1)  # enough to reach every step
        self.convolutions = nn.ModuleList(nn.Linear(2 * hidden, hidden) for _ in range(depth))
        self.decoder = ogive.nn.SeriesDecoder(spec, hidden, head.width, width, dropout)
        self.variants = self.decoder.variants

    def vary(self, variant: int) -> None:
        self.decoder.vary(variant)

    def forward(self, batch: ogive.Windows) -> Tensor:
        states = self.first(self.features(batch))  # [B, steps, hidden]
        for layer, convolution in enumerate(self.convolutions):
            if self.spec.horizon:  # only the last state is read, so compute only those that feed it
                pairs = functional.pad(states, (0, 0, states.shape[1] % 2, 0)).unflatten(1, (-1, 2))
                pairs, states = pairs.flatten(2), pairs[:, :, 1]
            else:
                pairs = torch.cat([functional.pad(states, (0, 0, 2**layer, 0))[:, : -(2**layer)], states], -1)
            states = states + functional.silu(convolution(pairs))
        return self.decoder(batch, states)
