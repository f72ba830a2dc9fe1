"""Everything around a run: its folder, its processes, and what is left when it fails."""

import importlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch

from ogive.config import flat
from ogive.config.interpolation import placed
from ogive.config.job import Job
from ogive.config.overrides import OUT_MARK, resume_key
from ogive.config.strategies import process_count
from ogive.core import OgiveError
from ogive.model import Model, Targets, store
from ogive.plugin import registry
from ogive.run import folder, targets, workers
from ogive.run.pipeline import run
from ogive.system import console, ranks, signals
from ogive.training import Diverged

_Fold = tuple[int, int] | None  # in a backtest, the fold's index and the number of folds
_PackedModel = tuple[str, bytes, dict[str, Any]]  # the arguments of `store.unpack`, which can pass between processes


def launch(job: Job, fold: _Fold = None) -> Model:
    """Train as `job` says, and return the public `Model`."""
    return Model(fitted(job, fold))


def fitted(job: Job, fold: _Fold = None) -> Targets:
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
            return targets.run_each(job, fold, fitted)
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
    """Start a process for each device, and share this process's threads among them."""
    if job.callbacks or job.loggers:
        raise OgiveError(
            "this strategy starts new processes, which cannot share the objects in callbacks= or logger=. "
            "Name their classes in overrides=, or start the script with torchrun."
        )
    modules = _plugin_modules(job)
    count = process_count(job.checked_settings().trainer)
    threads_each = max(1, torch.get_num_threads() // count)
    return workers.call(partial(_run_as_rank, job, fold, modules), count, threads_each)


def _plugin_modules(job: Job) -> list[str]:
    """List the modules that a new process must import to have the job's plugins. It finds loose files by itself."""
    catalog = registry.discover()
    groups = [group for group in ("model", "head", "data") if "name" in job.config[group]]
    plugins = [catalog.find(group, job.config[group]["name"]) for group in groups]
    for plugin in plugins:
        if plugin.cls.__module__ == "__main__":
            raise OgiveError(
                f'this strategy starts new processes, which cannot import the {plugin.group} "{plugin.name}" from a '
                "script or notebook. Move it to plugins/, or start the script with torchrun."
            )
    return [plugin.cls.__module__ for plugin in plugins if not plugin.is_loose]


def _run_as_rank(job: Job, fold: _Fold, plugin_modules: Sequence[str] = ()) -> _PackedModel | None:
    """Do one rank's part of the run. Only the first rank returns the model."""
    for module in plugin_modules:
        importlib.import_module(module)
    model = run(job, fold)
    return None if model is None else (*store.pack(model), model.metrics)
