"""The pretrained network with its weights, beside layers that add nothing until they are fine-tuned."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from ogive.core import OgiveError, Spec, Windows
from ogive.nn.features import Features, soft_clip, zeroed
from ogive.nn.prior.effects import Effects
from ogive.nn.prior.network import NARROW, WIDE, Additions, Layers, Network, Outlook
from ogive.nn.steps import between

WEIGHTS = Path(__file__).with_name("weights.safetensors")
_PACE = 6.0  # how much faster than the pretrained layers the new ones learn
_HIDDEN = 32
_FARTHEST_ZERO = 1e3  # in a window's scales; from any farther, float32 would lose the signal
_USUAL_HEIGHT = 10.0  # above zero, in a window's scales
_LOW_SHARE = 0.7  # of the training targets' mean
_LATEST = (1, 4, 16)  # steps, over which past covariates are averaged


class Prior(nn.Module):
    """The pretrained forecaster, with its weights loaded. `plugins/prior.py` shows its use.

    Args:
        spec: the shape of the data, as the plugin gets it.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        if not spec.horizon:
            raise OgiveError("the prior forecasts, so it needs a data.horizon above 0. For labels, use model=dense.")
        layers = Layers()
        layers.load_state_dict(safetensors.torch.load(WEIGHTS.read_bytes()))
        self.spec, self.network, self.columns = spec, Network(spec, layers), _Columns(spec)

    def forward(self, batch: Windows) -> Outlook:
        """Forecast the windows.

        Args:
            batch: the windows.

        Returns:
            An `Outlook`, which has the centre, spread and shape of each step ahead.
        """
        center, scale = batch.center.unsqueeze(1), batch.scale.unsqueeze(1)
        one = 1 / (scale * self.spec.link[1]) if self.spec.outcome == "count" else torch.ones_like(scale)
        zero, learned = (self.spec.zero - center) / scale, self.columns(batch)
        if self.spec.revision == 1:
            outlook = self.network(batch, zero, one, learned)
        else:
            zero = zero.clamp(-_FARTHEST_ZERO, _FARTHEST_ZERO)
            outlook = _within_evidence(self.network(batch, zero, one, _at_any_level(learned, zero)), batch, zero, one)
        return outlook._replace(rate=outlook.rate / one)


def _at_any_level(learned: Additions, zero: Tensor) -> Additions:
    """A factor moves a series by its whole height. So one that lies many scales above zero gets smaller factors."""
    if not learned.effects:
        return learned
    added, log_factor = learned.effects
    return learned._replace(effects=Effects(added, log_factor * _USUAL_HEIGHT / zero.abs().clamp(min=_USUAL_HEIGHT)))


def _within_evidence(outlook: Outlook, batch: Windows, zero: Tensor, one: Tensor) -> Outlook:
    """A rate is raised only as far as the window has events to go by. The prior expects a launch after only zeros."""
    events = (batch.observed * (batch.target - zero > 0.5 * one)).sum(1, keepdim=True)
    return outlook._replace(correction=outlook.correction.minimum((2 + events).log()))


class _Columns(nn.Module):
    """What the data's own columns say, learned from all its series and all their past."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._lookback, self._first, self._horizon = spec.lookback, spec.lookback + spec.gap, spec.horizon
        # Where all series lay well above zero, training cannot tell an effect of one size from a factor. Such an effect
        # shrinks with a series that falls far, or it would be larger than the series itself.
        self._zero, self._low_level = spec.zero, -_LOW_SHARE * spec.zero * (spec.revision > 1 and spec.zero < -1)
        future = spec.future or Spec()
        self.static, self.past, self.future = (Features(kind or Spec(), 4) for kind in (spec.static, spec.past, future))
        self.window = zeroed(nn.Linear(2 + self.static.width + len(_LATEST) * self.past.width, WIDE))
        self.ahead = nn.Parameter(torch.zeros(spec.horizon, NARROW))
        self.steps = zeroed(nn.Linear(self.future.width, NARROW)) if self.future.width else None
        self.effects = self.trust = None
        if self.future.width > future.calendar:
            self.hidden = nn.Sequential(nn.Linear(self.future.width, _HIDDEN), nn.SiLU())
            self.effects = zeroed(nn.Linear(_HIDDEN + self.future.width, 3))
            self.trust = nn.Parameter(torch.zeros(()))

    def forward(self, batch: Windows) -> Additions:
        context = [torch.stack([soft_clip(batch.center), 0.2 * batch.scale.clamp(1e-6, 1e6).log()], 1)]
        context.append(soft_clip(self.static(batch.static)))
        past = soft_clip(self.past(between(batch.past, max(self._lookback - max(_LATEST), 0), self._lookback)))
        context += [past[:, -steps:].mean(1) for steps in _LATEST]
        window, steps = self.window(torch.cat([part for part in context if part.shape[1]], 1)), self.ahead
        if self.steps:
            steps = steps + self.steps(
                soft_clip(self.future(between(batch.future, self._first, self._first + self._horizon)))
            )
        if self.effects is None or self.trust is None:
            return Additions(None, batch.scale.new_ones(()), window, steps)
        future = soft_clip(self.future(batch.future), 8.0)
        # An effect may be of one size for the whole table, or follow each window's scale, or be a factor.
        fixed, scaled, log_factor = (
            _PACE * self.effects(torch.cat([self.hidden(_PACE / 3 * future), future], -1))
        ).unbind(-1)
        if self._low_level:
            fixed = fixed * ((batch.center - self._zero) / self._low_level).clamp(0, 1).unsqueeze(1)
        effects = Effects(fixed / batch.scale.clamp(min=0.2).unsqueeze(1) + 0.3 * scaled, soft_clip(0.2 * log_factor))
        return Additions(effects, 2 * (-5 * _PACE * self.trust).sigmoid(), window, steps)


def is_pretrained(network: nn.Module) -> bool:
    """Whether the network is built around the prior."""
    return any(isinstance(layer, Prior) for layer in network.modules())
