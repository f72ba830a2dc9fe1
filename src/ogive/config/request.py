"""A command line's config options and overrides."""

import argparse
from typing import NamedTuple, NoReturn

from ogive.config import Config
from ogive.config import overrides as grammar
from ogive.config.composing import Composer
from ogive.config.loading import load_config
from ogive.core import OgiveError, suggestion


class Request(NamedTuple):
    overrides: list[str]
    composer: Composer
    multirun: bool
    show: bool

    def config(self) -> Config:
        return load_config(self.overrides, self.composer)

    def value(self, key: str) -> str | None:
        return grammar.value_of(self.overrides, key)

    def without(self, *keys: str) -> "Request":
        return self._replace(overrides=[given for given in self.overrides if grammar.split(given)[1] not in keys])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OgiveError(f"{message}. See `ogive train --help`.")


def parse(arguments: list[str]) -> Request:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp")
    parser.add_argument("--config-name", "-cn", default="train")
    parser.add_argument("--cfg", "-c", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # values are always shown resolved
    flags, overrides = parser.parse_known_args(arguments)
    if unknown := [word for word in overrides if word.startswith("-")]:
        known = ["--multirun", "--config-dir", "--config-name", "--cfg"]
        raise OgiveError(f"{unknown[0]} is not an option; settings are KEY=VALUE. {suggestion(unknown[0], known)}")
    composer = Composer(flags.config_dir, flags.config_name.removesuffix(".yaml"))
    return Request(overrides, composer, flags.multirun, flags.cfg is not None)
