"""Lightning's trainer, whose loops take a block of fused steps wherever nothing looks at the single batches."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, get_args

from ogive.core import OgiveError, suggestion
from ogive.training import lightning_private
from ogive.training.members import pin_recurrent_weights
from ogive.training.trainer import obstacles
from ogive.training.trainer.fusion import Fusion
from ogive.training.trainer.loops import TrainingLoop, ValidationLoop

EngineName = Literal["auto", "fused", "plain"]


class Trainer(lightning_private.SurroundedTrainer):
    """A `lightning.Trainer` whose `fit` runs a small module many times as fast, by compiling its steps.

    Args:
        engine: "auto" compiles a run that is long enough to repay it. What cannot be compiled runs as ordinary
            Lightning, after a warning that says why. "fused" compiles whatever the length, and makes that warning an
            error. "plain" is Lightning itself.
        arguments: any of those of `lightning.Trainer`.

    Attributes:
        engine: after `fit`, the one that ran: "fused" or "plain".

    Example:
        >>> trainer = ogive.Trainer(max_epochs=20)  # in place of lightning.Trainer(max_epochs=20)
    """

    def __init__(self, *, engine: EngineName = "auto", **arguments: Any) -> None:
        if engine not in get_args(EngineName):
            raise OgiveError(f"engine={engine!r} is unknown. {suggestion(str(engine), get_args(EngineName))}")
        super().__init__(**arguments)
        self._wanted_engine = engine
        self.engine = "plain"

    @contextmanager
    def around_fit(self) -> Iterator[None]:
        """Put the fused loops in place of Lightning's for one `fit`."""
        self.engine = "plain"
        with ExitStack() as stack:
            if self._wanted_engine != "plain":
                self._intercept(stack)
            yield

    def _intercept(self, stack: ExitStack) -> None:
        is_forced = self._wanted_engine == "fused"
        training = Fusion(self, "training", is_forced)
        if obstacle := obstacles.to_training(self):
            training.give_up(obstacle)
            return
        stack.callback(pin_recurrent_weights, [self.lightning_module], pinned=False)
        stack.callback(lambda: setattr(self, "engine", "fused" if training.kinds else "plain"))
        stack.callback(training.close)
        stack.enter_context(lightning_private.intercepted_training(self, TrainingLoop(self, training)))

        validation = Fusion(self, "validation", is_forced, follows=training)
        validation.obstacle = obstacles.to_validation(self)
        stack.callback(validation.close)
        stack.enter_context(lightning_private.intercepted_validation(self, ValidationLoop(self, validation, training)))
