"""Everything around a run: its folder, its processes, and what is left when it fails."""

import importlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import torch

from ogive.config import flat
from ogive.config.interpolation import placed
from ogive.config.job import BaseJob, Job
from ogive.config.module_job import ModuleJob
from ogive.config.overrides import OUT_MARK, resume_key
from ogive.config.strategies import process_count
from ogive.core import OgiveError
from ogive.model import Targets, store
from ogive.plugin import registry
from ogive.run import folder, module_run, targets, workers
from ogive.run.pipeline import run
from ogive.system import console, ranks, signals
from ogive.training import Diverged

_Fold = tuple[int, int] | None  # in a backtest, the fold's index and the number of folds
_PackedModel = tuple[str, bytes, dict[str, Any]]  # the arguments of `store.unpack`, which can pass between processes
_Result = TypeVar("_Result")


def metrics_of(job: Job | ModuleJob) -> dict[str, Any]:
    """Train as either kind of job says, and return what its metrics.json holds."""
    return _fit_module(job) if isinstance(job, ModuleJob) else launch(job).metrics


def _fit_module(job: ModuleJob) -> dict[str, Any]:
    """Train a plain LightningModule: here, in new worker processes, or as one rank of torchrun or srun."""
    out, place = cast(Path, job.out), ranks.place() if job.is_distributed else None
    with ranks.together(place), ExitStack() as stack:
        if ranks.agreed(module_run.has_nothing_left(job, out)):
            console.note(f"{out} has finished already. To train it further, raise trainer.max_epochs or max_steps.")
            return store.metrics(out)
        stack.enter_context(signals.advising(f"Carry on with: ogive train {resume_key(out)}"))
        if ranks.is_first():
            stack.enter_context(folder.claimed(out, job.config))
        ranks.agreed(None)  # the other ranks wait until the first has the folder
        train = partial(module_run.run, job, out)
        return _in_workers(job, train) if job.is_distributed and not place else train()


def launch(job: Job, fold: _Fold = None) -> Targets:
    """Train as `job` says: here, in new worker processes, or as one rank of torchrun or srun. All return the model."""
    place = ranks.place() if job.is_distributed else None
    with ranks.together(place), ExitStack() as stack:
        if out := job.out:
            if ranks.agreed(bool(job.config.get("resume")) and folder.is_finished(out)):
                console.note(f"{out} has finished already; there is nothing to resume.")
                return store.load(out)
            stack.enter_context(signals.advising(f"Carry on with: ogive train {resume_key(out)}"))
            if ranks.is_first():
                stack.enter_context(folder.claimed(out, job.config))
        jobs = job.each_target()
        if len(jobs) > 1:
            return targets.run_each(job, fold, launch)
        return _fit_one_target(jobs[0], fold, is_a_rank=place is not None)


def _fit_one_target(job: Job, fold: _Fold, is_a_rank: bool) -> Targets:
    """Train in a folder that has been claimed."""
    # Only now, since config.yaml keeps ${out} so that a repeated run writes in its own folder.
    if any(OUT_MARK in str(value) for value in flat(job.config).values()):
        job = replace(job, config=placed(job.config, job.out))
    ranks.agreed(None)  # the other ranks wait until the first has the folder
    try:
        if not job.is_distributed:
            return cast(Targets, run(job, fold))
        packed = ranks.agreed(_run_as_rank(job, fold)) if is_a_rank else _run_in_workers(job, fold)
        return store.unpack(*cast(_PackedModel, packed))
    except Diverged:
        if job.out and ranks.is_first():  # resuming would only diverge again
            folder.checkpoint(job.out).unlink(missing_ok=True)
        raise


def _run_in_workers(job: Job, fold: _Fold) -> _PackedModel | None:
    if job.callbacks or job.loggers:
        raise OgiveError(
            "this strategy starts new processes, which cannot share the objects in callbacks= or logger=. "
            "Name their classes in overrides=, or start the script with torchrun."
        )
    return _in_workers(job, partial(_run_as_rank, job, fold))


def _in_workers(job: BaseJob, function: Callable[[], _Result]) -> _Result:
    """Call the function in a new process for each device, and share this process's threads among them."""
    modules = _plugin_modules(job)
    count = process_count({key: value for key, value in job.config["trainer"].items() if value is not None})
    threads_each = max(1, torch.get_num_threads() // count)
    return workers.call(partial(_after_importing, modules, function), count, threads_each)


def _after_importing(modules: Sequence[str], function: Callable[[], _Result]) -> _Result:
    for module in modules:
        importlib.import_module(module)
    return function()


def _plugin_modules(job: BaseJob) -> list[str]:
    """List the modules that a new process must import to have the job's plugins. It finds loose files by itself."""
    catalog = registry.discover()
    groups = [group for group in ("model", "head", "data") if "name" in job.config.get(group, {})]
    plugins = [catalog.find(group, job.config[group]["name"]) for group in groups]
    for plugin in plugins:
        if plugin.cls.__module__ == "__main__":
            raise OgiveError(
                f'this strategy starts new processes, which cannot import the {plugin.group} "{plugin.name}" from a '
                "script or notebook. Move it to plugins/, or start the script with torchrun."
            )
    return [plugin.cls.__module__ for plugin in plugins if not plugin.is_loose]


def _run_as_rank(job: Job, fold: _Fold) -> _PackedModel | None:
    """Do one rank's part of the run. Only the first rank returns the model."""
    model = run(job, fold)
    return None if model is None else (*store.pack(model), model.metrics)
