"""Puts the prior beside a model's trained members, fine-tuned on the same folds."""

import math

import torch

from ogive.data import Prepared, Sampler
from ogive.model import Fitted
from ogive.system import console
from ogive.training import Recipe, Settings, fit

_MOST_FOLDS = 4
_RATE = 7e-4


def add_prior(
    model: Fitted, data: Prepared, sampler: Sampler, settings: Settings, steps: int, start: Fitted | None
) -> None:
    """One copy for each fold. All start alike and stay close, so their mean is one network (Wortsman and others 2022).

    `sampler` is the members', and `steps` how many they took.
    """
    forecaster, spec = model.forecaster, data.codec.spec
    own = data.sampler(min(math.ceil(sampler.members / forecaster.networks[0].variants), _MOST_FOLDS))
    mean, *copies = model.blueprint.priors(1 + own.members).build(spec, settings.seed)
    first = (start and start.forecaster.prior) or mean
    for copy in copies:
        copy.load_state_dict(first.state_dict())
    with console.talkative(False):
        training = fit(copies, data.source, own, _quiet(settings, min(steps, _steps(spec.examples))))

    states = [copy.state_dict() for copy in copies]
    mean.load_state_dict({name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]})
    for copy, weights in zip(copies, training.before_refit or [], strict=False):
        copy.load_state_dict(weights)
    forecaster.prior = mean.eval().to(forecaster.levels.device)
    forecaster.fold_priors = [
        next((copy for copy, index in zip(copies, own.held_out, strict=True) if index.equal(theirs)), mean).to(
            mean.device
        )
        for theirs in sampler.held_out
    ]


def _steps(examples: int) -> int:
    return min(round(3 * examples**0.5), 400)


def _quiet(settings: Settings, steps: int) -> Settings:
    """On one device, with none of the user's callbacks, loggers or optimiser, which are meant for their network."""
    trainer = {key: value for key, value in settings.trainer.items() if key in ("accelerator", "max_time")}
    if isinstance(devices := settings.trainer.get("devices"), list):
        trainer["devices"] = devices[:1]
    recipe = Recipe(lr=_RATE, weight_decay=0.0, betas=(0.9, 0.99), steps=steps)
    engine = "plain" if settings.engine == "plain" else "auto"
    return Settings(
        recipe=recipe,
        limit_train_batches=max(steps // 8, 1),
        seed=settings.seed,
        engine=engine,
        guard="off",
        device_bytes=settings.device_bytes,
        trainer=trainer,
    )
