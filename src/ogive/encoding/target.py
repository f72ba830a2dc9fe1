"""The target's way to the network's scale, and back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ogive.core import listing
from ogive.core.arguments import Positive
from ogive.encoding.columns import center_and_scale, scaled
from ogive.encoding.outcome_rules import RULES, Bounds, OutcomeName, OutcomeRules
from ogive.encoding.plain_bounds import plain_bounds
from ogive.system import mapped

_LARGEST_LOG = 300  # whose exponential, even squared, stays within float64
_OFFSET_SAMPLE, _HURDLE_SAMPLE = 20_000, 5000  # rows that are looked at; more would not change the choice


@dataclass(frozen=True)
class TargetScale:
    """Takes the target to the network's scale and back."""

    center: float = 0.0
    scale: Positive = 1.0

    @classmethod
    def fit(cls, values: np.ndarray) -> "TargetScale":
        if values.min() == values.max():  # whatever the network says, the answer is that constant
            return cls(float(values[0]), 1e-9 * max(abs(float(values[0])), 1.0))
        return cls(*center_and_scale(values))

    def encode(self, values: np.ndarray) -> np.ndarray:
        return scaled(values, self.center, self.scale)

    def restore(self, values: Any) -> Any:
        """From a float64 array or tensor."""
        return values * self.scale + self.center


@dataclass(frozen=True)
class Observed:
    """The target of each row or step, in its own units."""

    values: np.ndarray  # float64, NaN where missing; 1 for yes and 0 for no
    exposure: np.ndarray | None = None
    censored: np.ndarray | None = None  # 1 where the outcome is at least the value

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Observed":
        return Observed(*(None if part is None else function(part) for part in vars(self).values()))  # type: ignore[arg-type]

    def __getitem__(self, rows: Any) -> "Observed":
        return self.map(lambda part: part[rows])


@dataclass(frozen=True)
class Transform:
    """The kind of outcome, and what the network learns of it: log(amount + offset), for one unit of exposure.

    The defaults leave a real number as it is.
    """

    kind: OutcomeName = "real"
    exposure: str | None = None  # this and the next are columns
    censored: str | None = None
    labels: tuple[str, str] | None = None  # of no and yes, unless they are 0 and 1
    floor: float = 0.0  # an amount is the outcome less this
    offset: Positive | None = None  # None for no logarithm
    hurdle: float | None = None  # see `Spec`
    link: tuple[float, float] = (0.0, 1.0)
    seen_bounds: Bounds = (None, None)  # that predictions keep to. Unlike the user's, they refuse no outcome
    classes: tuple[str, ...] = ()  # their names. An outcome is its class's place among them
    shares: tuple[Positive, ...] = ()  # of each class in training
    has_events: bool = False  # whether the factor of a series' events multiplies its exposure, which is otherwise 1

    def __post_init__(self) -> None:
        if (self.kind == "classes") != bool(self.classes) or len(self.shares) not in (0, len(self.classes)):
            raise ValueError("the classes do not match the outcome")

    @property
    def rules(self) -> OutcomeRules:
        return RULES[self.kind]

    @property
    def is_exposed(self) -> bool:
        return bool(self.exposure or self.has_events)

    @property
    def is_plain(self) -> bool:
        """Whether the scaled target says all that there is to know of an outcome."""
        return self.rules.is_default and not (self.is_exposed or self.censored)

    def __str__(self) -> str:
        if self.classes:
            return f"classes, one of {listing(self.classes)}"
        zeros_at = None if self.hurdle is None else self.floor
        details = self.rules.details(self.labels, self.offset is not None, zeros_at)
        return ", ".join([self.kind, *details, *filter(None, [self.bounds_in_words])])

    @property
    def bounds_in_words(self) -> str:
        """The bounds that the data plainly has, apart from the floor that every amount has."""
        lower, upper = self.seen_bounds
        if upper is not None:
            return f"at most {upper:g}" if lower is None else f"from {lower:g} to {upper:g}"
        return "" if lower is None or (self.rules.is_amount and lower == self.floor) else f"at least {lower:g}"

    def fitted(self, observed: Observed, forecasts: bool, scaled: bool) -> "Transform":
        """This transform, fitted to the training rows. Without `scaled`, there is neither a logarithm nor a hurdle."""
        if self.classes:
            counts = np.bincount(observed.values.astype(np.int64), minlength=len(self.classes)) + 0.5
            return replace(self, shares=tuple((counts / counts.sum()).tolist()))
        values = observed.values - self.floor
        exposure = np.ones(len(values)) if observed.exposure is None else observed.exposure
        result, is_any = replace(self, link=self.rules.link(values, exposure, forecasts)), values > 0
        if scaled and not (forecasts or self.exposure or self.censored):
            result = replace(result, seen_bounds=plain_bounds(observed.values))
        if not (self.rules.is_amount and scaled and is_any.any()):
            return result
        if not is_any.all():
            result = replace(result, hurdle=_hurdle(is_any, observed.exposure))
        return replace(result, offset=result.fitted_offset(result.amounts(observed[is_any]), exposure))

    def allowing(self, values: np.ndarray) -> "Transform":
        """Without any seen bound that these outcomes pass. It is for training a model further."""
        lower, upper = self.seen_bounds
        lower = None if lower is not None and (values < lower).any() else lower
        upper = None if upper is not None and (values > upper).any() else upper
        return replace(self, seen_bounds=(lower, upper))

    def fitted_offset(self, amounts: np.ndarray, exposure: np.ndarray) -> float:
        """The offset that suits these amounts, which are all above zero."""
        least, lowest_tenth = 0.0, float(np.quantile(amounts, 0.1))
        if self.rules.is_whole:  # a count's noise reaches down to -0.5
            least = 1 / float(np.median(self.factor(exposure)))
        elif self.hurdle is not None:  # beside zeros, a logarithm would spend the network on the tiniest amounts
            least = min(10 * lowest_tenth, float(np.median(amounts)))
        # The shape of censored values is not the outcome's, and durations nearly always suit a logarithm.
        return max(0.1 * lowest_tenth if self.censored else best_offset(amounts), least)

    def factor(self, exposure: Any) -> Any:
        """What an amount is multiplied by: the exposure, or behind a hurdle, the events to expect if there is any."""
        if self.hurdle is None:
            return exposure
        events = math.exp(self.hurdle) * exposure + 1e-6
        return events / (1 - math.e**-events)

    def amounts(self, observed: Observed) -> np.ndarray:
        """The outcomes above the floor, for one unit of exposure."""
        amounts = observed.values - self.floor
        return amounts if observed.exposure is None else amounts / np.maximum(self.factor(observed.exposure), 1e-300)

    def learned(self, observed: Observed) -> np.ndarray:
        """What is then centred and scaled. Noise makes a count continuous (Machado and Santos Silva 2005)."""
        if self.offset is None:
            return observed.values if observed.exposure is None else self.amounts(observed)
        if self.rules.is_whole:
            noise = np.random.default_rng(0).random(len(observed.values))
            noise = noise if observed.censored is None else noise * (1 - observed.censored)
            observed = replace(observed, values=observed.values + noise - 0.5)
        return np.log(self.amounts(observed).clip(0) + self.offset)

    def restored(self, learned: Any, exposure: Any) -> Any:
        """The inverse of `learned`, for tensors."""
        amounts = learned if self.offset is None else learned.clamp(max=_LARGEST_LOG).exp() - self.offset
        amounts = amounts * self.factor(exposure) if self.is_exposed else amounts
        return amounts + self.floor if self.floor else amounts

    def scaling(self, observed: Observed) -> TargetScale:
        """The centre and scale of what is learned. Behind a hurdle, that is only the amounts above the floor."""
        counted = observed if self.hurdle is None else observed[observed.values > self.floor]
        return TargetScale.fit(self.learned(counted))

    def bounds(self, lower: float | None, upper: float | None) -> tuple[float | None, float | None]:
        """The target's bounds on the learned scale, where the network should know of them."""
        if self.rules.is_labelled or (self.is_exposed and (lower or upper is not None)):
            return None, None
        if (offset := self.offset) is None:
            return 0.0 if lower is None and self.rules.is_amount else lower, upper
        if self.rules.is_whole:  # the noise that is added to a count would cross them
            return None, None

        def learned(bound: float | None) -> float | None:
            return None if bound is None or bound <= self.floor else math.log(bound - self.floor + offset)

        return learned(lower), learned(upper)

    def marks(self, observed: Observed) -> dict[str, np.ndarray]:
        """The array behind `MarkedBatch`, unless the scaled target says it all."""
        if self.is_plain:
            return {}
        marks = mapped.zeros((len(observed.values), 3), np.float32)
        amount, exposure, censored = marks.T
        amount[:] = observed.values - self.floor
        exposure[:] = 1 if observed.exposure is None else observed.exposure
        censored[:] = 0 if observed.censored is None else observed.censored
        return {"marks": np.nan_to_num(marks, copy=False)}


def _hurdle(is_any: np.ndarray, exposure: np.ndarray | None) -> float:
    """The log-odds of an amount; or with an exposure, the log-rate of events that gives as many rows one."""
    if exposure is None:
        return math.log(is_any.sum() / (~is_any).sum())
    logs = np.linspace(-16, 16, 321) - math.log(exposure.mean())
    some = exposure[:: len(exposure) // _HURDLE_SAMPLE + 1]
    return float(np.interp(is_any.mean(), -np.expm1(-np.exp(logs)[:, None] * some).mean(1), logs))


def best_offset(amounts: np.ndarray) -> float:
    """The c under which log(amount + c) is most nearly normal (Box and Cox 1964). A large c is all but linear."""
    sample = amounts[:: max(1, len(amounts) // _OFFSET_SAMPLE)]
    least, most = 0.001 * float(np.quantile(sample, 0.002)), 100 * float(np.median(sample))
    if sample.min() == sample.max():
        return most
    offsets = np.geomspace(least, most, 80)
    logs = (np.log(sample + offset) for offset in offsets)
    return float(offsets[np.argmin([np.log(log.std() + 1e-300) + log.mean() for log in logs])])
