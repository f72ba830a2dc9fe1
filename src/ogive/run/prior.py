"""Puts the prior beside a model's trained members, fine-tuned on the same folds."""

import math
from copy import deepcopy

import torch

from ogive.data import Prepared, Sampler
from ogive.model import Fitted
from ogive.system import console
from ogive.training import Recipe, Settings, fit

_MOST_FOLDS, _MOST_STEPS, _RATE = 4, 400, 7e-4
_MOST_BATCHES = 2.5  # in a step of all the copies together: their mean evens out the noise of smaller batches
_FEWEST, _AMPLE = 500, 1500  # examples: with fewer than the first, tuning gains nothing; the second halves its rate


def add_prior(
    model: Fitted, data: Prepared, sampler: Sampler, settings: Settings, steps: int, start: Fitted | None
) -> None:
    """One copy for each fold. All start alike and stay close, so their mean is one network (Wortsman and others 2022).

    `sampler` is the members', and `steps` how many they took.
    """
    forecaster, spec = model.forecaster, data.codec.spec
    (prior,) = model.blueprint.priors().build(spec, settings.seed)
    if start and start.forecaster.prior:
        prior.load_state_dict(start.forecaster.prior.state_dict())
    if spec.examples >= _FEWEST:
        count = min(math.ceil(len(forecaster.networks) / forecaster.variants), _MOST_FOLDS)
        own = data.sampler(count, batch_size=math.ceil(data.sampler(1).batch_size * min(_MOST_BATCHES / count, 1)))
        copies = [deepcopy(prior) for _ in range(own.members)]
        with console.talkative(False):
            training = fit(copies, data.source, own, _quiet(settings, steps, spec.examples))
        states = [copy.state_dict() for copy in copies]
        prior.load_state_dict({name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]})
        for copy, weights in zip(copies, training.before_refit or [], strict=False):
            copy.load_state_dict(weights)
        folds = list(zip(copies, own.held_out, strict=True))
        forecaster.fold_priors = [
            next((copy for copy, index in folds if index.equal(theirs)), prior).to(forecaster.levels.device)
            for theirs in sampler.held_out[forecaster.places]
        ]
    forecaster.prior = prior.eval().to(forecaster.levels.device)


def _quiet(settings: Settings, steps: int, examples: int) -> Settings:
    """On one device, with none of the user's callbacks, loggers or optimiser, which are meant for their network."""
    trainer = {key: value for key, value in settings.trainer.items() if key in ("accelerator", "max_time")}
    if isinstance(devices := settings.trainer.get("devices"), list):
        trainer["devices"] = devices[:1]
    steps = max(min(steps // 4, round(3 * examples**0.5), _MOST_STEPS), 1)
    return Settings(
        recipe=Recipe(lr=_RATE * examples / (examples + _AMPLE), weight_decay=0.0, betas=(0.9, 0.99), steps=steps),
        limit_train_batches=max(steps // 8, 10),
        seed=settings.seed,
        engine="plain" if settings.engine == "plain" else "auto",
        guard="off",
        device_bytes=settings.device_bytes,
        trainer=trainer,
    )
