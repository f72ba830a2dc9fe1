"""Turns the `optim` section into a `Recipe`, with any optimiser or scheduler that it names by `_target_`."""

import functools
from typing import Any

import hydra.utils
import torch

from ogive.config import Config, without_keys
from ogive.core import OgiveError, first_line
from ogive.core.arguments import checked, parameters
from ogive.training import Recipe

_USUAL_IF_NULL = ("betas", "eps", "momentum")  # null leaves these to the optimiser
_OFFERED_TO_TARGET = ("lr", "weight_decay", *_USUAL_IF_NULL)  # an optimiser named by `_target_` gets those it takes
_NOT_KEYS = ("build", "scheduler", "interval")  # the fields of `Recipe` that are made here


def recipe_of(section: Config) -> Recipe:
    """Check the section. An optimiser or scheduler that it names is built once on trial, to find faults now."""
    keys = {key: value for key, value in section.items() if value is not None or key not in _USUAL_IF_NULL}
    target, scheduler = keys.pop("_target_", None), keys.pop("scheduler", None)
    recipe_keys = parameters(Recipe, _NOT_KEYS)
    target_arguments = {key: value for key, value in keys.items() if target and key not in recipe_keys}
    fields = checked(Recipe, without_keys(keys, *target_arguments), "optim.", _NOT_KEYS)

    trial_weights = [torch.zeros(2, 2, requires_grad=True)]
    if target:
        offered = {key: fields[key] for key in _OFFERED_TO_TARGET if key in fields}
        fields["build"], trial_optimizer = _factory_and_trial("optim", target, target_arguments, offered, trial_weights)
    else:
        trial_optimizer = torch.optim.SGD(trial_weights, lr=0.1)
    if scheduler:
        fields |= _scheduler_fields(scheduler, trial_optimizer)
    return Recipe(**fields)


def _scheduler_fields(section: Any, trial_optimizer: torch.optim.Optimizer) -> Config:
    if not isinstance(section, dict) or "_target_" not in section:
        raise OgiveError("optim.scheduler needs a _target_, such as torch.optim.lr_scheduler.StepLR.")
    arguments = without_keys(section, "_target_", "interval")
    factory, _ = _factory_and_trial("optim.scheduler", section["_target_"], arguments, {}, trial_optimizer)
    return {"scheduler": factory} | checked(Recipe, {"interval": section.get("interval", "step")}, "optim.scheduler.")


def _factory_and_trial(key: str, target: str, arguments: Config, offered: Config, trial_input: Any) -> tuple[Any, Any]:
    """Bind the class `target` to its `arguments` and to those `offered` that it takes, and build one instance."""
    try:
        cls = hydra.utils.get_object(target)
        accepted = {name: value for name, value in offered.items() if name in parameters(cls)}
        factory = functools.partial(cls, **accepted | arguments)
        return factory, factory(trial_input)
    except Exception as error:
        raise OgiveError(f"cannot build {key}._target_={target}: {first_line(error)}.") from error
