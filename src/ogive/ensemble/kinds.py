"""The kinds of component, in the order in which they are mixed."""

from ogive.ensemble.component import Component, TrainedRun
from ogive.ensemble.members import Members
from ogive.ensemble.prior import TunedPrior

KINDS: list[type[Component]] = [Members, TunedPrior]
COMPONENT_KEYS = (TunedPrior.kind,)  # the config's top-level keys, each of which turns on the kind of its name


def fit_components(run: TrainedRun) -> list[Component]:
    """One component of each kind that suits the run."""
    return [component for kind in KINDS if (component := kind.fit(run))]
