"""Turns the `trainer.` keys into a Lightning `Trainer` that says nothing of its own."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment

from ogive.core import OgiveError
from ogive.core.arguments import Count, Whole
from ogive.native import NotCompilable, toolchain
from ogive.system import console
from ogive.training.callbacks import refuse_unsupported
from ogive.training.checkpoints import AtomicIO
from ogive.training.recipe import Recipe

_PRECISIONS = {"32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to train. `trainer` holds further arguments of `lightning.Trainer`."""

    recipe: Recipe = field(default_factory=Recipe)
    seed: Whole = 0
    engine: Literal["auto", "fused", "plain"] = "auto"
    guard: Literal["warn", "strict", "off"] = "warn"
    max_epochs: Count | None = None
    max_steps: Count | None = None
    limit_train_batches: Count | float | None = None
    check_val_every_n_epoch: Count | None = None
    accumulate_grad_batches: Count = 1
    fallback: bool = True  # whether the CPU may replace a missing GPU
    shared: bool = False  # whether ranks share the members, as with `strategy=members`
    variants: int = 1  # that the members take in turn
    device_bytes: float | None = None  # that the data may take on the device
    checkpoint: Path | None = None  # read if it exists, and written
    fingerprint: str = ""  # of the data. It is kept in checkpoints, so that a run never resumes on other data
    score: Any = None  # gives val/crps of the members as they are, for callbacks to watch
    trainer: dict[str, Any] = field(default_factory=dict)


def gpus() -> list[str]:
    """Return the kinds of GPU that this machine has."""
    is_available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [kind for kind in is_available if is_available[kind]]


def resolve_accelerator(wanted: Any, fallback: bool = True) -> Any:
    """Return the accelerator that will really be used. With `fallback`, the CPU replaces a missing GPU."""
    present = gpus()
    if wanted == "auto" and present == ["mps"] and _has_compiler():  # compiled steps should beat uncompiled ones there
        return "cpu"
    if wanted in ("auto", "gpu") and present:
        return present[0]
    if wanted in ("gpu", "cuda", "mps") and wanted not in present:
        if not fallback:
            raise OgiveError("no GPU was found, and trainer.fallback=false forbids the CPU. Use trainer=cpu here.")
        console.warn("NO GPU WAS FOUND, so this run trains on the CPU. trainer.fallback=false makes this an error.")
        return "cpu"
    return "cpu" if wanted == "auto" else wanted


def _has_compiler() -> bool:
    try:
        return bool(toolchain.compiler())
    except NotCompilable:
        return False


def build_trainer(settings: Settings) -> lightning.Trainer:
    """Build the trainer from quiet defaults, the user's keys, and what Ogive must decide itself."""
    given = dict(settings.trainer)
    given["accelerator"] = resolve_accelerator(given.get("accelerator", "auto"), settings.fallback)
    if str(given.get("precision", 32)) not in _PRECISIONS:
        raise OgiveError(f"trainer.precision must be 32, bf16-mixed or 16-mixed, not {given['precision']}.")
    callbacks = given.get("callbacks", [])
    refuse_unsupported(callbacks)
    quiet: dict[str, Any] = {
        "devices": 1,
        "logger": False,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "inference_mode": False,
        "use_distributed_sampler": False,
    }
    fixed: dict[str, Any] = {
        "max_epochs": -1,  # the plan ends the run
        "plugins": [AtomicIO(), *given.get("plugins", [LightningEnvironment()])],  # or it would guess a cluster
        "accumulate_grad_batches": settings.accumulate_grad_batches,
    }
    try:
        return lightning.Trainer(**quiet | given | fixed)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise OgiveError(f"the trainer's settings are not usable: {error}") from error


@contextmanager
def refusals_explained() -> Iterator[None]:
    """Report what Lightning refuses during a fit, such as a watch on an unknown metric, as the config's fault."""
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping conditioned on"):
            raise
        raise OgiveError(str(error)) from error


@contextmanager
def lightning_hushed() -> Iterator[None]:
    """Silence Lightning's tips and advice, which assume a `DataLoader` and an optimiser of its own."""
    logs = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    logs += [logging.getLogger(f"{log.name}.utilities.rank_zero") for log in logs]
    reports = [logging.getLogger(f"lightning.pytorch.{name}") for name in ("profilers", "callbacks.model_summary")]
    with warnings.catch_warnings(), ExitStack() as restoring:
        for log in logs + reports:
            restoring.callback(log.setLevel, log.level)
            log.setLevel(logging.INFO if log in reports else logging.ERROR)  # a report comes only if it is asked for
        warnings.filterwarnings("ignore", module=r"lightning\.")
        warnings.filterwarnings("ignore", "RNN module weights are not part")  # the fused step's, on purpose
        yield
