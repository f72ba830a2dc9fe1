"""Composes the config with Hydra, leaving Hydra's global state alone, and words its errors for our users."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ogive.catalog import Catalog, Plugin
from ogive.config import Config, flat, own_data
from ogive.config import overrides as grammar
from ogive.config.hydra_private import ConfigLoader, search_path_of
from ogive.config.interpolation import placed, resolvable
from ogive.core import OgiveError, arguments, suggestion
from ogive.plugin import registry
from ogive.system import places

GROUPS = ("model", "head", "data", "optim", "trainer", "strategy", "logger", "callbacks", "experiment", "search")
_LAUNCHERS = ("joblib", "submitit_local", "submitit_slurm")
_store_lock = threading.RLock()


@dataclass(frozen=True)
class Composer:
    """`directory` and `name` are Hydra's --config-dir and --config-name."""

    directory: str | None = None
    name: str = "train"

    @contextmanager
    def loader(self) -> Iterator[ConfigLoader]:
        setup_globals()
        search_path = search_path_of(str(places.shipped("conf")))
        if self.directory is not None:
            folder = places.named(self.directory).absolute()
            if not folder.is_dir():
                raise OgiveError(f"--config-dir {self.directory} is not a folder.")
            search_path.prepend("command-line", f"file://{folder}", anchor=None)
        with _own_store():
            yield ConfigLoader(search_path)

    def compose(self, overrides: Sequence[str]) -> Config:
        """`overrides` as the user typed them."""
        with self.explaining(overrides):
            return plain(self._composed([grammar.for_hydra(override) for override in overrides]))

    def _composed(self, overrides: list[str]) -> DictConfig:
        with self.loader() as loader:
            return loader.load_configuration(self.name, overrides, RunMode.RUN, from_shell=True)

    @contextmanager
    def explaining(self, overrides: Sequence[str]) -> Iterator[None]:
        """Turn Hydra's errors inside the block into short ones that offer the nearest match."""
        try:
            yield
        except MissingConfigException as error:
            raise self._unknown_option(error) from error
        except OverrideParseException as error:
            raise OgiveError(f"cannot read {error.override}. If the value is text, write KEY=\"'text'\".") from error
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            if unknown := re.match(r"Could not override '([^']+)'", str(error)):
                raise self._unknown_key(unknown[1], overrides) from error
            if known := re.match(r"Could not append to config. An item is already at '([^']+)'", str(error)):
                raise OgiveError(f"{known[1]} is a key already. Leave out the +.") from error
            if swept := re.match(r"Ambiguous value for argument '(.*)'", str(error)):
                raise OgiveError(f"{swept[1]} lists several values. Add -m to sweep, or [ ] for a list.") from error
            cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else ""
            raise OgiveError(" ".join(str(error).split("\n\n")[0].splitlines()[:3]) + cause) from error

    def _unknown_option(self, error: MissingConfigException) -> OgiveError:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        if not group:
            return OgiveError(f'there is no config "{option}" in {self.directory or "the built-in configs"}.')
        if group == "hydra/launcher" and option in _LAUNCHERS:
            return OgiveError(f"hydra/launcher={option} is not installed. Add it with: pip install 'ogive[launchers]'")
        if group in ("model", "head"):
            registry.discover().find(group, option)
        options = [name for name in error.options or [] if not name.startswith("_")]
        failures = registry.discover().failures if group == "data" else []
        return OgiveError("\n".join([f"{group}={option} is unknown. {suggestion(option, options)}", *failures]))

    def _unknown_key(self, key: str, overrides: Sequence[str]) -> OgiveError:
        chosen = {name: value for _, name, value in map(grammar.split, overrides) if name in GROUPS and name != key}
        choices = [f"{name}={value}" for name, value in chosen.items() if re.fullmatch(r"[\w-]+", value)]
        if key.startswith("hydra"):
            return OgiveError(f"Hydra has no key {key}. A launcher's keys need its hydra/launcher=NAME.")
        if key.startswith("search.") and "search" not in chosen:
            return OgiveError(f"{key} needs search=optuna and -m.")
        if key.startswith(("model.", "head.")) and "," in chosen.get(group := key.partition(".")[0], ""):
            return OgiveError(f"not every {group} of this sweep has the key {key}. Sweep them separately.")
        known = [*_keys(self._composed(choices)), *GROUPS]
        if key in GROUPS:
            return OgiveError(f"{key}= chooses an option, and {self.name}.yaml is already composed. Set {key}.* keys.")
        if key.startswith("data.") and key in _keys(self._composed(["data=series"] * (self.name == "train"))):
            return OgiveError(f"{key} is for series. Choose a series model, such as model=dense.")
        if key.startswith(("callbacks.", "logger.", "strategy.", "metrics.")):
            return OgiveError(f"unknown key {key}. To add it, write +{key}=VALUE.")
        near = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        siblings = [name for name in known if name.partition(".")[0] == key.partition(".")[0]]
        advice = f'Did you mean "{near[0]}"?' if near else suggestion(key, siblings or known)
        own = "" if key.partition(".")[0] in GROUPS else f" For a key of your own, write +{key}=VALUE."
        return OgiveError(f"unknown key {key}. {advice}{own}")


def plain(config: DictConfig, hydra: Any = None) -> Config:
    """Ordinary Python values, without Hydra's own section. A launcher takes that out, so its jobs pass `hydra`."""
    given: Any = OmegaConf.to_container((config.hydra if hydra is None else hydra).overrides.task)
    named = {"adapt_head": False} if any(re.match(r"\W*head[.=]", override) for override in given) else {}
    try:
        config, out = resolvable(config, hydra)
        values: Config = {
            str(key): OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            for key, value in ((key, config[key]) for key in config if key != "hydra")
        }
    except MissingMandatoryValue as error:
        raise OgiveError(f"{error.full_key} is required.") from error
    own_data.note_given(values.get("data") or {}, [override.lstrip("+~").partition("=")[0] for override in given])
    inputs = placed({key: values[key] for key in ("data", "init") if key in values}, out)  # the same for every job
    return values | inputs | {"out": out} | (named if "adapt_head" in values else {})


def _keys(config: DictConfig) -> list[str]:
    return [key for key in flat(OmegaConf.to_container(config)) if not key.startswith("hydra.")]


@contextmanager
def _own_store() -> Iterator[None]:
    """Hydra's store is global. A user's own Hydra app must not see our options there, nor we theirs."""
    store = ConfigStore.instance()
    with _store_lock:
        theirs = store.repo
        store.repo = {name: node for name, node in theirs.items() if name.startswith(("hydra", "_"))}
        try:
            _store_plugins(store, registry.discover())
            yield
        finally:
            store.repo = theirs


def _store_plugins(store: ConfigStore, found: Catalog) -> None:
    """Each plugin becomes an option of its group, with a key for each of its arguments."""
    for plugin in found.plugins:
        node: Config = {plugin.group: {"name": plugin.name, **plain_defaults(plugin)}}
        if plugin.group == "data":
            node = {"defaults": [plugin.cls.kind, "_self_"], **node["data"], "example": None}
            store.store(plugin.name, node, group="data", provider="ogive")
            continue
        if plugin.group == "model":
            node["model"]["members"] = 1
            head = plugin.defaults.get("head", "bernstein")
            node["defaults"] = [{"override /data": plugin.cls.kind}, {"override /head": head}]
            for key, value in plugin.defaults.items():
                section, _, name = key.partition(".")
                if name:
                    node.setdefault(section, {})[name] = None if callable(value) else value
            node |= {"prior": plugin.defaults["prior"]} if "prior" in plugin.defaults else {}
        store.store(plugin.name, node, group=plugin.group, package="_global_", provider="ogive")


def plain_defaults(plugin: Plugin) -> Config:
    known = arguments.parameters(plugin.cls, plugin.supplied).values()
    defaults = {each.name: "???" if each.default is each.empty else each.default for each in known}
    return {name: value for name, value in defaults.items() if arguments.is_data(value)}
