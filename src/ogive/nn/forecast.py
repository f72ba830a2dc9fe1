"""The decoder that the series plugins share: a blend of earlier cycles, which a network moves and gives a spread."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive.core import Rows, Spec, Windows
from ogive.nn.analogs import Analogs, Lags
from ogive.nn.features import Features, soft_clip
from ogive.nn.steps import between, default_steps

SERIES_DEFAULTS = {
    "head": "bernstein",
    "model.members": lambda spec: 8 if spec.horizon else 4,
    "optim.lr": 0.007,
    "optim.steps": lambda spec: int(min(max(25 * spec.examples**0.5, 400), 6000)),
    "optim.weight_decay": 0.2,
    "optim.betas": [0.9, 0.99],
}
_PACE = 3.0  # how much faster than a network's weights the few plain coefficients are learned
_AMPLE = 10_000  # examples; with fewer, what each step ahead learns for itself is learned more slowly
_LASTING = 0.7  # the share of a cycle's change in level that is expected to last, before anything is learned
_FADES = (1.5, 6.0, 24.0)  # in steps ahead


class _Variant(NamedTuple):
    """How much of each source of freedom a member has."""

    context: float  # the encoder's summary and all else that is known of the whole window
    identity: float  # within it, what tells series and eras apart: static columns, absolute level and scale
    noise: float  # added to the context in training
    calendar: float  # the future covariates as they are, beside their change since the analogs
    correction: float  # the network's own addition to the median
    gating: float  # its say in how far each term moves the median
    line: float  # a linear filter of the latest steps
    spread: float  # its say in the spread


# Long, regular series repay freedom. A few short ones that share their shocks are learned by heart if given any.
_VARIANTS = (
    _Variant(1, 1, 0.2, 1, 0.3, 0.3, 0.1, 1),
    _Variant(0, 0, 0, 0, 0, 0, 0, 0.1),
)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class _Blend(nn.Module):
    """Weights [B, A, H] on the analogs: more for those that resemble the present, and less for the odd one out."""

    def __init__(self, lags: Lags, spec: Spec, future: Spec) -> None:
        super().__init__()
        self.by_analog = nn.Parameter(torch.zeros(lags.count, 1))
        self.by_step = nn.Parameter(torch.zeros(lags.count, spec.horizon))
        self.by_history = nn.Parameter(torch.zeros(2))
        self.by_number = nn.Parameter(torch.zeros(future.numeric))
        self.by_level = nn.Parameter(torch.zeros(len(future.levels)))

    def forward(self, analogs: Analogs, change: Tensor, differs: Tensor, preference: Tensor, own: Tensor) -> Tensor:
        """`change` [B, A, H, N] and `differs` [B, A, H, C] compare the covariates; `preference` is [B, A]."""
        odd = (analogs.values - analogs.values.mean(1, keepdim=True)).abs()
        unlike = 10 * self.by_history[0] * analogs.mismatch.unsqueeze(-1)
        unlike = unlike + 3 * self.by_history[1] * odd / (odd.mean(1, keepdim=True) + 0.01)
        if len(self.by_number):
            unlike = unlike + (change.abs().clamp(max=3) * (5 * self.by_number)).sum(-1)
        if len(self.by_level):
            unlike = unlike + (differs.float() * (2 * self.by_level)).sum(-1)
        usual = self.by_analog + 3 * own * self.by_step
        return (preference.unsqueeze(-1) + _PACE * (usual - unlike) + 10 * (analogs.observed - 1)).softmax(1)


class _Context(nn.Module):
    """What is known of the whole window, as one vector [B, width]."""

    def __init__(self, lags: Lags, spec: Spec, summary: int, width: int, dropout: float) -> None:
        super().__init__()
        self.static = Features(spec.static or Spec(), 4)
        self._blocks = min(spec.lookback // lags.stretch, 16), lags.stretch
        known = summary + self.static.width + lags.count * (lags.spans + 1) + 2 * self._blocks[0] + 4
        self.net = nn.Sequential(nn.Linear(known, width), nn.SiLU(), nn.Dropout(dropout))

    def levels(self, batch: Windows) -> tuple[Tensor, Tensor]:
        """The target's mean in each of the latest cycles, and the share of each that is missing: [B, cycles]."""
        start = -self._blocks[0] * self._blocks[1]
        counts = batch.observed[:, start:].unflatten(1, self._blocks).sum(-1)
        sums = batch.target[:, start:].unflatten(1, self._blocks).sum(-1)
        return sums / counts.clamp(min=1), 1 - counts / self._blocks[1]

    def forward(
        self, batch: Windows, summary: Tensor, analogs: Analogs, levels: Tensor, missing: Tensor, knobs: _Variant
    ) -> Tensor:
        size = torch.stack([soft_clip(batch.center), 0.3 * batch.scale.clamp(1e-6, 1e6).log()], -1)
        parts = [summary, knobs.identity * self.static(batch.static), knobs.identity * size]
        parts += [soft_clip(2 * analogs.shifts.flatten(1)), 2 * analogs.mismatch - 1, soft_clip(2 * levels), missing]
        parts += [soft_clip(batch.target[:, -1:]), 1 - batch.observed[:, -1:]]
        known = torch.cat([part for part in parts if part.shape[-1]], -1)
        if self.training:
            known = known + knobs.noise * 12**0.5 * (torch.rand_like(known) - 0.5)
        return knobs.context * self.net(known)


class _Ahead(nn.Module):
    """From a window and its summary [B, summary] to [B, H, outputs], of which the first is the median."""

    fading: Tensor
    knobs: Tensor
    own: Tensor

    def __init__(self, spec: Spec, summary: int, outputs: int, width: int, dropout: float) -> None:
        super().__init__()
        future = spec.future or Spec()
        self._first, self._recent = spec.lookback + spec.gap, min(default_steps(spec), spec.lookback)
        self.lags, self.future = Lags(spec), Features(future, 4)
        self.context = _Context(self.lags, spec, summary, 2 * width, dropout)
        self.blend = _Blend(self.lags, spec, future)
        distance = (spec.gap + torch.arange(spec.horizon)).unsqueeze(1)
        self.register_buffer("fading", torch.exp(-distance / torch.tensor(_FADES)), persistent=False)
        self.register_buffer("knobs", torch.tensor(_VARIANTS[0]))  # as data, so that variants share one compiled step
        self.register_buffer("own", torch.tensor(min(spec.examples / _AMPLE, 1.0) ** 0.5))

        terms = self.lags.spans + 6
        self._widths = [outputs, terms]
        self.to_preference = _zeroed(nn.Linear(2 * width, self.lags.count))
        self.to_steps = nn.Linear(2 * width, 2 * width)
        self.ahead = nn.Parameter(torch.zeros(spec.horizon, width))
        self.first = nn.Linear(self.lags.count + terms + 3 + len(_FADES) + self.future.width + future.numeric, width)
        self.second = nn.Linear(width, width)
        self.last = _zeroed(nn.Linear(width, outputs + terms))
        self.gates = nn.Parameter(torch.zeros(spec.horizon, terms))
        self.shared_gates = _zeroed(nn.Linear(len(_FADES), terms))
        self.slopes = nn.Parameter(torch.zeros(2, future.numeric))
        self.line = nn.Parameter(torch.zeros(spec.horizon, self._recent))
        self.shape = _zeroed(nn.Linear(len(_FADES), outputs))
        self.widening = nn.Parameter(torch.zeros(spec.horizon, 1))
        self.doubts = nn.Parameter(torch.zeros(2))

    def forward(self, batch: Windows, summary: Tensor) -> Tensor:
        knobs = _Variant(*self.knobs.unbind())  # type: ignore[arg-type]
        coming: Rows = between(batch.future, self._first, self._first + len(self.ahead))
        analogs = self.lags(batch)
        levels, missing = self.context.levels(batch)
        context = self.context(batch, summary, analogs, levels, missing, knobs)

        change = coming.numeric.unsqueeze(1) - self.lags.take(batch.future.numeric)
        differs = coming.categorical.unsqueeze(1) != self.lags.take(batch.future.categorical)
        weights = self.blend(analogs, change, differs, self.to_preference(context), self.own)  # [B, A, H]
        base = (weights * analogs.values).sum(1)
        away = analogs.values - base.unsqueeze(1)
        scatter = ((weights * away.abs()).sum(1) + 0.05).log()
        misfit = ((weights * analogs.roughness.unsqueeze(-1)).sum(1) + 0.02).log()

        # Each term is a way in which the present differs from the blend. Gates say how much of it will last.
        shifts = (weights.unsqueeze(1) * analogs.shifts.unsqueeze(-1)).sum(2).transpose(1, 2)
        level, last = levels[:, -1:], batch.target[:, -1:]
        others = [base, last - base, away[:, 0], level - base, (weights * analogs.swings).sum(1)]
        others.append(analogs.shifts[:, -1, :1].expand_as(base))  # the growth over the latest cycle
        terms = torch.cat([shifts, torch.stack(others, -1)], -1)  # [B, H, terms]

        median = base + _LASTING * shifts[..., -1]
        median = median + knobs.line * self.own * functional.linear(batch.target[:, -self._recent :], self.line)
        features = [soft_clip(2 * terms, 5.0), soft_clip(2 * away).transpose(1, 2)]
        features += [torch.stack([0.5 * scatter + 0.5, 0.5 * misfit + 0.5, weights.square().sum(1)], -1)]
        features += [self.fading.expand(len(base), -1, -1)]
        if self.future.width:
            features.append(knobs.calendar * soft_clip(self.future(coming), 5.0))
        if self.slopes.numel():
            change = (weights.unsqueeze(-1) * change).sum(1)
            features.append(soft_clip(change))
            median = median + _PACE * self.own * (change * self.slopes[0] + coming.numeric * self.slopes[1]).sum(-1)

        offset, gain = self.to_steps(context).unsqueeze(1).chunk(2, -1)
        hidden = functional.silu(self.first(torch.cat(features, -1)) + offset + self.ahead)
        hidden = hidden + functional.silu(self.second(hidden * (1 + gain)))
        raw, gates = self.last(hidden).split(self._widths, -1)
        gates = knobs.gating * gates + _PACE * (self.shared_gates(self.fading) + self.own * self.gates)
        shape = _PACE * self.shape(self.fading)
        median = median + knobs.correction * raw[..., 0] + (gates * terms).sum(-1)
        doubt = (0.5 + _PACE * self.doubts[0]) * scatter + (0.5 + _PACE * self.doubts[1]) * misfit
        rest = knobs.spread * raw[..., 1:] + shape[:, 1:] + _PACE * self.own * self.widening + doubt.unsqueeze(-1)
        return torch.cat([median.unsqueeze(-1), rest], -1)


class SeriesDecoder(nn.Module):
    """From an encoder's `states` [B, steps, states] to a series model's result, `outputs` wide.

    A forecast starts from what happened at the same point of earlier cycles, and uses the last state. With a label
    at every step, each state is read by one linear layer. `vary` makes it a free or a cautious one of `variants`.
    """

    def __init__(self, spec: Spec, states: int, outputs: int, width: int = 32, dropout: float = 0.3) -> None:
        super().__init__()
        self.variants = len(_VARIANTS) if spec.horizon else 1
        self.net = _Ahead(spec, states, outputs, width, dropout) if spec.horizon else nn.Linear(states, outputs)

    def vary(self, variant: int) -> None:
        if isinstance(self.net, _Ahead):
            self.net.knobs.copy_(torch.tensor(_VARIANTS[variant]))

    def forward(self, batch: Windows, states: Tensor) -> Tensor:
        return self.net(batch, states[:, -1]) if isinstance(self.net, _Ahead) else self.net(states)
