"""`ogive train -m`: Hydra's sweeper and launchers around ordinary runs. Results travel as files."""

import math
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from ogive.config import Config
from ogive.config import overrides as grammar
from ogive.config.composing import plain
from ogive.config.hydra_private import BasicSweeper, Callbacks
from ogive.config.interpolation import resolvable
from ogive.config.job import Job
from ogive.config.loading import with_init
from ogive.config.request import Request
from ogive.core import OgiveError
from ogive.run import command
from ogive.run.folder import fresh_name
from ogive.run.launch import launch
from ogive.system import atomic, console, places, ranks

# A job's folder holds a run and nothing else, and the user's logging is left as it is.
_HYDRA = {
    "hydra/job_logging": "none",
    "hydra/hydra_logging": "none",
    "hydra.output_subdir": "null",
    "hydra.job.chdir": "false",
    "hydra.job.name": "ogive",
}


@dataclass(frozen=True)
class Task:
    """What a launcher calls for each job, perhaps in another process. It returns val/crps, and raises no error."""

    swept: list[str]
    cwd: Path  # where the loose plugins are
    parent: int

    def __call__(self, composed: DictConfig) -> float:
        hydra: Any = HydraConfig.get()
        folder = Path(hydra.runtime.output_dir)
        given: Any = OmegaConf.to_container(hydra.overrides.task)
        label = " ".join(override.lstrip("+") for override in given if grammar.split(override)[1] in self.swept)
        with chdir(self.cwd), console.speaking(notes=os.getpid() == self.parent):
            console.say(f"job {hydra.job.num}", label)
            try:
                (folder / command.ERROR).unlink(missing_ok=True)
                job = Job(command.carried_on(plain(composed, hydra), folder))
                return launch(job).metrics.get("val/crps") or math.nan
            except (Exception, SystemExit) as error:
                cause = str(error) if isinstance(error, OgiveError) else traceback.format_exc()
                atomic.write(folder / command.ERROR, f"{label}\n{cause.rstrip()}\n")
                console.note("  failed")
                return math.nan


@dataclass(frozen=True)
class Sweep:
    request: Request  # with the keys that Hydra must not see taken out
    config: DictConfig
    context: HydraContext
    overrides: list[Override]
    out: Path

    @property
    def task(self) -> Task:
        swept = [override.key_or_group for override in self.overrides if override.is_sweep_override()]
        return Task(swept, Path.cwd(), os.getpid())

    def check(self, jobs: Sequence[Sequence[str]]) -> Config:
        """A mistyped key stops everything. A bad value fails only the jobs that have it, unless all do.

        Returns the config of a job that can run. Composing is slow, so jobs that bring no new value are skipped.
        """
        seen: set[str] = set()
        faults, usable = [], None
        for job in jobs:
            if usable and seen.issuperset(job):
                continue
            seen.update(job)
            with self.request.composer.explaining(self.request.overrides):
                composed = self.context.config_loader.load_sweep_config(self.config, list(job))
                config = plain(composed, composed.hydra)
            try:
                usable = usable or Job(config).config
            except OgiveError as fault:
                faults.append(fault)
        if usable is None:
            raise faults[0]
        return usable


class Ending(NamedTuple):
    """Each job's own result is in its folder."""

    jobs: int  # that were planned
    lost: Exception | None = None  # why the launcher gave up
    best: str | None = None  # of a search


@contextmanager
def planned(request: Request) -> Iterator[Sweep]:
    if (place := ranks.place()) and place.world_size > 1:
        raise OgiveError("start a sweep as one process. With strategy=ddp, each job starts processes of its own.")
    with request.composer.loader() as loader:
        yield _composed(request, loader)


def run_sweep(sweep: Sweep, request: Request) -> Ending:
    is_grid = sweep.config.hydra.sweeper["_target_"].endswith(BasicSweeper.__name__)
    if jobs := _grid(sweep.overrides) if is_grid else []:
        sweep.check(jobs)
    with command.claimed(sweep.out, request):
        sweep.context.callbacks.on_multirun_start(config=sweep.config, config_name=request.composer.name)
        sweeper = Plugins.instance().instantiate_sweeper(
            config=sweep.config, hydra_context=sweep.context, task_function=sweep.task
        )
        try:
            sweeper.sweep(OmegaConf.to_container(sweep.config.hydra.overrides.task))  # type: ignore[arg-type]
        except Exception as error:  # jobs keep their own errors, so one was killed, or the launcher is at fault
            return Ending(len(jobs), lost=error)
        sweep.context.callbacks.on_multirun_end(config=sweep.config, config_name=request.composer.name)
        return Ending(len(jobs))


def _composed(request: Request, loader: Any) -> Sweep:
    out = request.value("resume") or request.value("out") or request.value("hydra.sweep.dir")
    request = request.without("resume", "out", "hydra.sweep.dir")
    fixed = [f"{key}={value}" for key, value in _HYDRA.items() if request.value(key) is None]
    given = [grammar.for_hydra(override, sweep=True) for override in with_init(request.overrides, request.composer)]

    def compose(*more: str) -> DictConfig:
        return loader.load_configuration(request.composer.name, [*fixed, *given, *more], RunMode.MULTIRUN)

    with request.composer.explaining(request.overrides):
        if out is None:  # an experiment may name one
            out = resolvable(compose())[1] or fresh_name("sweep")
        folder = places.named(out)
        if "${" in str(folder.absolute()):
            raise OgiveError(f"Hydra cannot sweep into {folder.absolute()}, which has ${{ in it. Choose another out=.")
        config = compose(f"hydra.sweep.dir={grammar.literal(str(folder.absolute()))}")
        listed = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
        parsed = OverridesParser.create(loader).parse_overrides([*listed, *given])
    if config.hydra.launcher["_target_"].endswith("LocalLauncher") and config.hydra.launcher.tasks_per_node > 1:
        raise OgiveError("submitit_local would run each job once per task. Use strategy=ddp trainer.devices=N instead.")
    overrides = {override.key_or_group: override for override in parsed if not override.is_hydra_override()}
    return Sweep(request, config, HydraContext(loader, Callbacks(config)), list(overrides.values()), folder)


def _grid(overrides: list[Override]) -> list[list[str]]:
    try:
        jobs = BasicSweeper.split_arguments(overrides, None)[0]
    except HydraException as error:
        raise OgiveError("an interval cannot be swept value by value. Add search=optuna, or list values.") from error
    if not jobs:
        raise OgiveError("this sweep has no jobs: one of its ranges is empty.")
    return jobs
