"""Warns of a key that the user has set, and that the rest of the config would leave without effect."""

from collections.abc import Iterable
from contextlib import suppress

import hydra.utils
import yaml

from ogive.config import Config, flat
from ogive.core.arguments import parameters
from ogive.plugin import own_hooks, registry
from ogive.system import console, places

_FOR_ANY_OPTIMIZER = ("optim.steps", "optim.patience", "optim.race")
_FOR_OTHER_LOOPS = (
    "limit_test_batches",
    "limit_predict_batches",
    "inference_mode",
    "reload_dataloaders_every_n_epochs",
    "use_distributed_sampler",
)
_DETAILS = ("betas", "eps", "momentum")
_DETAILS_BY_NAME = {"adamw": ("betas", "eps"), "adam": ("betas", "eps"), "sgd": ("momentum",)}


def usual_values() -> Config:
    """Return the dotted keys and values of the root config."""
    return flat(yaml.safe_load((places.shipped("conf") / "train.yaml").read_bytes())) | {"optim.name": "adamw"}


def warn_of_unused(config: Config, given_keys: Iterable[str], is_saved: bool) -> None:
    """Check the `optim.` and `trainer.` keys that were typed.

    If the plugin has its own optimiser, check a preset's keys too. A config that `is_saved` by a run is let through.
    """
    values = flat(config)
    if "model.name" not in values or not config.get("optim"):
        return  # making a job reports that
    plugin = registry.discover().find("model", values["model.name"])
    hooks, keys = own_hooks(plugin.cls), list(given_keys)
    if "configure_optimizers" in hooks and not is_saved:
        usual = usual_values() | dict(plugin.defaults)
        keys += [key for key, value in values.items() if value != usual.get(key)]
    for key in dict.fromkeys(keys):
        if key.removeprefix("trainer.") in _FOR_OTHER_LOOPS:
            console.warn(f"{key} has no effect: a run has no DataLoader, and never calls Trainer.test or predict.")
        is_on = key.startswith("optim.") and values.get(key)  # 0 and null ask for nothing
        if is_on and (reason := _why_unused(key, config["optim"], hooks)):
            console.warn(f"{key} has no effect: {reason}.")


def _why_unused(key: str, optim: Config, hooks: list[str]) -> str | None:
    name = key.removeprefix("optim.")
    if "configure_optimizers" in hooks and key not in _FOR_ANY_OPTIMIZER:
        return "the plugin has its own configure_optimizers. Give the plugin an argument instead, such as model.lr"
    if hooks and name == "average":
        return f"the plugin overrides {hooks[0]}, and Lightning's own loop keeps no average. Leave it out"
    if optim.get("scheduler") and name in ("schedule", "warmup"):
        return "optim.scheduler sets the rates. Leave it out"
    if optim.get("schedule") == "constant" and name == "warmup":
        return "optim.schedule=constant has no warm-up. Leave it out"
    if target := optim.get("_target_"):
        if name == "name":
            return "optim._target_ names the optimiser. Leave it out"
        with suppress(ImportError, ValueError):  # building it reports that
            if name in (*_DETAILS, "weight_decay") and name not in parameters(hydra.utils.get_object(target)):
                return f"{target} has no such argument. Leave it out"
    elif name in _DETAILS and name not in _DETAILS_BY_NAME.get(str(optim.get("name")), ()):
        return f"optim.name={optim.get('name')} does not take it. Leave it out, or name a class with optim._target_"
    return None
