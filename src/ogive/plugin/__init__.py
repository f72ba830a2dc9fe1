"""The base LightningModules and the registry."""

from ogive.plugin import registry
from ogive.plugin.blueprint import Blueprint, blank_inputs
from ogive.plugin.module import (
    Module,
    SeriesModule,
    TableModule,
    outcomes_of,
    overrides_only_loss,
    own_hooks,
    prediction,
    promises_monotone,
    weighted_losses,
)
from ogive.plugin.progress import at_step
from ogive.plugin.registry import Plugin, register
