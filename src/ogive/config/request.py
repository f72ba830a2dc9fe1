"""Parses the command line of a command that composes a config."""

import argparse
from typing import NamedTuple, NoReturn

from ogive.config import Config
from ogive.config import overrides as grammar
from ogive.config.composing import Composer
from ogive.config.loading import load_config
from ogive.core import OgiveError, suggestion

_OPTIONS = ["--multirun", "--config-dir", "--config-name", "--cfg"]


class Request(NamedTuple):
    """What a command line asks for, before its config is composed."""

    overrides: list[str]  # KEY=VALUE, as they were typed
    composer: Composer  # holds --config-dir and --config-name
    multirun: bool  # -m
    only_prints_config: bool  # --cfg job

    def config(self) -> Config:
        """Compose the config."""
        return load_config(self.overrides, self.composer)

    def value(self, key: str) -> str | None:
        """Return the text that the command line gives for `key`, if any."""
        return grammar.value_of(self.overrides, key)

    def without(self, *keys: str) -> "Request":
        """Return the same request without the overrides of `keys`."""
        kept = [override for override in self.overrides if grammar.split(override).key not in keys]
        return self._replace(overrides=kept)


class _OptionParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OgiveError(f"{message}. See `ogive train --help`.")


def parse(arguments: list[str]) -> Request:
    """Separate Hydra's options from the overrides."""
    parser = _OptionParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp")
    parser.add_argument("--config-name", "-cn", default="train")
    parser.add_argument("--cfg", "-c", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # values are always shown resolved
    options, overrides = parser.parse_known_args(arguments)
    for word in overrides:
        if word.startswith("-"):
            raise OgiveError(f"{word} is not an option; settings are KEY=VALUE. {suggestion(word, _OPTIONS)}")
    composer = Composer(options.config_dir, options.config_name.removesuffix(".yaml"))
    return Request(overrides, composer, options.multirun, options.cfg is not None)
