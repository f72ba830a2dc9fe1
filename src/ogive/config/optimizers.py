"""The `optim` section, with any optimiser or scheduler that it names by `_target_`."""

import functools
from typing import Any

import hydra.utils
import torch

from ogive.config import Config
from ogive.core import OgiveError, first_line
from ogive.core.arguments import checked, parameters
from ogive.training import Recipe

OFFERED = ("lr", "weight_decay", "betas", "eps", "momentum")  # to an optimiser that `_target_` names
_BUILT = ("build", "scheduler", "interval")


def recipe_of(section: Config) -> Recipe:
    section = {key: value for key, value in section.items() if value is not None or key not in OFFERED[2:]}
    target, scheduler = section.pop("_target_", None), section.pop("scheduler", None)
    further = {key: section.pop(key) for key in list(section) if target and key not in parameters(Recipe, _BUILT)}
    recipe, built = checked(Recipe, section, "optim.", _BUILT), dict[str, Any]()
    trial = torch.optim.SGD([torch.zeros(2, 2, requires_grad=True)], lr=0.1)
    if target:
        offered = {key: recipe[key] for key in OFFERED if key in recipe}
        built["build"], trial = _tried("optim", target, offered, further, trial.param_groups[0]["params"])
    if scheduler:
        if not isinstance(scheduler, dict) or "_target_" not in scheduler:
            raise OgiveError("optim.scheduler needs a _target_, such as torch.optim.lr_scheduler.StepLR.")
        own = {key: value for key, value in scheduler.items() if key not in ("_target_", "interval")}
        built["scheduler"], _ = _tried("optim.scheduler", scheduler["_target_"], {}, own, trial)
        built |= checked(Recipe, {"interval": scheduler.get("interval", "step")}, "optim.scheduler.")
    return Recipe(**recipe, **built)


def _tried(key: str, target: str, offered: Config, own: Config, first: Any) -> tuple[Any, Any]:
    """The class with its `own` arguments and those `offered` that it takes, and one made of it to find faults now."""
    try:
        cls = hydra.utils.get_object(target)
        takes = parameters(cls)
        build = functools.partial(cls, **{name: value for name, value in offered.items() if name in takes} | own)
        return build, build(first)
    except Exception as error:
        raise OgiveError(f"cannot build {key}._target_={target}: {first_line(error)}.") from error
