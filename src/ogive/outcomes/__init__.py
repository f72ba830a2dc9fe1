"""One class for each kind of target, with all that follows from the kind."""

from ogive.outcomes.real import Real
