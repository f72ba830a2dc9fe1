"""Finds what rules fused steps out, as far as can be told before a step has run."""

import inspect
from collections.abc import Sequence
from typing import Any

import lightning
from lightning.pytorch.plugins import MixedPrecision, Precision
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden

from ogive.training import callbacks, lightning_private
from ogive.training.optimizers import why_not_traceable

_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_TRAINING_HOOKS = (
    *callbacks.HOOKS_AROUND_A_BATCH,
    *callbacks.HOOKS_IN_A_STEP,
    *_TRANSFER_HOOKS,
    "backward",
    "optimizer_step",
    "optimizer_zero_grad",
    "configure_gradient_clipping",
    "clip_gradients",
    "log",
)
_VALIDATION_HOOKS = ("on_validation_batch_start", "on_validation_batch_end")


def to_training(trainer: Any) -> str | None:
    module, precision = trainer.lightning_module, trainer.precision_plugin
    is_bfloat16_on_gpu = trainer.precision == "bf16-mixed" and trainer.strategy.root_device.type == "cuda"
    if type(trainer.strategy) is not SingleDeviceStrategy:
        return f"{type(trainer.strategy).__name__} needs Lightning's own backward pass"
    if type(precision) is not (MixedPrecision if is_bfloat16_on_gpu else Precision):
        return f"precision={trainer.precision!r} is not compiled on this device"
    if not isinstance(trainer.profiler, PassThroughProfiler) or lightning_private.detects_anomalies(trainer):
        return "a profiler, or detect_anomaly, must see each operation"
    if lightning_private.is_torch_compiled(module):
        return "the module has been through torch.compile"
    if not module.automatic_optimization:
        return f"{type(module).__name__} uses manual optimisation{_place_of(module.training_step)}"
    hook = _takes_an_iterator(module.training_step) or _hook_in(trainer, _TRAINING_HOOKS)
    if reason := why_not_traceable(trainer.optimizers[0]):
        return hook or f"{reason}{_place_of(module.configure_optimizers)}"
    return hook


def to_validation(trainer: Any) -> str | None:
    return _takes_an_iterator(trainer.lightning_module.validation_step) or _hook_in(trainer, _VALIDATION_HOOKS)


def _takes_an_iterator(step: Any) -> str | None:
    takes_one = "dataloader_iter" in inspect.signature(step).parameters
    return f"{step.__name__} fetches its own batches{_place_of(step)}" if takes_one else None


def _hook_in(trainer: Any, hooks: Sequence[str]) -> str | None:
    """Name the first of these hooks that the module, the DataModule or a callback uses."""
    module, data = trainer.lightning_module, trainer.datamodule
    for hook in hooks:
        users = [module] if is_overridden(hook, module) else []
        if hook in _TRANSFER_HOOKS and is_overridden(hook, data):
            users.append(data)
        if hasattr(lightning.Callback, hook):
            users += [callback for callback in trainer.callbacks if callbacks.acts_in(callback, hook)]
        if users:
            return f"{type(users[0]).__name__}.{hook} must see every batch{_place_of(getattr(users[0], hook))}"
    return None


def _place_of(method: Any) -> str:
    code = getattr(inspect.unwrap(method), "__code__", None)
    return f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
