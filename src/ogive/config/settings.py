"""Turns the `trainer` and `optim` sections, and the top-level keys about training, into `Settings`."""

import lightning

from ogive.config import Config
from ogive.config.optimizers import recipe_of
from ogive.core import OgiveError, Spec, suggestion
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


def settings_of(config: Config, optim: Config, spec: Spec | None) -> Settings:
    """Check how a run is to train. `optim` is that section with the model's defaults. Nothing is built yet."""
    trainer = {key: value for key, value in config["trainer"].items() if value is not None}
    _check_trainer_keys(trainer)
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
        recipe=recipe_of(optim),
        device_bytes=megabytes * 2**20 if isinstance(megabytes, int | float) else None,
        trainer=trainer,
        **checked(Settings, top_level),
        **checked(Settings, taken_over, "trainer."),
    )


def _check_trainer_keys(trainer: Config) -> None:
    for key in trainer:
        if key in _REPLACEMENTS:
            raise OgiveError(f"trainer.{key} is not used by Ogive. Use {_REPLACEMENTS[key]}.")
    valid_keys = [*parameters(lightning.Trainer), "fallback"]
    for key in trainer:
        if key not in valid_keys:
            advice = suggestion(f"trainer.{key}", [f"trainer.{valid}" for valid in valid_keys])
            raise OgiveError(f"unknown key trainer.{key}. {advice}")


def _default_steps(spec: Spec | None) -> int:
    if spec is None:  # the data has not been read, so any valid number serves
        return Recipe.steps
    steps = _STEPS_PER_ROOT_OF_EXAMPLES * spec.examples**0.5
    return int(min(max(steps, _FEWEST_STEPS), _MOST_STEPS))
