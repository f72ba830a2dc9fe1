"""Generated tables whose truth is known. Each function gives the target, its true mean, and the `data.` keys."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

Random = np.random.Generator
Array = np.ndarray
Drawn = tuple[dict[str, Array], Array, dict[str, Any]]


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def spread_follows_level(random: Random, a: Array, b: Array) -> Drawn:
    mean = 20 + 3 * a + np.sin(2 * b)
    return {"y": mean + np.exp(0.5 * np.tanh(a)) * random.normal(size=len(a))}, mean, {}


def orders_of_magnitude(random: Random, a: Array, b: Array) -> Drawn:
    return {"y": np.exp(2.3 * a + 0.3 * random.normal(size=len(a)))}, np.exp(2.3 * a + 0.045), {}


def log_normal(random: Random, a: Array, b: Array) -> Drawn:
    return {"y": 500 * np.exp(0.8 * a + 1.2 * random.normal(size=len(a)))}, 500 * np.exp(0.8 * a + 0.72), {}


def gamma(random: Random, a: Array, b: Array) -> Drawn:
    mean = np.exp(a + 0.3 * b * b.clip(-1, 1))
    return {"y": random.exponential(mean)}, mean, {}


def mostly_zeros(random: Random, a: Array, b: Array) -> Drawn:
    chance, amount = _sigmoid(-3.1 + 0.6 * a), np.exp(6 + 0.4 * b)
    y = (random.random(len(a)) < chance) * random.gamma(1.5, amount / 1.5)
    return {"y": y}, chance * amount, {"lower": 0}


def rain(random: Random, a: Array, b: Array) -> Drawn:
    chance, amount = _sigmoid(1.5 * a), np.exp(1 + 0.5 * a + 0.3 * b)
    return {"y": (random.random(len(a)) < chance) * random.gamma(0.8, amount / 0.8)}, chance * amount, {}


def claims(random: Random, a: Array, b: Array) -> Drawn:
    years = random.uniform(0.1, 2, len(a))
    mean = 0.3 * years * np.exp(0.5 * a)
    return {"y": random.poisson(mean), "years": years}, mean, {"exposure": "years"}


def claim_costs(random: Random, a: Array, b: Array) -> Drawn:
    drawn, mean, keys = claims(random, a, b)
    return drawn | {"y": random.gamma(2 * drawn["y"], 400.0)}, 800 * mean, keys


def overdispersed(random: Random, a: Array, b: Array) -> Drawn:
    mean = np.exp(1.5 + 0.8 * a - 0.3 * b)
    return {"y": random.poisson(random.gamma(2, mean / 2))}, mean, {}


def extra_zeros(random: Random, a: Array, b: Array) -> Drawn:
    rate, chance = np.exp(1.8 + 0.4 * a), _sigmoid(0.5 + b)
    return {"y": random.poisson(rate) * (random.random(len(a)) < chance)}, chance * rate, {}


def out_of_five(random: Random, a: Array, b: Array) -> Drawn:
    chance = _sigmoid(0.5 + 1.2 * a)
    return {"y": random.binomial(5, chance)}, 5 * chance, {}


def visitors(random: Random, a: Array, b: Array) -> Drawn:
    mean = np.exp(5 + 0.7 * a)
    return {"y": random.poisson(random.gamma(20, mean / 20))}, mean, {}


def yes_or_no(random: Random, a: Array, b: Array) -> Drawn:
    chance = _sigmoid(-1 + 1.5 * a + a * b)
    return {"y": (random.random(len(a)) < chance).astype(int)}, chance, {}


def cut_off(random: Random, a: Array, b: Array) -> Drawn:
    """Weibull lifetimes, of which some 30% are censored. The test rows show the whole lifetime."""
    scale = 100 * np.exp(0.6 * a)
    life, end = scale * random.weibull(2, len(a)), random.exponential(260, len(a))
    return {"y": np.minimum(life, end), "running": life > end, "whole": life}, 0.88623 * scale, {"censored": "running"}


TRUTHS: list[Callable[[Random, Array, Array], Drawn]] = [
    spread_follows_level, orders_of_magnitude, log_normal, gamma, mostly_zeros, rain, claims, claim_costs,
    overdispersed, extra_zeros, out_of_five, visitors, yes_or_no, cut_off,
]  # fmt: skip


def draw(truth: Callable[..., Drawn], rows: int, seed: int) -> tuple[pl.DataFrame, Array, Array, dict[str, Any]]:
    """The frame, each row's whole outcome and true mean, and the keys. `c` and `shop` have no effect."""
    random = np.random.default_rng(seed)
    inputs = {name: random.normal(size=rows) for name in "abc"}
    columns, mean, keys = truth(random, inputs["a"], inputs["b"])
    whole = columns.pop("whole", columns["y"])
    return pl.DataFrame(inputs | {"shop": random.choice(list("pqrs"), rows)} | columns), whole, mean, keys


def shops(count: int, steps: int, seed: int, counts: bool = False) -> pl.DataFrame:
    """Series in four regions, with a cycle of 7. Lasting shocks are their own, their region's and everyone's."""
    random, region = np.random.default_rng(seed), np.arange(count) % 4

    def lasting(rows: int, kept: float) -> np.ndarray:
        shocks = random.normal(size=(steps, rows))
        for step in range(1, steps):
            shocks[step] += kept * shocks[step - 1]
        return shocks.T

    moves = (
        lasting(count, 0.6)
        + lasting(4, 0.9)[region]
        + 0.5 * lasting(1, 0.8)
        + 3 * np.sin(np.arange(steps) * 2 * np.pi / 7)
    )
    level = random.uniform(30, 60, (count, 1))
    y = random.poisson(level / 10 * np.exp(0.12 * moves)) if counts else level + moves + random.normal(size=moves.shape)
    ids = {"shop": np.arange(count).repeat(steps), "region": np.array(["n", "e", "s", "w"])[region].repeat(steps)}
    return pl.DataFrame(ids | {"t": np.tile(np.arange(steps), count), "y": y.ravel()})
