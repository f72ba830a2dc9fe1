"""Everything around a run: its folder, its processes, and what is left when it fails."""

import importlib
from contextlib import ExitStack
from functools import partial

import torch

from ogive import _console, _folder, _ranks, _registry, _signals, _workers
from ogive._config.job import Job
from ogive._errors import OgiveError
from ogive._model import Model, load
from ogive._run import run
from ogive.training.supervisor import Diverged

_Fold = tuple[int, int] | None


def launch(job: Job, fold: _Fold = None) -> Model:
    """Train as `job` says: here, in new worker processes, or as one rank of torchrun or srun. All return the model."""
    place = _ranks.place() if job.is_distributed else None
    out, is_resumed = job.out, bool(job.config.get("resume"))
    with _ranks.together(place), ExitStack() as stack:
        if out and _ranks.agreed(is_resumed and _folder.is_finished(out)):
            _console.note(f"{out} has finished already; there is nothing to resume.")
            return load(out)
        if out:
            stack.enter_context(_signals.advising(f"Carry on with: ogive train {_folder.resume_key(out)}"))
        if out and _ranks.is_first():
            stack.enter_context(_folder.claimed(out, job.config))
        _ranks.agreed(None)
        try:
            if not job.is_distributed:
                return run(job, fold)  # type: ignore[return-value]
            return _ranks.agreed(run(job, fold)) if place else _in_workers(job, fold)  # type: ignore[return-value]
        except Diverged:
            if out and _ranks.is_first():  # resuming would only diverge again
                _folder.checkpoint(out).unlink(missing_ok=True)
            raise


def _in_workers(job: Job, fold: _Fold) -> Model | None:
    catalog = _registry.discover()
    plugins = [catalog.find(group, job.config[group]["name"]) for group in ("model", "head")]
    for plugin in plugins:
        if plugin.cls.__module__ == "__main__":
            raise OgiveError(
                f'strategy=ddp starts new processes, which cannot import the {plugin.group} "{plugin.name}" from a '
                "script or notebook. Move it to plugins/, or start the script with torchrun."
            )
    modules = [plugin.cls.__module__ for plugin in plugins if not plugin.is_loose]
    count = job.processes()
    return _workers.call(partial(_as_rank, job, fold, modules), count, max(1, torch.get_num_threads() // count))


def _as_rank(job: Job, fold: _Fold, modules: list[str]) -> Model | None:
    for module in modules:
        importlib.import_module(module)
    return run(job, fold)
