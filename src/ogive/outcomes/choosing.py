"""Which head a kind of outcome gets, and which class then reads it."""

from ogive.data import Prepared
from ogive.encoding import Codec
from ogive.heads import Discrete, Head, Point
from ogive.outcomes.base import Outcome
from ogive.outcomes.discrete import Binary, Count
from ogive.outcomes.real import Positive, Real, RoundedCount
from ogive.scoring import Baselines

_LARGEST = 10_000  # median count whose likelihood float32 can hold
_RARE = 20  # the mean count up to which a likelihood is used, where there are zeros


def outcome_of(codec: Codec, head: Head) -> Outcome:
    if codec.transform.kind == "count":
        return Count(codec) if isinstance(head, Discrete) else RoundedCount(codec)
    return {"real": Real, "positive": Positive, "binary": Binary}[codec.transform.kind](codec)


def better_head(usual: type[Head], data: Prepared) -> str | None:
    """The name of the head that the outcome asks for in place of the model's `usual` one, if any."""
    transform = data.codec.transform
    if transform.kind == "binary":
        return "bernoulli"
    if transform.censored or transform.kind not in usual.outcomes:
        return "bernstein" if usual is Point or transform.kind not in usual.outcomes else None
    if transform.kind != "count" or issubclass(usual, Discrete):
        return None
    counts = data.source.tensors["marks"][..., 0].flatten()
    counts = counts[data.source.tensors["weight"].flatten() > 0] if "weight" in data.source.tensors else counts
    is_rare = counts.mean() <= _RARE and (counts == 0).float().mean() >= 0.01
    above = counts[counts > 0].sort().values
    is_wild = len(above) > 0 and (
        above[-1 - len(above) // 300] > 12 * above[len(above) * 9 // 10] or above.median() > _LARGEST
    )
    return "negbin" if (is_rare or transform.exposure) and not is_wild and Baselines(data).dispersion() > 0.9 else None
