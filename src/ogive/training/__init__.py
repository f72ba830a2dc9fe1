"""The engines, the members, checkpoints and the device guard."""

from ogive.training import setup
from ogive.training.fitting import Training, fit
from ogive.training.guard import device_faults
from ogive.training.members import twin_of
from ogive.training.recipe import Recipe
from ogive.training.setup import Settings, resolve_accelerator
from ogive.training.supervisor import Diverged, using_weights
