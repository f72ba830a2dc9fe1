"""`ogive train`."""

import argparse
from typing import NamedTuple, NoReturn

from omegaconf import OmegaConf

from ogive import _folder
from ogive._cli import printing
from ogive._config.composing import Composer, Config
from ogive._config.job import Job
from ogive._config.loading import load_config
from ogive._config.overrides import escaped
from ogive._errors import OgiveError, suggestion
from ogive._run import run


class Request(NamedTuple):
    """Train's arguments, which `backtest` and `speed` share."""

    overrides: list[str]
    composer: Composer
    multirun: bool
    show: bool

    def config(self) -> Config:
        return load_config(self.overrides, self.composer)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OgiveError(f"{message}. See `ogive train --help`.")


def parse(arguments: list[str]) -> Request:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-name", "-cn", default="train")
    parser.add_argument("--cfg", "-c", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # values are always shown resolved
    flags, overrides = parser.parse_known_args(arguments)
    if unknown := [word for word in overrides if word.startswith("-")]:
        known = ["--multirun", "--config-dir", "--config-name", "--cfg"]
        raise OgiveError(f"{unknown[0]} is not an option; settings are KEY=VALUE. {suggestion(unknown[0], known)}")
    composer = Composer(flags.config_dir, flags.config_name.removesuffix(".yaml"))
    return Request(overrides, composer, flags.multirun, flags.cfg is not None)


def train(arguments: list[str]) -> int:
    request = parse(arguments)
    config = request.config()
    if request.show:
        print(OmegaConf.to_yaml(OmegaConf.create(escaped(config))), end="")
        return 0
    job = Job(config)
    config["out"] = config.get("out") or _folder.fresh_name(config["model"]["name"])
    if model := run(job):
        printing.run_summary(model.metrics, config["out"])
    return 0
