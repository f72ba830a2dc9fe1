"""The target's way to the network's scale, and back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ogive.core.arguments import Positive
from ogive.encoding.columns import center_and_scale, scaled
from ogive.system import mapped

Kind = Literal["real", "positive", "count", "binary"]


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

    kind: Kind = "real"
    exposure: str | None = None  # this and the next are columns
    censored: str | None = None
    labels: tuple[str, str] | None = None  # of no and yes, unless they are 0 and 1
    floor: float = 0.0  # an amount is the outcome less this
    offset: Positive | None = None  # None for no logarithm
    hurdle: float | None = None  # see `Spec`
    link: tuple[float, float] = (0.0, 1.0)

    @property
    def is_plain(self) -> bool:
        return self.kind == "real" and not (self.exposure or self.censored)

    def __str__(self) -> str:
        no, yes = self.labels or ("0", "1")
        details = [f'the chance of "{yes}" against "{no}"'] * (self.kind == "binary")
        details += ["on a log scale"] * (self.kind == "positive" and self.offset is not None)
        details += [f"with a chance of {self.floor:g}"] * (self.kind == "positive" and self.hurdle is not None)
        return ", ".join([self.kind, *details])

    def fitted(self, observed: Observed, forecasts: bool, scaled: bool) -> "Transform":
        """To the training rows. Without `scaled`, there is neither a logarithm nor a hurdle."""
        values = observed.values - self.floor
        exposure = np.ones(len(values)) if observed.exposure is None else observed.exposure
        mean = float((values.sum() + 0.5) / (exposure.sum() + 1))
        if self.kind == "binary":  # a forecast starts as a blend of zeros and ones
            return replace(self, link=(math.log(mean / (1 - mean)) - 4 * mean * forecasts, 4.0 if forecasts else 1.0))
        if self.kind == "real":
            return self
        result, above = self, values > 0
        if self.kind == "count":  # the spread of the log-rate, if it explained all the excess variance
            excess = max((((values - mean * exposure) ** 2).sum() - values.sum()) / ((mean * exposure) ** 2).sum(), 0)
            result = replace(self, link=(math.log(mean), min(max(math.log1p(excess) ** 0.5, 0.2), 1.5)))
        if not (scaled and above.any()):
            return result
        if not above.all():
            result = replace(result, hurdle=_hurdle(above, observed.exposure))
        amounts, least = result.amounts(observed[above]), 0.0
        if self.kind == "count":  # its noise reaches down to -0.5
            least = 1 / float(np.median(result.factor(exposure)))
        elif result.hurdle is not None:  # beside zeros, a logarithm would spend the network on the tiniest amounts
            least = min(10 * float(np.quantile(amounts, 0.1)), float(np.median(amounts)))
        if self.censored:  # their shape is not the outcome's, and durations nearly always suit a logarithm
            return replace(result, offset=max(0.1 * float(np.quantile(amounts, 0.1)), least))
        return replace(result, offset=max(best_offset(amounts), least))

    def factor(self, exposure: Any) -> Any:
        """What an amount is multiplied by: the exposure, or behind a hurdle, the events to expect if there is any."""
        if self.hurdle is None:
            return exposure
        events = math.exp(self.hurdle) * exposure + 1e-6
        return events / (1 - math.e**-events)

    def amounts(self, observed: Observed) -> np.ndarray:
        amounts = observed.values - self.floor
        return amounts if observed.exposure is None else amounts / np.maximum(self.factor(observed.exposure), 1e-300)

    def learned(self, observed: Observed) -> np.ndarray:
        """What is then centred and scaled. Noise makes a count continuous (Machado and Santos Silva 2005)."""
        if self.offset is None:
            return observed.values if observed.exposure is None else self.amounts(observed)
        if self.kind == "count":
            noise = np.random.default_rng(0).random(len(observed.values))
            noise = noise if observed.censored is None else noise * (1 - observed.censored)
            observed = replace(observed, values=observed.values + noise - 0.5)
        return np.log(self.amounts(observed).clip(0) + self.offset)

    def restored(self, learned: Any, exposure: Any) -> Any:
        """The inverse of `learned`, for tensors."""
        amounts = learned if self.offset is None else learned.clamp(max=300).exp() - self.offset
        amounts = amounts * self.factor(exposure) if self.exposure else amounts
        return amounts + self.floor if self.floor else amounts

    def scaling(self, observed: Observed) -> TargetScale:
        return TargetScale.fit(
            self.learned(observed if self.hurdle is None else observed[observed.values > self.floor])
        )

    def bounds(self, lower: float | None, upper: float | None) -> tuple[float | None, float | None]:
        """The target's bounds on the learned scale, where the network should know of them."""
        if self.kind == "binary" or (self.exposure and (lower or upper is not None)):
            return None, None
        if self.offset is None:
            return 0.0 if lower is None and self.kind != "real" else lower, upper
        lower, upper = (
            None
            if bound is None or bound <= self.floor or self.kind == "count"
            else math.log(bound - self.floor + self.offset)
            for bound in (lower, upper)
        )
        return lower, upper

    def marks(self, observed: Observed) -> dict[str, np.ndarray]:
        """The array behind `MarkedBatch`, unless the scaled target says it all."""
        if self.is_plain:
            return {}
        marks = mapped.zeros((len(observed.values), 3), np.float32)
        marks[:, 0], marks[:, 1] = observed.values - self.floor, 1 if observed.exposure is None else observed.exposure
        marks[:, 2] = 0 if observed.censored is None else observed.censored
        return {"marks": np.nan_to_num(marks, copy=False)}


def _hurdle(is_any: np.ndarray, exposure: np.ndarray | None) -> float:
    """The log-odds of an amount; or with an exposure, the log-rate of events that gives as many rows one."""
    if exposure is None:
        return math.log(is_any.sum() / (~is_any).sum())
    logs = np.linspace(-16, 16, 321) - math.log(exposure.mean())
    some = exposure[:: len(exposure) // 5000 + 1]
    return float(np.interp(is_any.mean(), -np.expm1(-np.exp(logs)[:, None] * some).mean(1), logs))


def best_offset(amounts: np.ndarray) -> float:
    """The c under which log(amount + c) is most nearly normal (Box and Cox 1964). A large c is all but linear."""
    sample = amounts[:: max(1, len(amounts) // 20_000)]
    least, most = 0.001 * float(np.quantile(sample, 0.002)), 100 * float(np.median(sample))
    if sample.min() == sample.max():
        return most
    offsets = np.geomspace(least, most, 80)
    logs = (np.log(sample + offset) for offset in offsets)
    return float(offsets[np.argmin([np.log(log.std() + 1e-300) + log.mean() for log in logs])])
