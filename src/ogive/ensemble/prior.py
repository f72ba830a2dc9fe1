"""The pretrained forecaster as a component, fine-tuned on the same folds as the members. See docs/prior.md."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from ogive.core import Spec
from ogive.data import Source
from ogive.ensemble.component import Component, Fold, TrainedRun, out_of_fold
from ogive.ensemble.networks import NetworkAverage
from ogive.outcomes import Outcome
from ogive.plugin import Blueprint, Module, registry
from ogive.predict import HeldOut, stacking
from ogive.system import console
from ogive.training import Recipe, Settings, fit

_Weights = dict[str, Tensor]
_TUNED_SHARES = (0.75, 0.5)  # of the change that tuning made, which are tried in turn
_FEWEST_EXAMPLES = 500  # with fewer, tuning gains nothing
_MOST_COPIES = 4  # a series holds out no more stretches than this
_MOST_STEPS = 400
_RATE = 7e-4  # with ample examples
_HALF_RATE_AT = 1500  # examples
_MOST_BATCHES = 2.5  # in a step of all the copies together: their mean evens out the noise of smaller batches

# A few held-out stretches of time can mislead, so only a clear gain moves the share far from what usually does best.
_USUAL_SHARE = 0.7
_PULL = 0.15  # towards it, on the logarithm of the loss
_THIN_PULL = 100  # over the number of examples, is added to that
_SHARES = torch.linspace(0.02, 0.98, 25)


class TunedPrior(NetworkAverage):
    """One network: the mean of copies that were each tuned without one fold (Wortsman and others 2022).

    The copies start alike and stay close, which is why their weights can be averaged.
    """

    kind = key = "prior"
    is_pretrained = True

    def __init__(
        self, network: Module, copies: Sequence[tuple[Module, Tensor]] = (), untuned: _Weights | None = None
    ) -> None:
        """Each of the `copies` comes with the examples that it held out. They all started from `untuned`."""
        super().__init__([network.eval()], [1.0], (0, 0))
        self.module, self._copies, self._untuned = network, copies, untuned or {}

    @classmethod
    def fit(cls, run: TrainedRun) -> Self | None:
        spec = run.data.codec.spec
        if cls.key not in run.asked_for or not run.data.task.forecasts or run.settings is None:
            return None
        network = _pretrained(run.blueprint, spec, run.settings.seed)
        for component in run.start:
            if isinstance(component, cls):
                network.load_state_dict(component.module.state_dict())
        untuned = deepcopy(network.state_dict())
        copies = _tune(network, run, run.settings) if spec.examples >= _FEWEST_EXAMPLES else []
        device = run.networks[0].device
        return cls(network.to(device), [(copy.to(device), held_out) for copy, held_out in copies], untuned)

    @classmethod
    def untrained(cls, blueprint: Blueprint, spec: Spec, settings: dict[str, Any]) -> Self:
        return cls(_pretrained(blueprint, spec))

    def without(self, fold: Fold) -> "TunedPrior":
        return next((TunedPrior(copy) for copy, held_out in self._copies if held_out.equal(fold.held_out)), self)

    def weighted(self, outcome: Outcome, folds: Sequence[Fold], source: Source) -> tuple[Component, HeldOut]:
        """Go back towards the untuned weights for as long as that improves the held-out forecasts.

        Tuning also learns the accidents of its data, and on some panels it ends behind where it began.
        """
        best, best_held_out = self, out_of_fold(self, outcome, folds, source)
        for share in _TUNED_SHARES if self._copies else ():
            rival = self._partly_tuned(share)
            held_out = out_of_fold(rival, outcome, folds, source)
            contest = outcome.contest(held_out, [best_held_out.predicted, held_out.predicted])
            best_loss, rival_loss = map(contest.loss, contest.predictions)
            if not rival_loss < best_loss:
                break
            best, best_held_out = rival, held_out
        return best, best_held_out

    def _partly_tuned(self, share: float) -> Self:
        """Give the network and its copies with only that share of the change that tuning made."""

        def pulled_back(network: Module) -> Module:
            copy = deepcopy(network)
            for name, weight in copy.named_parameters():
                weight.detach().lerp_(self._untuned[name].to(weight.device), 1 - share)
            return copy

        return type(self)(
            pulled_back(self.networks[0]), [(pulled_back(copy), held_out) for copy, held_out in self._copies]
        )

    def mixed_in(self, others: Tensor, predicted: Tensor, share: float) -> Tensor:
        return stacking.blended(others, predicted, share)

    def share(self, contest: stacking.Contest | None, examples: int) -> float:
        if contest is None:
            return super().share(contest, examples)
        pull = _PULL + _THIN_PULL / examples
        return stacking.best_share(contest, _SHARES, pull * (_SHARES - _USUAL_SHARE) ** 2)

    def summary(self, weight: float) -> dict[str, str]:
        return {"Prior": f"{weight:.0%} of the forecast"}


def _pretrained(blueprint: Blueprint, spec: Spec, seed: int = 0) -> Module:
    """The pretrained network, with the same head as the members."""
    plugin = registry.discover().built_in_name("model", "prior")
    (network,) = replace(blueprint, plugin=plugin, arguments={}, members=1).build(spec, seed)
    return network


def _tune(network: Module, run: TrainedRun, settings: Settings) -> list[tuple[Module, Tensor]]:
    """Gives `network` the mean of the tuned copies. Returns those, as they were before they saw their own fold."""
    data = run.data
    count = min(math.ceil(len(run.networks) / run.variants), _MOST_COPIES)
    batch_size = math.ceil(data.sampler(1).batch_size * min(_MOST_BATCHES / count, 1))
    sampler = data.sampler(count, batch_size=batch_size)
    copies = [deepcopy(network) for _ in range(sampler.members)]
    with console.talkative(False):
        training = fit(copies, data.source, sampler, _tuning_settings(settings, run.steps, data.codec.spec.examples))

    states = [copy.state_dict() for copy in copies]
    network.load_state_dict({name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]})
    for copy, weights in zip(copies, training.before_refit or [], strict=False):
        copy.load_state_dict(weights)
    return list(zip(copies, sampler.held_out.cpu(), strict=True))


def _tuning_settings(settings: Settings, members_steps: int, examples: int) -> Settings:
    """On one device, with none of the user's callbacks, loggers or optimiser, which are meant for their network."""
    trainer = {key: value for key, value in settings.trainer.items() if key in ("accelerator", "max_time")}
    if isinstance(devices := settings.trainer.get("devices"), list):
        trainer["devices"] = devices[:1]
    steps = max(min(members_steps // 4, round(3 * examples**0.5), _MOST_STEPS), 1)
    rate = _RATE * examples / (examples + _HALF_RATE_AT)
    return Settings(
        recipe=Recipe(lr=rate, weight_decay=0.0, betas=(0.9, 0.99), steps=steps),
        limit_train_batches=max(steps // 8, 10),
        seed=settings.seed,
        engine="plain" if settings.engine == "plain" else "auto",
        guard="off",
        device_bytes=settings.device_bytes,
        trainer=trainer,
    )
