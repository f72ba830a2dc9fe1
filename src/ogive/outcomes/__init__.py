"""One class for each kind of target, with all that follows from the kind."""

from ogive.outcomes.base import Calibrate, Outcome, on_host
from ogive.outcomes.choosing import better_head, outcome_of
