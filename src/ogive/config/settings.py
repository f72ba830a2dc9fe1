"""Turns the `trainer` and `optim` sections, and the top-level keys about training, into `Settings`."""

import functools
from typing import Any

import hydra.utils
import lightning
import torch

from ogive.config import Config, without_keys
from ogive.core import OgiveError, Spec, first_line, suggestion
from ogive.core.arguments import checked, parameters
from ogive.training import Recipe, Settings

# The `trainer.` keys that Ogive acts on itself. The others go to `lightning.Trainer` as they are.
_KEYS_OF_SETTINGS = (
    "max_epochs",
    "max_steps",
    "limit_train_batches",
    "check_val_every_n_epoch",
    "fallback",
    "accumulate_grad_batches",
)
_NO_LIMIT = -1  # as Lightning writes it
# The arguments of `lightning.Trainer` that Ogive has its own way of doing, and what to use in their place.
_REPLACEMENTS = {
    "gradient_clip_val": "optim.clip",
    "gradient_clip_algorithm": "optim.clip",
    "val_check_interval": "trainer.check_val_every_n_epoch",
    "limit_val_batches": "data.val",
    "overfit_batches": "trainer.limit_train_batches",
    "fast_dev_run": "trainer.max_steps=1",
    "min_epochs": "optim.patience=0",
    "min_steps": "optim.patience=0",
    "strategy": "the strategy group",
    "logger": "the logger group",
    "callbacks": "the callbacks group",
}
# A plugin with no `optim.steps` of its own trains longer on more data, though far less than in proportion.
_STEPS_PER_ROOT_OF_EXAMPLES = 30  # 3,000 steps for 10,000 rows, and 30,000 for a million
_FEWEST_STEPS = 1500  # a small table has few batches, but the weights still need steps to move
_MOST_STEPS = 50_000  # bounds the time of a default run
_USUAL_IF_NULL = ("betas", "eps", "momentum")  # null leaves these to the optimiser
_OFFERED_TO_TARGET = ("lr", "weight_decay", *_USUAL_IF_NULL)  # an optimiser named by `_target_` gets those it takes
_NOT_KEYS = ("build", "scheduler", "interval", "is_the_plugins")  # the fields of `Recipe` that no key sets as it is


def settings_of(config: Config, optim: Config, spec: Spec | None) -> Settings:
    """Check how a run is to train. `optim` is that section with the model's defaults. Nothing is built yet."""
    trainer = {key: value for key, value in config["trainer"].items() if value is not None}
    for key in trainer:
        if key in _REPLACEMENTS:
            raise OgiveError(f"trainer.{key} is not used by Ogive. Use {_REPLACEMENTS[key]}.")
    valid_keys = [f"trainer.{key}" for key in (*parameters(lightning.Trainer), "fallback")]
    for key in (f"trainer.{name}" for name in trainer):
        if key not in valid_keys:
            raise OgiveError(f"unknown key {key}. {suggestion(key, valid_keys)}")
    if isinstance(trainer.get("max_time"), int | float):
        trainer["max_time"] = {"seconds": trainer["max_time"]}
    taken_over = {key: trainer.pop(key) for key in _KEYS_OF_SETTINGS if key in trainer}
    taken_over = {key: value for key, value in taken_over.items() if value != _NO_LIMIT}

    top_level: Config = {key: config[key] for key in ("seed", "engine", "guard") if key in config}
    if top_level.get("guard") is False:  # how YAML reads `off`
        top_level["guard"] = "off"
    if optim.get("steps") is None:
        optim = optim | {"steps": _default_steps(spec)}
    megabytes = config["data"].get("device_memory_mb")
    return Settings(
        recipe=_recipe_of(optim),
        device_bytes=megabytes * 2**20 if isinstance(megabytes, int | float) else None,
        trainer=trainer,
        **checked(Settings, top_level),
        **checked(Settings, taken_over, "trainer."),
    )


def _default_steps(spec: Spec | None) -> int:
    if spec is None:  # the data has not been read, so any valid number serves
        return Recipe.steps
    steps = _STEPS_PER_ROOT_OF_EXAMPLES * spec.examples**0.5
    return int(min(max(steps, _FEWEST_STEPS), _MOST_STEPS))


def _recipe_of(section: Config) -> Recipe:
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
        if not isinstance(scheduler, dict) or "_target_" not in scheduler:
            raise OgiveError("optim.scheduler needs a _target_, such as torch.optim.lr_scheduler.StepLR.")
        target, arguments = scheduler["_target_"], without_keys(scheduler, "_target_", "interval")
        fields["scheduler"], _ = _factory_and_trial("optim.scheduler", target, arguments, {}, trial_optimizer)
        fields |= checked(Recipe, {"interval": scheduler.get("interval", "step")}, "optim.scheduler.")
    return Recipe(**fields)


def _factory_and_trial(key: str, target: str, arguments: Config, offered: Config, trial_input: Any) -> tuple[Any, Any]:
    """Bind the class `target` to its `arguments` and to those `offered` that it takes, and build one instance."""
    try:
        cls = hydra.utils.get_object(target)
        accepted = {name: value for name, value in offered.items() if name in parameters(cls)}
        factory = functools.partial(cls, **accepted | arguments)
        return factory, factory(trial_input)
    except Exception as error:
        raise OgiveError(f"cannot build {key}._target_={target}: {first_line(error)}.") from error
