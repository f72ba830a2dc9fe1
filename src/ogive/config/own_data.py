"""A user's own DataModule, as the source and `data.` keys of an ordinary run.

The keys that the user gives come first, then those that the DataModule passes on, and then the defaults.
"""

from collections.abc import Sequence
from typing import Any

import yaml

from ogive.catalog import Plugin
from ogive.config import Config
from ogive.config import overrides as grammar
from ogive.core import OgiveError
from ogive.core.arguments import parameters, plain
from ogive.data import declared_by
from ogive.plugin import registry
from ogive.system import places


def note_given(section: Config, keys: Sequence[str]) -> None:
    """A value cannot show that it was given if it equals the default. So a plugin's section lists such keys."""
    if section.get("name"):
        names = {key.removeprefix("data.") for key in keys if key.startswith("data.")} - _arguments(section)
        section["given"] = sorted({*section.get("given", []), *names, *["seed"] * ("seed" in keys)})


def _plugin(section: Config) -> Plugin:
    return registry.discover().find("data", section["name"])


def _arguments(section: Config) -> set[str]:
    return set(parameters(_plugin(section).cls))


def _usual(kind: str) -> Config:
    conf = places.shipped("conf") / "data"
    files = [yaml.safe_load((conf / f"{name}.yaml").read_bytes()) for name in ("table", kind)]
    return {key: value for keys in files for key, value in keys.items() if key != "defaults"}


def parted(section: Config) -> tuple[Config, Config]:
    """Ogive's keys, and the checked arguments of the plugin, if there is one. A key that it takes is its own."""
    if "name" not in section:
        return section, {}
    own = _arguments(section)
    ours = {key: value for key, value in section.items() if key not in (*own, "name", "given")}
    if ours.get("path") is not None:
        raise OgiveError(f"data={section['name']} brings its own rows. Leave out the file or frame.")
    usual, arguments = _usual(section["kind"]), {}
    for key, parameter in parameters(_plugin(section).cls).items():
        value = section.get(key, "???")
        if key in usual and isinstance(parameter.default, int | float) and isinstance(value, str | list):
            value = yaml.safe_load("".join(map(str, value)))  # `data.series=3` was taken for a column's name
        if value != "???" and not (value is None and parameter.default is parameter.empty):
            arguments[key] = value
    return usual | ours, _plugin(section).checked(arguments)


def resolved(config: Config, model: Plugin) -> tuple[Config, Any]:
    """Build the plugin. Returns a config that no longer needs it, and its source."""
    section = config["data"]
    ours, arguments = parted(section)
    source, keys, seed = declared_by(_plugin(section).cls(**arguments))
    if "batch_size" in arguments:  # in Lightning a DataModule keeps this for its loaders, and here it has none
        keys = {"batch_size": arguments["batch_size"]} | keys
    usual = _usual(section["kind"])
    usual |= {key: plain(model.defaults.get(f"data.{key}", value)) for key, value in usual.items()}
    changed = {key for key in section.keys() - _arguments(section) if section[key] != usual.get(key)}
    given = {*section.get("given", []), *changed, *["seed"] * bool(config.get("seed"))}
    seeded = {} if seed is None or "seed" in given else {"seed": seed}
    return config | seeded | {"data": ours | _beneath(keys, given)}, source


def unpacked(module: Any, keys: Config, overrides: Sequence[str]) -> tuple[Any, Config, list[str]]:
    """The source, keys and overrides of `ogive.fit`, when it is given a DataModule."""
    source, own, seed = declared_by(module)
    named = [grammar.split(override)[1] for override in overrides]
    given = {*keys, *(key.removeprefix("data.") for key in named if key.startswith("data."))}
    seeded = [] if seed is None or "seed" in named else [f"seed={seed}"]
    return source, _beneath(own, given) | keys, [*seeded, *overrides]


def _beneath(keys: Config, given: set[str]) -> Config:
    overruled = given | {"test_path"} if "test" in given else given
    return {key: plain(value) for key, value in keys.items() if key not in overruled}
