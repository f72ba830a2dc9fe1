"""The Temporal Fusion Transformer (Lim and others 2021): select variables, run an LSTM, then attend to the past."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import ogive

DEFAULTS = ogive.nn.SERIES_DEFAULTS | {"model.members": 4, "optim.lr": 0.01}


class GatedResidual(nn.Module):
    """A small network behind a gate, which lets the model skip it."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.first, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.rest = nn.Sequential(nn.ELU(), nn.Dropout(dropout), nn.Linear(width, 2 * width), nn.GLU())

    def forward(self, x: Tensor, context: Tensor | float = 0.0) -> Tensor:
        return self.norm(x + self.rest(self.first(x) + context))


class Selection(nn.Module):
    """Weights the variables at each step. They share one gated network, where the paper gives each its own."""

    def __init__(self, variables: int, width: int, dropout: float) -> None:
        super().__init__()
        self.weights, self.embed = nn.Linear(variables, variables), nn.Linear(variables, width)
        self.net = GatedResidual(width, dropout)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        return self.net(self.embed(x * self.weights(x).softmax(-1) * x.shape[-1]), context)


@ogive.register("tft", defaults=DEFAULTS, version=2)
class TFT(ogive.SeriesModule):
    def __init__(
        self, spec: ogive.Spec, head: ogive.Head, width: int = 16, steps: int | None = None, dropout: float = 0.1
    ) -> None:
        super().__init__(spec, head)
        self.ahead, self.past = ogive.nn.AheadFeatures(spec), ogive.nn.StepFeatures(spec, steps)
        self.static = ogive.nn.Features(spec.static or ogive.Spec(), 4)
        self.contexts = nn.Linear(self.static.width + 1, 2 * width)
        self.select_past, self.select_ahead = (Selection(x.width, width, dropout) for x in (self.past, self.ahead))
        self.lstm = ogive.nn.LSTM(width, width, batch_first=True)
        self.enrich, self.feed_forward = GatedResidual(width, dropout), GatedResidual(width, dropout)
        self.attention = nn.MultiheadAttention(width, 1, batch_first=True)
        self.last, self.linear = nn.Linear(width, head.width), nn.Linear(self.ahead.width, head.width, bias=False)

    def forward(self, batch: ogive.Windows) -> Tensor:
        static = functional.pad(self.static(batch.static), (0, 1), value=1.0)
        for_selection, for_enrichment = self.contexts(static).unsqueeze(1).chunk(2, -1)
        ahead = self.ahead(batch)
        parts = self.select_past(self.past(batch), for_selection), self.select_ahead(ahead, for_selection)
        steps = torch.cat(parts, 1)
        states = self.enrich(steps + self.lstm(steps)[0], for_enrichment)
        history, future = states.split([self.past.steps, self.spec.horizon], 1)
        attended = future + self.attention(future, history, history, need_weights=False)[0]
        return self.last(self.feed_forward(attended)) + self.linear(ahead)
