"""One class for each kind of target, with all that follows from the kind."""

from ogive.outcomes.backend import TorchBackend
from ogive.outcomes.base import Calibrate, Outcome, Presentation
from ogive.outcomes.choosing import better_head, outcome_of
