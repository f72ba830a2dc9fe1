"""Trains the members of an ensemble. Start reading at `fitting.py`.

Shapes use these letters: M is the members, B the examples in a batch, and S the steps in a block.
"""

from ogive.training import setup
from ogive.training.fitting import Training, fit
from ogive.training.guard import device_faults
from ogive.training.members import twin_of
from ogive.training.recipe import Recipe
from ogive.training.setup import Settings, resolve_accelerator
from ogive.training.supervisor import Diverged
from ogive.training.trainer import Trainer
