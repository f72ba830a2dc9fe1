"""The `optim` section, with any optimiser or scheduler that it names by `_target_`."""

import functools
from collections.abc import Mapping
from typing import Any

import hydra.utils
import torch

from ogive.config import Config
from ogive.core import OgiveError, first_line
from ogive.core.arguments import checked, parameters, plain
from ogive.training import Recipe

_BUILT = ("build", "scheduler", "interval")


def recipe_of(section: Config, defaults: Mapping[str, Any]) -> Recipe:
    """`defaults` are the plugin's. Those that suit Adam are not forced on another optimiser."""
    section = dict(section)
    target, scheduler, built = section.pop("_target_", None), section.pop("scheduler", None), dict[str, Any]()
    further = {key: section.pop(key) for key in list(section) if target and key not in parameters(Recipe, _BUILT)}
    recipe = checked(Recipe, section, "optim.", _BUILT)
    trial = torch.optim.SGD([torch.zeros(2, 2, requires_grad=True)], lr=0.1)
    if target:
        usual = {key: plain(defaults.get(f"optim.{key}", getattr(Recipe, key))) for key in ("betas", "eps", "momentum")}
        offered = {
            key: recipe[key]
            for key in ("lr", "weight_decay", *usual)
            if key in recipe and plain(recipe[key]) != usual.get(key)
        }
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
