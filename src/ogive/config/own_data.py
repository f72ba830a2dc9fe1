"""Turns a user's own DataModule into the source and `data.` keys of an ordinary run.

The keys that the user gives come first, then those that the DataModule declares, and then the defaults.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import yaml

from ogive.config import MISSING, Config, without_keys
from ogive.config import overrides as grammar
from ogive.core import OgiveError
from ogive.core.arguments import parameters, plain
from ogive.data import declared_by
from ogive.plugin import Plugin, registry
from ogive.system import places


def has_plugin(section: Config) -> bool:
    """Tell whether a `data` section names a registered DataModule."""
    return "name" in section


def note_given(section: Config, dotted_keys: Sequence[str]) -> None:
    """List in a plugin's section which keys the user gave, since a value that equals the default cannot show it."""
    if not section.get("name"):
        return
    given = _data_keys_among(dotted_keys) - _parameters(section).keys()
    if "seed" in dotted_keys:
        given.add("seed")
    section["given"] = sorted(given.union(section.get("given", [])))


def separate(section: Config) -> tuple[Config, Config]:
    """Return Ogive's keys, and the plugin's checked arguments. A key that the plugin takes is the plugin's."""
    if not has_plugin(section):
        return section, {}
    data_keys = without_keys(section, *_parameters(section), "name", "given")
    if data_keys.get("path") is not None:
        raise OgiveError(f"data={section['name']} brings its own rows. Leave out the file or frame.")
    return _default_data_keys(section["kind"]) | data_keys, arguments_of(section)


def arguments_of(section: Config) -> Config:
    """Return the checked arguments of the section's plugin."""
    arguments = {}
    for key, parameter in _parameters(section).items():
        value = section.get(key, MISSING)
        wants_number = isinstance(parameter.default, int | float) or parameter.annotation in (int, float)
        if wants_number and isinstance(value, str | list) and value != MISSING and grammar.is_quoted(f"data.{key}"):
            # The plugin wants a number, but `data.series=3` was quoted as if it named a column.
            value = yaml.safe_load("".join(map(str, value)))
        is_unset = value == MISSING or (value is None and parameter.default is parameter.empty)
        if not is_unset:
            arguments[key] = value
    return plugin_of(section).checked(arguments)


def resolved(config: Config, model: Plugin) -> tuple[Config, Any]:
    """Build the data plugin, and return a config that no longer needs it, and the source of its rows."""
    data_keys, arguments = separate(config["data"])
    source, declared_keys, declared_seed = declared_by(plugin_of(config["data"]).cls(**arguments))
    if "batch_size" in arguments:  # in Lightning a DataModule keeps this for its loaders, and here it has none
        declared_keys = {"batch_size": arguments["batch_size"]} | declared_keys
    given = _keys_given_by_user(config, model)
    config = config | {"data": data_keys | _not_overruled(declared_keys, given)}
    if declared_seed is not None and "seed" not in given:
        config["seed"] = declared_seed
    return config, source


def unpacked(module: Any, keys: Config, overrides: Sequence[str]) -> tuple[Any, Config, list[str]]:
    """Return the source, keys and overrides for `ogive.fit`, when it is given a DataModule."""
    source, declared_keys, declared_seed = declared_by(module)
    overridden = [grammar.split(override).key for override in overrides]
    given = keys.keys() | _data_keys_among(overridden)
    if declared_seed is not None and "seed" not in overridden:
        overrides = [f"seed={declared_seed}", *overrides]
    return source, _not_overruled(declared_keys, given) | keys, list(overrides)


def _keys_given_by_user(config: Config, model: Plugin) -> set[str]:
    """Find the keys that were typed, and those that an experiment changed from their defaults."""
    section = config["data"]
    defaults = _default_data_keys(section["kind"])
    defaults = {key: plain(model.defaults.get(f"data.{key}", value)) for key, value in defaults.items()}
    given = {key for key in section.keys() - _parameters(section).keys() if section[key] != defaults.get(key)}
    given.discard("seed")  # in this set the word means the top-level key, and not data.seed
    if config.get("seed"):
        given.add("seed")
    return given.union(section.get("given", []))


def _not_overruled(declared_keys: Config, given: set[str]) -> Config:
    """Drop the declared keys that the user gave too. A share of test rows also overrules a file of them."""
    overruled = given | {"test_path"} if "test" in given else given
    return {key: plain(value) for key, value in declared_keys.items() if key not in overruled}


def _data_keys_among(dotted_keys: Sequence[str]) -> set[str]:
    """Leave out data.seed, which no DataModule declares, and which would be taken for the top-level seed."""
    return {key.removeprefix("data.") for key in dotted_keys if key.startswith("data.")} - {"seed"}


def _default_data_keys(kind: str) -> Config:
    folder = places.shipped("conf") / "data"
    table, of_kind = (yaml.safe_load((folder / f"{name}.yaml").read_bytes()) for name in ("table", kind))
    return without_keys(table | of_kind, "defaults")


def plugin_of(section: Config) -> Plugin:
    """Return the plugin that a `data` section names."""
    return registry.discover().find("data", section["name"])


def _parameters(section: Config) -> dict[str, inspect.Parameter]:
    return parameters(plugin_of(section).cls)
