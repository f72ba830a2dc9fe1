"""Finds out what a user's callbacks need from an engine."""

from collections.abc import Sequence
from typing import Any

import lightning
from lightning.pytorch import callbacks as builtin

from ogive.core import OgiveError

_AVERAGERS = (builtin.StochasticWeightAveraging, builtin.WeightAveraging)
_FREEZERS = (builtin.ModelPruning, builtin.BaseFinetuning)
_ADVICE_FOR_UNSUPPORTED: dict[Any, str] = {
    _AVERAGERS: "Ogive averages each member's weights itself; set optim.average.",
    builtin.GradientAccumulationScheduler: "Steps have one size throughout; set trainer.accumulate_grad_batches.",
    builtin.BatchSizeFinder: "`ogive speed` times several batch sizes.",
    builtin.LearningRateFinder: "Search optim.lr with -m search=optuna.",
    _FREEZERS: "It changes which weights are trained. Use it in your own Trainer, and then ogive.calibrate.",
    builtin.BasePredictionWriter: "A run never calls Trainer.predict; use `ogive predict`.",
}
# These only look at a run, and do not mind whether a batch is one step or a block of them.
_WATCHERS = (
    builtin.Checkpoint,
    builtin.EarlyStopping,
    builtin.ProgressBar,
    builtin.Timer,
    builtin.DeviceStatsMonitor,
    builtin.LearningRateMonitor,
)
HOOKS_IN_A_STEP = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad")
HOOKS_AROUND_A_BATCH = ("on_train_batch_start", "on_train_batch_end")


def refuse_unsupported(callbacks: Sequence[Any]) -> None:
    """Raise an error for a callback that neither engine can serve."""
    for callback in callbacks:
        for kinds, advice in _ADVICE_FOR_UNSUPPORTED.items():
            if isinstance(callback, kinds):
                raise OgiveError(f"the callback {type(callback).__name__} cannot work in an Ogive run. {advice}")


def why_steps_are_needed(callbacks: Sequence[Any]) -> str | None:
    """Say why one of the callbacks cannot work with fused steps at all, if that is so."""
    for callback in callbacks:
        name = type(callback).__name__
        if isinstance(callback, builtin.LearningRateMonitor | builtin.SpikeDetection):
            return f"{name} needs a torch optimiser's steps"
        for hook in HOOKS_IN_A_STEP:
            if acts_in(callback, hook):
                return f"the callback {name} uses {hook}, inside a step"
    return None


def why_blocks_may_mislead(callbacks: Sequence[Any]) -> str | None:
    """Say why one of the callbacks may take a block of steps for a single batch, if that is so."""
    for callback in callbacks:
        for hook in HOOKS_AROUND_A_BATCH:
            if acts_in(callback, hook):
                return f"the callback {type(callback).__name__} uses {hook}, which the fused engine calls once a block"
    return None


def may_do_anything(callbacks: Sequence[Any]) -> bool:
    """Tell whether any callback is other than one of Lightning's watchers, and so may change or read anything."""
    return not all(isinstance(callback, _WATCHERS) and _is_lightnings(type(callback)) for callback in callbacks)


def may_read(callbacks: Sequence[Any], metric: str) -> bool:
    """Tell whether any callback may read that metric."""
    return may_do_anything(callbacks) or any(getattr(callback, "monitor", None) == metric for callback in callbacks)


def acts_in(callback: Any, hook: str) -> bool:
    """Tell whether the callback does anything in that hook, beyond what Lightning's watchers do."""
    method = vars(callback).get(hook) or getattr(type(callback), hook)
    is_overridden = method is not getattr(lightning.Callback, hook)
    only_watches = isinstance(callback, _WATCHERS) and _is_lightnings(method)
    return is_overridden and not only_watches


def _is_lightnings(definition: Any) -> bool:
    return getattr(definition, "__module__", "").startswith("lightning.")
