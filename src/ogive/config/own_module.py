"""Tells the config of a plain LightningModule from that of an Ogive model, and refuses what mixes the two."""

from collections.abc import Sequence

from ogive.config import Config, flat, without_keys
from ogive.config.unused import usual_values
from ogive.core import OgiveError
from ogive.ensemble import COMPONENT_KEYS
from ogive.plugin import registry

LIMITS = ("trainer.max_epochs", "trainer.max_steps", "trainer.max_time")  # a resumed run may change these
# The sections and keys that a plain LightningModule has no use for, and what takes their place.
_INSTEAD = {
    "optim": "Its configure_optimizers makes the optimiser, so give it an argument such as model.lr.",
    "head": "Its training_step has the loss, so leave the head out.",
    "metrics": "Log the metric with self.log.",
    "init": "To train a run further, use resume=DIR with a higher trainer.max_epochs.",
    "model.members": "To train several, use -m seed=0,1,2.",
    **dict.fromkeys(("calibrate", "adapt_head", "guard", *COMPONENT_KEYS), "Leave it out."),
}
_DATA_ADVICE = "Name a registered LightningDataModule with data=NAME, or give the module a train_dataloader."


def is_plain(group: str, name: str | None) -> bool:
    """Tell whether the model or data of that name is a plugin that extends none of Ogive's classes."""
    plugins = registry.discover().plugins
    return any((plugin.group, plugin.name) == (group, name) and plugin.kind == "lightning" for plugin in plugins)


def has_plain(config: Config, group: str = "model") -> bool:
    """Tell whether the config's model, or its data, is such a plugin."""
    return is_plain(group, flat(config).get(f"{group}.name"))


def refuse(model: str | None) -> None:
    """Refuse a plain LightningModule where an Ogive model is needed."""
    if is_plain("model", model):
        raise OgiveError(
            f"model={model} is a plain LightningModule, and this needs an ogive.TableModule or ogive.SeriesModule. "
            f"Train it with `ogive train model={model}`, or in Python with ogive.Trainer."
        )


def why_unused(key: str, model: str) -> str | None:
    """Explain why a plain LightningModule has no such key, if it is one that Ogive's models have."""
    section = key.partition(".")[0]
    advice = _DATA_ADVICE if section == "data" else _INSTEAD.get(key, _INSTEAD.get(section))
    return advice and f"{key} does not apply to model={model}, which is a plain LightningModule. {advice}"


def trimmed(config: Config, given_keys: Sequence[str]) -> Config:
    """Return a plain module's config without the keys of Ogive's models, none of which the user may have set."""
    model, data = config["model"]["name"], config.get("data") or {}
    if not has_plain(config):
        raise OgiveError(
            f"data={data['name']} is a plain LightningDataModule, whose batches model={model} cannot read. Choose a "
            "plain LightningModule with model=, or extend ogive.TableDataModule or ogive.SeriesDataModule."
        )
    if data and not has_plain(config, "data"):
        if "name" in data:
            registry.discover().find("data", data["name"])  # raises an error if the plugin is just missing
        raise OgiveError(f"model={model} is a plain LightningModule, which cannot read Ogive's data. {_DATA_ADVICE}")

    defaults = usual_values()
    changed_keys = [key for key, value in flat(config).items() if value != defaults.get(key)]
    for key in (*given_keys, *changed_keys):
        if key.partition(".")[0] in _INSTEAD:
            raise OgiveError(why_unused(key, model))
    return without_keys(config, *_INSTEAD) | {"data": data}
