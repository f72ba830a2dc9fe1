"""The kinds of component, in the order in which they are mixed."""

from collections.abc import Sequence

from ogive.ensemble.component import Component, TrainedRun
from ogive.ensemble.floor import Constant, SparseLinear
from ogive.ensemble.kernel import Kernel
from ogive.ensemble.members import Members
from ogive.ensemble.prior import TunedPrior
from ogive.ensemble.trees import Trees

KINDS: list[type[Component]] = [Members, TunedPrior, Trees, Kernel, SparseLinear, Constant]
COMPONENT_KEYS = tuple(dict.fromkeys(kind.key for kind in KINDS if kind.key))


def inherited_keys(components: Sequence[Component]) -> dict[str, bool]:
    """The keys of a run that starts from a model. It goes on with a pretrained component only if the model has one."""
    kinds = {type(component) for component in components}
    return {kind.key: kind in kinds for kind in KINDS if kind.key and kind.is_pretrained}


def fit_components(run: TrainedRun) -> list[Component]:
    """One component of each kind that suits the run."""
    return [component for kind in KINDS if (component := kind.fit(run))]
