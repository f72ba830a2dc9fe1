"""Runs `ogive train -m`: Hydra's sweeper and launchers around ordinary runs, whose results travel as files."""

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
from ogive.config.composing import to_plain_config
from ogive.config.hydra_private import BasicSweeper, Callbacks, ConfigLoader
from ogive.config.interpolation import resolvable
from ogive.config.loading import with_init
from ogive.config.module_job import job_of
from ogive.config.request import Request
from ogive.core import OgiveError
from ogive.run import command
from ogive.run.folder import fresh_name
from ogive.run.launch import metrics_of
from ogive.system import atomic, console, places, ranks

# With these, a job's folder holds a run and nothing else, and the user's logging is left as it is.
_HYDRA_DEFAULTS = {
    "hydra/job_logging": "none",
    "hydra/hydra_logging": "none",
    "hydra.output_subdir": "null",
    "hydra.job.chdir": "false",
    "hydra.job.name": "ogive",
}


@dataclass(frozen=True)
class SweepTask:
    """The function that a launcher calls for each job, perhaps in another process."""

    swept_keys: list[str]
    cwd: Path  # where the loose plugins are
    command_pid: int  # jobs in other processes run side by side, so they keep their notes to themselves

    def __call__(self, composed: DictConfig) -> float:
        """Run the job and return its val/crps. A job that fails leaves error.txt, and returns NaN."""
        hydra: Any = HydraConfig.get()
        folder = Path(hydra.runtime.output_dir)
        overrides: Any = OmegaConf.to_container(hydra.overrides.task)
        swept = [override for override in overrides if grammar.split(override).key in self.swept_keys]
        label = " ".join(override.lstrip("+") for override in swept)
        with chdir(self.cwd), console.speaking(notes=os.getpid() == self.command_pid):
            console.say(f"job {hydra.job.num}", label)
            try:
                (folder / command.ERROR).unlink(missing_ok=True)
                job = job_of(command.carried_on(to_plain_config(composed, hydra), folder))
                return metrics_of(job).get("val/crps") or math.nan
            except (Exception, SystemExit) as error:
                cause = str(error) if isinstance(error, OgiveError) else traceback.format_exc()
                atomic.write(folder / command.ERROR, f"{label}\n{cause.rstrip()}\n")
                console.note("  failed")
                return math.nan


@dataclass(frozen=True)
class Sweep:
    """A composed sweep or search, whose jobs have not started."""

    request: Request  # without the keys that name the folder
    config: DictConfig
    context: HydraContext
    overrides: list[Override]  # the last of each key, without those of Hydra's own keys
    out: Path

    @property
    def swept_overrides(self) -> list[Override]:
        return [override for override in self.overrides if override.is_sweep_override()]

    @property
    def swept_keys(self) -> list[str]:
        return [override.key_or_group for override in self.swept_overrides]

    @property
    def task(self) -> SweepTask:
        return SweepTask(self.swept_keys, Path.cwd(), os.getpid())

    def check(self, jobs: Sequence[Sequence[str]]) -> Config:
        """Check the jobs, each a list of overrides, and return the config of one that can run.

        A mistyped key stops everything. A bad value fails only the jobs that have it, unless all do.
        """
        composed_overrides: set[str] = set()
        faults, runnable = [], None
        for job in jobs:
            if runnable and composed_overrides.issuperset(job):
                continue  # composing is slow, and this job brings no new value
            composed_overrides.update(job)
            with self.request.composer.explaining(self.request.overrides):
                composed = self.context.config_loader.load_sweep_config(self.config, list(job))
                config = to_plain_config(composed, composed.hydra)
            if runnable is None:
                try:
                    runnable = job_of(config).config
                except OgiveError as fault:
                    faults.append(fault)
        if runnable is None:
            raise faults[0]
        return runnable


class SweepEnding(NamedTuple):
    """How a sweep or search ended. Each job's own result is in its folder."""

    planned_jobs: int
    launcher_error: Exception | None = None  # why the launcher gave up
    best: str | None = None  # the folder and values of a search's best trial


@contextmanager
def planned(request: Request) -> Iterator[Sweep]:
    """Compose a sweep. It can be run inside the block, where Hydra knows the plugins."""
    place = ranks.place()
    if place and place.world_size > 1:
        raise OgiveError("start a sweep as one process. With strategy=ddp, each job starts processes of its own.")
    with request.composer.loader() as loader:
        yield _compose_sweep(request, loader)


def run_sweep(sweep: Sweep, request: Request) -> SweepEnding:
    """Run every job through Hydra's sweeper. Those of a grid are checked first; another sweeper's are not known."""
    jobs = []
    if sweep.config.hydra.sweeper["_target_"].endswith(BasicSweeper.__name__):
        jobs = _grid_jobs(sweep.overrides)
        sweep.check(jobs)
    with command.claimed(sweep.out, request):
        sweep.context.callbacks.on_multirun_start(config=sweep.config, config_name=request.composer.name)
        sweeper = Plugins.instance().instantiate_sweeper(
            config=sweep.config, hydra_context=sweep.context, task_function=sweep.task
        )
        overrides: Any = OmegaConf.to_container(sweep.config.hydra.overrides.task)
        try:
            sweeper.sweep(overrides)
        except Exception as error:  # jobs keep their own errors, so one was killed, or the launcher is at fault
            return SweepEnding(len(jobs), launcher_error=error)
        sweep.context.callbacks.on_multirun_end(config=sweep.config, config_name=request.composer.name)
        return SweepEnding(len(jobs))


def _compose_sweep(request: Request, loader: ConfigLoader) -> Sweep:
    out = request.value("resume") or request.value("out") or request.value("hydra.sweep.dir")
    request = request.without(*command.FOLDER_KEYS)
    hydra_defaults = [f"{key}={value}" for key, value in _HYDRA_DEFAULTS.items() if request.value(key) is None]
    given = [grammar.for_hydra(override, sweep=True) for override in with_init(request.overrides, request.composer)]

    def compose(*more: str) -> DictConfig:
        return loader.load_configuration(request.composer.name, [*hydra_defaults, *given, *more], RunMode.MULTIRUN)

    with request.composer.explaining(request.overrides):
        if out is None:
            _, out = resolvable(compose())  # an experiment may name one
        folder = places.named(out or fresh_name("sweep"))
        if "${" in str(folder.absolute()):
            raise OgiveError(f"Hydra cannot sweep into {folder.absolute()}, which has ${{ in it. Choose another out=.")
        config = compose(f"hydra.sweep.dir={grammar.literal(str(folder.absolute()))}")
        swept_in_config = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
        parsed = OverridesParser.create(loader).parse_overrides([*swept_in_config, *given])
    if config.hydra.launcher["_target_"].endswith("LocalLauncher") and config.hydra.launcher.tasks_per_node > 1:
        raise OgiveError("submitit_local would run each job once per task. Use strategy=ddp trainer.devices=N instead.")
    last_by_key = {override.key_or_group: override for override in parsed if not override.is_hydra_override()}
    return Sweep(request, config, HydraContext(loader, Callbacks(config)), list(last_by_key.values()), folder)


def _grid_jobs(overrides: list[Override]) -> list[list[str]]:
    """Return the overrides of each combination of the swept values."""
    try:
        (jobs,) = BasicSweeper.split_arguments(overrides, max_batch_size=None)
    except HydraException as error:
        raise OgiveError("an interval cannot be swept value by value. Add search=optuna, or list values.") from error
    if not jobs:
        raise OgiveError("this sweep has no jobs: one of its ranges is empty.")
    return jobs
