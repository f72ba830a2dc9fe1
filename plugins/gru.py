"""A GRU that reads the latest steps of a window."""

from torch import Tensor

import ogive


@ogive.register("gru", defaults=ogive.nn.SERIES_DEFAULTS)
class GRUNet(ogive.SeriesModule):
    def __init__(
        self,
        spec: ogive.Spec,
        head: ogive.Head,
        hidden: int = 32,
        layers: int = 1,
        steps: int | None = None,
        width: int = 32,
        dropout: float = 0.3,
    ) -> None:
        super().__init__(spec, head)
        self.features = ogive.nn.StepFeatures(spec, steps)
        self.recurrent = ogive.nn.GRU(self.features.width, hidden, layers, batch_first=True)
        self.decoder = ogive.nn.SeriesDecoder(spec, hidden, head.width, width, dropout)
        self.variants = self.decoder.variants

    def vary(self, variant: int) -> None:
        self.decoder.vary(variant)

    def forward(self, batch: ogive.Windows) -> Tensor:
        states, _ = self.recurrent(self.features(batch))  # [B, steps, hidden]
        return self.decoder(batch, states)
