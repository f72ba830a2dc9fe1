"""Everything around a run: its folder, its processes, and what is left when it fails."""

import importlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ogive.config import flat
from ogive.config.interpolation import placed
from ogive.config.job import Job
from ogive.config.overrides import OUT, resume_key
from ogive.core import OgiveError
from ogive.model import Fitted, Model, store
from ogive.plugin import registry
from ogive.run import folder, targets, workers
from ogive.run.pipeline import run
from ogive.system import console, ranks, signals
from ogive.training import Diverged

_Fold = tuple[int, int] | None
_Packed = tuple[str, bytes, dict[str, Any]]  # a model, as it passes between processes


def launch(job: Job, fold: _Fold = None) -> Model:
    return Model(fitted(job, fold))


def fitted(job: Job, fold: _Fold = None) -> Fitted:
    """Train as `job` says: here, in new worker processes, or as one rank of torchrun or srun. All return the model."""
    place = ranks.place() if job.is_distributed else None
    out, is_resumed = job.out, bool(job.config.get("resume"))
    with ranks.together(place), ExitStack() as stack:
        if out and ranks.agreed(is_resumed and folder.is_finished(out)):
            console.note(f"{out} has finished already; there is nothing to resume.")
            return store.load(out)
        if out:
            stack.enter_context(signals.advising(f"Carry on with: ogive train {resume_key(out)}"))
        if out and ranks.is_first():
            stack.enter_context(folder.claimed(out, job.config))
        if len(jobs := job.each_target()) > 1:
            return targets.run_each(job, fold, fitted)
        (job,) = jobs
        if any(OUT in str(value) for value in flat(job.config).values()):  # config.yaml keeps ${out}, to be repeated
            job = replace(job, config=placed(job.config, out))
        ranks.agreed(None)
        try:
            if not job.is_distributed:
                return run(job, fold)  # type: ignore[return-value]
            return store.unpack(*(ranks.agreed(_trained(job, fold)) if place else _in_workers(job, fold)))  # type: ignore[misc]
        except Diverged:
            if out and ranks.is_first():  # resuming would only diverge again
                folder.checkpoint(out).unlink(missing_ok=True)
            raise


def _in_workers(job: Job, fold: _Fold) -> _Packed | None:
    if job.callbacks or job.loggers:
        raise OgiveError(
            "this strategy starts new processes, which cannot share the objects in callbacks= or logger=. "
            "Name their classes in overrides=, or start the script with torchrun."
        )
    catalog = registry.discover()
    groups = [group for group in ("model", "head", "data") if "name" in job.config[group]]
    plugins = [catalog.find(group, job.config[group]["name"]) for group in groups]
    for plugin in plugins:
        if plugin.cls.__module__ == "__main__":
            raise OgiveError(
                f'this strategy starts new processes, which cannot import the {plugin.group} "{plugin.name}" from a '
                "script or notebook. Move it to plugins/, or start the script with torchrun."
            )
    modules = [plugin.cls.__module__ for plugin in plugins if not plugin.is_loose]
    count = job.processes()
    return workers.call(partial(_trained, job, fold, modules), count, max(1, torch.get_num_threads() // count))


def _trained(job: Job, fold: _Fold, modules: Sequence[str] = ()) -> _Packed | None:
    for module in modules:
        importlib.import_module(module)
    model = run(job, fold)
    return None if model is None else (*store.pack(model), model.metrics)
