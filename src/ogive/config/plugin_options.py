"""Makes each plugin an option of its config group, with a key for each of its arguments."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.core.config_store import ConfigStore

from ogive.config import MISSING, Config
from ogive.core import arguments
from ogive.ensemble import COMPONENT_KEYS
from ogive.plugin import Plugin, registry

_store_lock = threading.RLock()


@contextmanager
def plugins_as_options() -> Iterator[None]:
    """Put the plugins into Hydra's store inside the block.

    The store is global. A user's own Hydra app must not see our options there, nor we theirs, so its contents are
    swapped out meanwhile.
    """
    store = ConfigStore.instance()
    with _store_lock:
        users_repo = store.repo
        store.repo = {name: node for name, node in users_repo.items() if name.startswith(("hydra", "_"))}
        try:
            for plugin in registry.discover().plugins:
                package = None if plugin.group == "data" else "_global_"
                store.store(plugin.name, _option(plugin), group=plugin.group, package=package, provider="ogive")
            yield
        finally:
            store.repo = users_repo


def default_section(plugin: Plugin) -> Config:
    """Return the plugin's section of a config when no key is given. It has the defaults that a config can hold."""
    section: Config = {"name": plugin.name}
    for name, parameter in arguments.parameters(plugin.cls, plugin.supplied).items():
        default = MISSING if parameter.default is parameter.empty else parameter.default
        if arguments.is_data(default):
            section[name] = default
    return section


def default_head(model: Plugin) -> str:
    """Return the name of the head that a model gets unless another is named."""
    return model.defaults.get("head", "bernstein")


def _option(plugin: Plugin) -> Config:
    """Return a plugin's option. A model's also chooses the kind of data and the head, and sets other sections' keys."""
    if plugin.group == "head":
        return {"head": default_section(plugin)}
    if plugin.kind == "lightning":
        if plugin.group == "data":
            return default_section(plugin)
        return {"model": default_section(plugin), "defaults": [{"override /data": None}, {"override /head": None}]}
    if plugin.group == "data":
        return {"defaults": [plugin.cls.kind, "_self_"], **default_section(plugin), "example": None}
    node: Config = {
        "model": default_section(plugin) | {"members": 1},
        "defaults": [{"override /data": plugin.cls.kind}, {"override /head": default_head(plugin)}],
    }
    for dotted_key, default in plugin.defaults.items():
        section, _, key = dotted_key.partition(".")
        if key:  # a default that is a function of the data stays null until the data has been read
            node.setdefault(section, {})[key] = None if callable(default) else default
    return node | {key: plugin.defaults[key] for key in COMPONENT_KEYS if key in plugin.defaults}
