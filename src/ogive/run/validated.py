"""What a run adds to the checkpoints that a user's callback keeps, so that `ogive.load` can make models of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import lightning
from lightning.pytorch.callbacks import Checkpoint

from ogive.plugin import Module
from ogive.training import Settings

KEY = "ogive_validated"


class Validated(lightning.Callback):
    """Adds the weights that the last validation saw to a checkpoint, when they are what it was kept for.

    Those are running averages. Whether `state_dict` holds them or the raw weights depends on the hook that saves it.
    """

    def __init__(self, members: Sequence[Module], is_monitored: bool) -> None:
        self._members, self._is_monitored = members, is_monitored
        self._weights: list[dict[str, Any]] | None = None
        self._step = -1

    def on_validation_epoch_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            self._weights = [{name: x.clone() for name, x in each.state_dict().items()} for each in self._members]
            self._step = trainer.global_step

    def on_save_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self._weights if self._is_monitored or self._step == trainer.global_step else None

    def on_load_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self._weights = checkpoint.get(KEY)


def noting_validated(settings: Settings, members: Sequence[Module]) -> Settings:
    """With `Validated` among the callbacks, if one of them keeps checkpoints."""
    callbacks = settings.trainer.get("callbacks") or []
    monitors = [getattr(each, "monitor", None) for each in callbacks if isinstance(each, Checkpoint)]
    if not monitors:
        return settings
    validated = Validated(members, all(str(monitor).startswith("val") for monitor in monitors))
    return replace(settings, trainer=settings.trainer | {"callbacks": [*callbacks, validated]})
