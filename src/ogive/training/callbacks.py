"""What a user's callbacks ask of an engine."""

from collections.abc import Sequence
from typing import Any

import lightning
from lightning.pytorch import callbacks as known

from ogive.core import OgiveError

_OWN_TRAINER = "Use it in your own Trainer, and then ogive.calibrate."
_UNSUPPORTED: dict[Any, str] = {
    (
        known.StochasticWeightAveraging,
        known.WeightAveraging,
    ): "Ogive averages each member's weights itself; set optim.average.",
    known.GradientAccumulationScheduler: "Steps have one size throughout; set trainer.accumulate_grad_batches.",
    known.BatchSizeFinder: "`ogive speed` times several batch sizes.",
    known.LearningRateFinder: "Search optim.lr with -m search=optuna.",
    (known.ModelPruning, known.BaseFinetuning): f"It changes which weights are trained. {_OWN_TRAINER}",
    known.BasePredictionWriter: "A run never calls Trainer.predict; use `ogive predict`.",
}
_WATCHERS = (known.Checkpoint, known.EarlyStopping, known.ProgressBar, known.Timer, known.DeviceStatsMonitor)
_IN_A_STEP = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad")


def refuse_unsupported(callbacks: Sequence[Any]) -> None:
    for callback in callbacks:
        for kinds, advice in _UNSUPPORTED.items():
            if isinstance(callback, kinds):
                raise OgiveError(f"the callback {type(callback).__name__} cannot work in an Ogive run. {advice}")


def _uses(callback: Any, hook: str) -> bool:
    """Whether it does anything there, beyond what Lightning's own watchers do."""
    own = vars(callback).get(hook) or getattr(type(callback), hook)
    is_watching = isinstance(callback, _WATCHERS) and getattr(own, "__module__", "").startswith("lightning.")
    return own is not getattr(lightning.Callback, hook) and not is_watching


def needing_steps(callbacks: Sequence[Any]) -> str | None:
    """Why one of them cannot work with fused steps at all."""
    for callback in callbacks:
        if isinstance(callback, known.LearningRateMonitor | known.SpikeDetection):
            return f"{type(callback).__name__} needs a torch optimiser's steps"
        if hooks := [hook for hook in _IN_A_STEP if _uses(callback, hook)]:
            return f"the callback {type(callback).__name__} uses {hooks[0]}, inside a step"
    return None


def expecting_batches(callbacks: Sequence[Any]) -> str | None:
    """Why one of them may be misled by blocks of steps."""
    for callback in callbacks:
        if hooks := [hook for hook in ("on_train_batch_start", "on_train_batch_end") if _uses(callback, hook)]:
            return f"the callback {type(callback).__name__} uses {hooks[0]}, which the fused engine calls once a block"
    return None


def are_foreign(callbacks: Sequence[Any]) -> bool:
    """Whether any is other than one of Lightning's watchers, and so may do or read anything."""
    return any(
        not (isinstance(each, _WATCHERS) and type(each).__module__.startswith("lightning.")) for each in callbacks
    )


def watch(callbacks: Sequence[Any], metric: str) -> bool:
    return are_foreign(callbacks) or any(getattr(callback, "monitor", None) == metric for callback in callbacks)
