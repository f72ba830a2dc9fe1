"""Loads the config of a run: composed afresh, started from a saved model (`init`), or taken up again (`resume`)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ogive.config import Config, flat, own_module
from ogive.config import overrides as grammar
from ogive.config.composing import GROUPS, Composer
from ogive.core import OgiveError
from ogive.ensemble import inherited_keys
from ogive.model import Fitted, store
from ogive.system import places

# The beginnings of the keys that a resumed run may change, since its result does not depend on them.
_FREE_ON_RESUME = (
    "resume",
    "guard",
    "logger.",
    "callbacks.",
    "metrics.",
    "data.path",
    "data.test_path",
    "data.labels",
    "data.events",
    "data.device_memory_mb",
)


def load_config(overrides: Sequence[str], composer: Composer | None = None) -> Config:
    """Return the config that `overrides` ask for."""
    if folder := grammar.value_of(overrides, "resume"):
        return _resumed_config(places.named(folder), overrides)
    composer = composer or Composer()
    return composer.compose(with_init(overrides, composer))


def with_init(overrides: Sequence[str], composer: Composer) -> list[str]:
    """If `init` names a saved model, put its plugin, head and columns before the overrides, as their defaults."""
    folder = grammar.value_of(overrides, "init")
    if folder is None or composer.name != "train":
        return list(overrides)
    targets = store.load(places.named(folder))
    saved = targets.first
    if len(targets) > 1:
        raise OgiveError(f"init is for one target at a time. Name that target's own run, such as {folder}/targets/1.")

    given = {parts.key: parts.value for parts in map(grammar.split, overrides)}
    inherited = {"model": saved.blueprint.plugin, "head": saved.blueprint.head}
    for group, name in inherited.items():
        if given.get(group, name) != name:
            raise OgiveError(f'init={folder} has the {group} "{name}", not "{given[group]}". Leave out {group}=.')
    inherited |= {key: _as_typed(key, value) for key, value in _keys_of(saved).items()}
    return [*(f"{key}={value}" for key, value in inherited.items() if key not in given), *overrides]


def _keys_of(saved: Fitted) -> Config:
    """Return the dotted config keys that build a saved model's network and read its columns."""
    blueprint = saved.blueprint
    sections = {
        "model": blueprint.arguments | {"members": blueprint.members},
        "head": blueprint.head_arguments,
        "data": saved.data_keys,
    }
    keys = {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
    return keys | inherited_keys(saved.ensemble.components)


def _as_typed(key: str, value: Any) -> str:
    """Write a value as a user would type it. Column names are not in Hydra's grammar, which `for_hydra` adds."""
    if not key.startswith("data.") or not isinstance(value, str | list):
        return grammar.literal(value)
    if isinstance(value, str):
        return f'"{value}"'
    quoted_as_in_csv = ['"' + str(item).replace('"', '""') + '"' for item in value]
    return f"[{','.join(quoted_as_in_csv)}]"


def _resumed_config(folder: Path, overrides: Sequence[str]) -> Config:
    """Return the folder's own config. The original command may be repeated beside `resume`, but not changed."""
    if not (folder / "config.yaml").is_file():
        raise OgiveError(f"there is no run to resume in {folder}: it has no config.yaml.")
    composer = Composer(str(folder), "config")
    given = [grammar.split(override) for override in overrides]
    saved = composer.compose([])
    config = composer.compose(_overrides_for_saved_config(given, saved))
    for override in given:
        if override.key == "trainer":  # a run may carry on on another device
            config["trainer"]["accelerator"] = override.value
        elif _changes_the_run(override, config, saved, folder):
            further = "a higher trainer.max_epochs" if own_module.has_plain(saved) else "init="
            raise OgiveError(
                f"resume carries a run on as it was planned, so {override.key} cannot change. "
                f"Use {grammar.resume_key(folder)} alone, or {further} to train a finished model further."
            )
    return config | {"out": str(folder), "resume": str(folder)}


def _overrides_for_saved_config(given: list[grammar.OverrideParts], saved: Config) -> list[str]:
    """Adapt overrides to a config that has no groups left, and may have had these very overrides applied."""
    settings, removals = [], []
    for prefix, key, value in given:
        if prefix == "~":
            if any(name.startswith(key) for name in flat(saved)):
                removals.append(f"~{key}")
        elif key not in GROUPS:
            settings.append(f"++{key}={value}" if prefix else f"{key}={value}")
    return [*settings, *removals]


def _changes_the_run(override: grammar.OverrideParts, config: Config, saved: Config, folder: Path) -> bool:
    key = override.key
    is_plain = own_module.has_plain(saved)
    if is_plain and key in own_module.LIMITS:
        return False
    if key in ("model", "head", "optim", "strategy") or (is_plain and key == "data"):
        return saved.get(key, {}).get("name") != override.value
    if key in ("out", "init"):
        before = folder if key == "out" else saved["init"]
        return places.named(config[key] or before).resolve() != places.named(before).resolve()
    return not key.startswith(_FREE_ON_RESUME) and flat(config).get(key) != flat(saved).get(key)
