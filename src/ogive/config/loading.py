"""The config of a run: composed afresh, started from a saved model (`init`), or taken up again (`resume`)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ogive.config import Config, flat
from ogive.config import overrides as grammar
from ogive.config.composing import GROUPS, Composer
from ogive.core import OgiveError
from ogive.model import store
from ogive.system import places

# What a resumed run may change without changing its result.
_FREE_ON_RESUME = (
    "resume",
    "guard",
    "logger.",
    "callbacks.",
    "metrics.",
    "data.path",
    "data.test_path",
    "data.labels",
    "data.device_memory_mb",
)


def load_config(overrides: Sequence[str], composer: Composer | None = None) -> Config:
    if folder := grammar.value_of(list(overrides), "resume"):
        return _resumed(places.named(folder), overrides)
    composer = composer or Composer()
    return composer.compose(with_init(overrides, composer))


def with_init(overrides: Sequence[str], composer: Composer) -> list[str]:
    """With `init`, the saved model's plugin, head and columns are the defaults."""
    folder = grammar.value_of(list(overrides), "init")
    if folder is None or composer.name != "train":
        return list(overrides)
    saved = store.load(places.named(folder))
    if saved.siblings:
        raise OgiveError(f"init is for one target at a time. Name that target's own run, such as {folder}/targets/1.")
    blueprint, given = saved.blueprint, {key: value for _, key, value in map(grammar.split, overrides)}
    for group, name in {"model": blueprint.plugin, "head": blueprint.head}.items():
        if given.get(group, name) != name:
            raise OgiveError(f'init={folder} has the {group} "{name}", not "{given[group]}". Leave out {group}=.')
    sections = {
        "model": blueprint.arguments | {"members": blueprint.members},
        "head": blueprint.head_arguments,
        "data": saved.data_keys,
    }
    values = {f"{section}.{key}": value for section, keys in sections.items() for key, value in keys.items()}
    values["prior"] = saved.forecaster.prior is not None
    inherited = [f"{key}={_typed(key, value)}" for key, value in values.items() if key not in given]
    groups = [f"model={blueprint.plugin}", f"head={blueprint.head}"]
    return [*(choice for choice in groups if choice.partition("=")[0] not in given), *inherited, *overrides]


def _typed(key: str, value: Any) -> str:
    """A value as a user would type it."""
    if not key.startswith("data.") or not isinstance(value, str | list):
        return grammar.literal(value)
    if isinstance(value, str):
        return f'"{value}"'
    return "[" + ",".join('"' + str(item).replace('"', '""') + '"' for item in value) + "]"


def _resumed(folder: Path, overrides: Sequence[str]) -> Config:
    """The folder's own config. The original command may be repeated beside `resume`, but not changed."""
    if not (folder / "config.yaml").is_file():
        raise OgiveError(f"there is no run to resume in {folder}: it has no config.yaml.")
    composer = Composer(str(folder), "config")
    parts = list(map(grammar.split, overrides))
    saved = composer.compose([])
    values = [f"{'++' * bool(sign)}{key}={value}" for sign, key, value in parts if sign != "~" and key not in GROUPS]
    removed = [f"~{key}" for sign, key, _ in parts if sign == "~" and any(name.startswith(key) for name in flat(saved))]
    config = composer.compose([*values, *removed])
    for _, key, value in parts:
        if key in ("model", "head", "optim", "strategy"):
            is_changed = saved[key].get("name") != value
        elif key in ("out", "init"):
            before = folder if key == "out" else saved["init"]
            is_changed = places.named(config[key] or before).resolve() != places.named(before).resolve()
        elif key == "trainer":
            config["trainer"]["accelerator"], is_changed = value, False
        else:
            is_changed = not key.startswith(_FREE_ON_RESUME) and flat(config).get(key) != flat(saved).get(key)
        if is_changed:
            raise OgiveError(
                f"resume carries a run on as it was planned, so {key} cannot change. "
                f"Use {grammar.resume_key(folder)} alone, or init= to train a finished model further."
            )
    return config | {"out": str(folder), "resume": str(folder)}
