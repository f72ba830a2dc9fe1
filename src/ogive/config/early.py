"""Finds a command's mistakes before torch is imported, by running the ordinary checks on the plugins' outline.

These only ever refuse. Whatever passes, or cannot be told, is composed and checked again with the plugins themselves.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode

from ogive.config import outline
from ogive.config import overrides as grammar
from ogive.config.draft import FROM_A_FRAME, Draft
from ogive.config.hydra_private import BasicSweeper
from ogive.config.loading import with_init
from ogive.config.request import Request
from ogive.core import OgiveError
from ogive.system import console, places


def _outlined(check: Callable[[], Any]) -> None:
    if "torch" in sys.modules:  # nothing is gained, and the program may have defined plugins of its own
        return
    try:
        with outline.standing_in(), console.silenced():
            check()
    except OgiveError:
        raise
    except Exception:  # it is `Undecided`, or the real check will meet the same
        return


def check_keys(request: Request) -> None:
    _outlined(request.config)


def check_job(request: Request, reads: bool = True) -> None:
    """The values too, and if the job `reads` its file for certain, that there is one."""

    def check() -> None:
        if (config := request.config()).get("search"):
            return
        path = Draft(config).config["data"]["path"]
        if reads and isinstance(path, str) and path != FROM_A_FRAME and not os.path.exists(places.named(path)):  # noqa: PTH110
            outline.catalog().require_whole()  # importing a plugin may fetch the file
            from ogive import files

            files.read(path)  # which says why not

    _outlined(check)


def check_sweep(request: Request) -> None:
    """The keys of its first and last jobs. A bad value fails only the jobs that have it."""

    def check() -> None:
        own, composer = request.without("resume", "out", "hydra.sweep.dir").overrides, request.composer
        with composer.loader() as loader:
            given = [grammar.for_hydra(override, sweep=True) for override in with_init(own, composer)]
            with composer.explaining(own):
                config = loader.load_configuration(composer.name, given, RunMode.MULTIRUN)
                sweeper, jobs = config.hydra.sweeper, []
                if config.get("search") or sweeper.params or not sweeper["_target_"].endswith(BasicSweeper.__name__):
                    return
                parsed = OverridesParser.create(loader).parse_overrides(given)
                swept = {each.key_or_group: each for each in parsed if not each.is_hydra_override()}
                with suppress(HydraException):  # the sweep has words of its own for this
                    jobs = BasicSweeper.split_arguments(list(swept.values()), None)[0]
                for job in jobs[:1] + jobs[1:][-1:]:
                    loader.load_sweep_config(config, list(job))

    _outlined(check)
