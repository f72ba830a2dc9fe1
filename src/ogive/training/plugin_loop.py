"""Serves a plugin that overrides Lightning's hooks, and so is given to the trainer itself, in place of an engine."""

from collections.abc import Iterator
from typing import Any

from ogive.core import Batch
from ogive.training.feed import Feed
from ogive.training.plain import BatchLoader, can_fuse_optimizer
from ogive.training.recipe import Recipe


def lend_optimizer(plugin: Any, trainer: Any, recipe: Recipe) -> None:
    """Give a plugin that has no optimiser the optimiser and the clipping that `optim.` describes."""
    plugin.configure_optimizers = lambda: recipe.optimizer(plugin.parameters(), can_fuse_optimizer(trainer))
    if plugin.automatic_optimization and recipe.clip:
        trainer.gradient_clip_val = recipe.clip


def loaders(feed: Feed) -> dict[str, Any]:
    """Return the arguments of `Trainer.fit` that give the plugin one member's batches."""
    return {"train_dataloaders": BatchLoader(feed, single_member=True), "val_dataloaders": _HeldOutLoader(feed)}


class _HeldOutLoader:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __iter__(self) -> Iterator[Batch]:
        return self._feed.examples(self._feed.sampler.held_out[0])
