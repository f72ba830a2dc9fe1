"""What encoding needs to know of each kind of outcome. The rest of a kind needs torch, and is in `outcomes/`."""

import math
from typing import ClassVar, Literal

import numpy as np

OutcomeName = Literal["real", "positive", "count", "binary", "classes"]
Bounds = tuple[float | None, float | None]

_FORECAST_LOG_ODDS_SLOPE = 4.0  # of the log-odds against the chance, at one half
_LEAST_RATE_SPREAD, _MOST_RATE_SPREAD = 0.2, 1.5  # of a log-rate, so that it can learn, but not at once run away


class OutcomeRules:
    """The rules of a real number, which the other kinds change."""

    name: ClassVar[OutcomeName] = "real"
    is_default = True  # every plugin and every head of quantiles can take a target for this kind
    is_amount = False  # then it is never below its floor, and may be learned on a log scale behind a hurdle
    is_whole = False
    is_labelled = False  # then its values are words or codes, which have no scale, exposure or censoring
    is_rate = False  # then a likelihood may learn it as the logarithm of a rate
    may_span_magnitudes = False  # then even a forecast, whose windows are scaled, may be learned on a log scale
    requirement = ""  # what an error says of a value that `misfits`

    def link(self, values: np.ndarray, exposure: np.ndarray, forecasts: bool) -> tuple[float, float]:
        """The intercept and the slope from a network's first output to a log-odds or a log-rate."""
        return 0.0, 1.0

    def misfits(self, values: np.ndarray, floor: float) -> np.ndarray:
        """Which of these values this kind cannot have."""
        return np.zeros(len(values), bool)

    def support(self, lower: float | None, upper: float | None) -> Bounds:
        """The bounds of the outcome, given those that the user has set."""
        return lower, upper

    def details(self, labels: tuple[str, str] | None, is_logged: bool, zeros_at: float | None) -> list[str]:
        """What a description says of the outcome beside its name."""
        return []


class PositiveRules(OutcomeRules):
    name: ClassVar[OutcomeName] = "positive"
    is_default = False
    is_amount = may_span_magnitudes = True
    requirement = "is a positive outcome, so it must be 0 or more"

    def misfits(self, values: np.ndarray, floor: float) -> np.ndarray:
        return values < floor

    def support(self, lower: float | None, upper: float | None) -> Bounds:
        return lower or 0.0, upper

    def details(self, labels: tuple[str, str] | None, is_logged: bool, zeros_at: float | None) -> list[str]:
        details = ["on a log scale"] if is_logged else []
        return details if zeros_at is None else [*details, f"with a chance of {zeros_at:g}"]


class CountRules(PositiveRules):
    name = "count"
    is_whole = is_rate = True
    may_span_magnitudes = False
    requirement = "is a count, so it must be a whole number of 0 or more"

    def link(self, values: np.ndarray, exposure: np.ndarray, forecasts: bool) -> tuple[float, float]:
        """The slope is the spread that the log-rate would have if it explained all the variance beyond a Poisson's."""
        rate = _smoothed_rate(values, exposure)
        excess = max((((values - rate * exposure) ** 2).sum() - values.sum()) / ((rate * exposure) ** 2).sum(), 0)
        return math.log(rate), min(max(math.log1p(excess) ** 0.5, _LEAST_RATE_SPREAD), _MOST_RATE_SPREAD)

    def misfits(self, values: np.ndarray, floor: float) -> np.ndarray:
        return (values < floor) | (values % 1 > 0)

    def details(self, labels: tuple[str, str] | None, is_logged: bool, zeros_at: float | None) -> list[str]:
        return []


class BinaryRules(OutcomeRules):
    name = "binary"
    is_default = False
    is_whole = is_labelled = True

    def link(self, values: np.ndarray, exposure: np.ndarray, forecasts: bool) -> tuple[float, float]:
        """A forecast starts as a blend of zeros and ones, so its link is a straight line through the usual chance."""
        chance = _smoothed_rate(values, exposure)
        log_odds = math.log(chance / (1 - chance))
        if forecasts:
            return log_odds - _FORECAST_LOG_ODDS_SLOPE * chance, _FORECAST_LOG_ODDS_SLOPE
        return log_odds, 1.0

    def support(self, lower: float | None, upper: float | None) -> Bounds:
        return lower or 0.0, 1.0

    def details(self, labels: tuple[str, str] | None, is_logged: bool, zeros_at: float | None) -> list[str]:
        no, yes = labels or ("0", "1")
        return [f'the chance of "{yes}" against "{no}"']


class ClassRules(OutcomeRules):
    name = "classes"
    is_default = False
    is_whole = is_labelled = True


RULES = {rules.name: rules for rules in (OutcomeRules(), PositiveRules(), CountRules(), BinaryRules(), ClassRules())}


def _smoothed_rate(values: np.ndarray, exposure: np.ndarray) -> float:
    """With half an event in one more row, so that it is never 0 or 1."""
    return float((values.sum() + 0.5) / (exposure.sum() + exposure.mean()))
