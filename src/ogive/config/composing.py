"""Composes the config with Hydra, leaving Hydra's global state alone, and words its errors for our users."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import yaml
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ogive.config import Config, flat, own_data, own_module
from ogive.config import overrides as grammar
from ogive.config.hydra_private import ConfigLoader, search_path_of
from ogive.config.interpolation import placed, resolvable
from ogive.config.plugin_options import plugins_as_options
from ogive.config.unused import warn_of_unused
from ogive.core import OgiveError, suggestion
from ogive.plugin import registry
from ogive.system import places

GROUPS = ("model", "head", "data", "optim", "trainer", "strategy", "logger", "callbacks", "experiment", "search")
_OPEN_SECTIONS = ("callbacks.", "logger.", "strategy.", "metrics.")  # any key may be added to these
_OPTIONAL_LAUNCHERS = ("joblib", "submitit_local", "submitit_slurm")
_MOST_ERROR_LINES = 3  # of Hydra's message; the rest lists its search path


@dataclass(frozen=True)
class Composer:
    """Turns overrides into a `Config`. `directory` and `name` are Hydra's --config-dir and --config-name."""

    directory: str | None = None
    name: str = "train"

    def compose(self, overrides: Sequence[str]) -> Config:
        """Compose the config from `overrides` as the user typed them."""
        with self.explaining(overrides):
            return to_plain_config(self._load([grammar.for_hydra(override) for override in overrides]))

    @contextmanager
    def loader(self) -> Iterator[ConfigLoader]:
        """Yield a loader that sees `directory`, the built-in configs and the plugins."""
        setup_globals()
        search_path = search_path_of(str(places.shipped("conf")))
        if self.directory is not None:
            folder = places.named(self.directory).absolute()
            if not folder.is_dir():
                raise OgiveError(f"--config-dir {self.directory} is not a folder.")
            search_path.prepend("command-line", f"file://{folder}", anchor=None)
        with plugins_as_options():
            yield ConfigLoader(search_path)

    @contextmanager
    def explaining(self, overrides: Sequence[str]) -> Iterator[None]:
        """Turn Hydra's errors inside the block into short ones that offer the nearest match."""
        try:
            yield
        except MissingConfigException as error:
            raise OgiveError(self._explain_unknown_option(error)) from error
        except OverrideParseException as error:
            raise OgiveError(f"cannot read {error.override}. If the value is text, write KEY=\"'text'\".") from error
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise OgiveError(self._explain(error, overrides)) from error

    def _load(self, overrides: list[str]) -> DictConfig:
        with self.loader() as loader:
            return loader.load_configuration(self.name, overrides, RunMode.RUN, from_shell=True)

    def _keys_with(self, choices: list[str]) -> list[str]:
        """List the dotted keys that the config has with those options of its groups."""
        config = OmegaConf.to_container(self._load(choices))
        return [key for key in flat(config) if not key.startswith("hydra.")]

    def _explain(self, error: Exception, overrides: Sequence[str]) -> str:
        """Reword an error that Hydra tells apart from the others only by its text."""
        message = str(error)
        if unknown := re.match(r"Could not override '([^']+)'", message):
            return self._explain_unknown_key(unknown[1], overrides)
        if existing := re.match(r"Could not append to config. An item is already at '([^']+)'", message):
            return f"{existing[1]} is a key already. Leave out the +."
        if swept := re.match(r"Ambiguous value for argument '(.*)'", message):
            return f"{swept[1]} lists several values. Add -m to sweep, or [ ] for a list."
        first_paragraph = message.split("\n\n")[0]
        summary = " ".join(first_paragraph.splitlines()[:_MOST_ERROR_LINES])
        return f"{summary} ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else summary

    def _explain_unknown_option(self, error: MissingConfigException) -> str:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        if not group:
            return f'there is no config "{option}" in {self.directory or "the built-in configs"}.'
        if group == "hydra/launcher" and option in _OPTIONAL_LAUNCHERS:
            return f"hydra/launcher={option} is not installed. Add it with: pip install 'ogive[launchers]'"
        catalog = registry.discover()
        if group in ("model", "head"):
            catalog.find(group, option)  # raises the catalog's own error, which lists the plugins that failed
        options = [name for name in error.options or [] if not name.startswith("_")]
        failures = catalog.failures if group == "data" else []
        return "\n".join([f"{group}={option} is unknown. {suggestion(option, options)}", *failures])

    def _explain_unknown_key(self, key: str, overrides: Sequence[str]) -> str:
        section = key.partition(".")[0]
        chosen = {name: value for _, name, value in map(grammar.split, overrides) if name in GROUPS and name != key}
        if key.startswith("hydra"):
            return f"Hydra has no key {key}. A launcher's keys need its hydra/launcher=NAME."
        if key.startswith("search.") and "search" not in chosen:
            return f"{key} needs search=optuna and -m."
        if key.startswith(("model.", "head.")) and "," in chosen.get(section, ""):
            return f"not every {section} of this sweep has the key {key}. Sweep them separately."

        single_choices = [f"{group}={option}" for group, option in chosen.items() if re.fullmatch(r"[\w-]+", option)]
        valid_keys = [*self._keys_with(single_choices), *GROUPS]
        if key in GROUPS:
            return f"{key}= chooses an option, and {self.name}.yaml is already composed. Set {key}.* keys."
        has_plain_module = own_module.is_plain("model", chosen.get("model"))
        is_of_chosen_data = section == "data" and "data" in chosen
        if has_plain_module and not is_of_chosen_data and (reason := own_module.why_unused(key, chosen["model"])):
            return reason
        is_of_ogives_data = section == "data" and "data.kind" in valid_keys
        if is_of_ogives_data and key in self._keys_with(["data=series"] if self.name == "train" else []):
            return f"{key} is for series. Choose a series model, such as model=dense."
        if key.startswith(_OPEN_SECTIONS):
            return f"unknown key {key}. To add it, write +{key}=VALUE."
        message = f"unknown key {key}. {_nearest_key(key, valid_keys)}"
        return message if section in GROUPS else f"{message} For a key of your own, write +{key}=VALUE."


def _nearest_key(key: str, valid_keys: list[str]) -> str:
    """Suggest the same name in another section, as optim.lr for lr, or else a like name in the same section."""
    section, name = key.partition(".")[0], key.rpartition(".")[2]
    if namesakes := [valid for valid in valid_keys if valid.rpartition(".")[2] == name]:
        return f'Did you mean "{namesakes[0]}"?'
    siblings = [valid for valid in valid_keys if valid.partition(".")[0] == section and valid != "data.name"]
    return suggestion(key, siblings or valid_keys)


def to_plain_config(composed: DictConfig, hydra: Any = None) -> Config:
    """Resolve a composed config to ordinary Python values, without Hydra's own section.

    A launcher takes that section out before it calls a job, so its jobs pass it as `hydra`.
    """
    hydra_section = composed.hydra if hydra is None else hydra
    overrides: Any = OmegaConf.to_container(hydra_section.overrides.task)
    try:
        resolving, out = resolvable(composed, hydra)
        config = {str(key): _resolved(resolving[key]) for key in resolving if key != "hydra"}
    except MissingMandatoryValue as error:
        raise OgiveError(f"{error.full_key} is required.") from error

    given_keys = [override.lstrip("+~").partition("=")[0] for override in overrides]
    if own_module.has_plain(config) or own_module.has_plain(config, "data"):
        config = own_module.trimmed(config, given_keys)
    else:
        own_data.note_given(config.get("data") or {}, given_keys)
        warn_of_unused(config, given_keys, is_saved="optim" not in hydra_section.runtime.choices)
    # All the fits of a command read the same inputs, so in these `${out}` is the command's folder and not a fit's.
    config |= placed({key: config[key] for key in ("data", "init") if key in config}, out)
    config["out"] = out
    is_head_named = any(re.match(r"\W*head[.=]", override) for override in overrides)
    if is_head_named and "adapt_head" in config:
        config["adapt_head"] = False
    return config


def _resolved(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
