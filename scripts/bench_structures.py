"""Scores `bernstein` on generated tables that suit trees, beside LightGBM, and monotone fits beside free ones.

python scripts/bench_structures.py [--rows 5000] [--seeds 10 11] [--only steps]
"""

import argparse
import statistics
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

import ogive

Array = np.ndarray
Random = np.random.Generator
_NOISE, _TEST_ROWS, _FOLDS = 0.5, 10_000, 5


def steps(x: Array, random: Random) -> Array:
    signal = 2 * (x[0] > 0.3) + 1.5 * (x[1] > -0.5) * (x[2] > 0) - 2 * (abs(x[3]) < 0.6) + 0.6 * np.floor(1.5 * x[4])
    return random.normal(signal, _NOISE)


def sparse_interactions(x: Array, random: Random) -> Array:
    signal = 3 * (x[0] > 0) * (x[1] > 0) * (x[2] > 0) + 2 * (x[3] > 0.5) * (x[4] < 0) * x[5]
    return random.normal(signal - 2.5 * (x[6] < 0) * (x[7] > -0.5) * (x[8] > 0.2), _NOISE)


def few_of_many(x: Array, random: Random) -> Array:
    return random.normal(2 * np.sin(1.5 * x[0]) + x[1] * x[2] + abs(x[3]) + (x[4] > 0), _NOISE)


def two_peaks(x: Array, random: Random) -> Array:
    is_high = random.logistic(size=x.shape[1]) < 1.5 * x[0] + x[1] * x[2] - 1
    return random.lognormal(np.where(is_high, 6 + 0.2 * x[3], 2 + 0.3 * x[4]), 0.2)


def monotone_real(x: Array, random: Random) -> Array:
    signal = 2 * np.tanh(x[0]) * (1 + (x[2] > 0)) - np.exp(x[1] / 2) + np.sin(2 * x[3])
    return random.normal(signal, 0.5 + 0.1 * np.tanh(x[0]))


def monotone_amount(x: Array, random: Random) -> Array:
    return random.lognormal(0.8 * (x[0] > 0) + 0.2 * x[0] - 0.5 * x[1] / (1 + np.exp(-x[2])) + 0.3 * x[3] ** 2, 0.4)


def monotone_count(x: Array, random: Random) -> Array:
    return random.poisson(np.exp(0.5 * np.minimum(x[0], -x[1]) + 0.4 * np.cos(2 * x[2])))


Truth = Callable[[Array, Random], Array]
FOR_TREES: dict[Truth, int] = {steps: 10, sparse_interactions: 20, few_of_many: 200, two_peaks: 8}  # with its columns
MONOTONE: dict[Truth, int] = {monotone_real: 6, monotone_amount: 6, monotone_count: 6}  # x0 rises, and x1 falls


def drawn(truth: Truth, columns: int, rows: int, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    random = np.random.default_rng(seed)
    x = random.normal(size=(columns, rows + _TEST_ROWS))
    frame = pl.DataFrame({f"x{place}": values for place, values in enumerate(x)} | {"y": truth(x, random)})
    return frame[:rows], frame[rows:]


def scores(train: pl.DataFrame, test: pl.DataFrame, **keys: Any) -> dict[str, float]:
    return ogive.fit(train, "bernstein", target="y", test=0, **keys).evaluate(test)


def lightgbm_rmse(train: pl.DataFrame, test: pl.DataFrame) -> float:
    """Of the mean of five models, each stopped early on its own fold."""
    import lightgbm

    settings = {"objective": "l2", "learning_rate": 0.05, "verbose": -1, "num_threads": 1}
    rows = lightgbm.Dataset(train.drop("y").to_numpy(), train["y"].to_numpy())
    stopping: Any = [lightgbm.early_stopping(50, verbose=False)]
    folds: Any = lightgbm.cv(
        settings, rows, 2000, nfold=_FOLDS, stratified=False, callbacks=stopping, return_cvbooster=True
    )
    predicted = np.mean(folds["cvbooster"].predict(test.drop("y").to_numpy()), 0)
    return float(np.sqrt(np.mean((predicted - test["y"].to_numpy()) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=5000, help="to train on")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10])
    parser.add_argument("--only", nargs="+", help="names of truths")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ogive.OgiveWarning)
    print("| truth | measure | ratio |\n|---|---|--:|")
    for truth, columns in (FOR_TREES | MONOTONE).items():
        if options.only and truth.__name__ not in options.only:
            continue
        ratios = []
        for train, test in (drawn(truth, columns, options.rows, seed) for seed in options.seeds):
            free = scores(train, test)
            if truth in MONOTONE:
                ratios.append(scores(train, test, increasing=["x0"], decreasing=["x1"])["crps"] / free["crps"])
            else:
                ratios.append(free["rmse"] / lightgbm_rmse(train, test))
        measure = "CRPS over the free fit's" if truth in MONOTONE else "RMSE over LightGBM's"
        print(f"| `{truth.__name__}` | {measure} | {statistics.geometric_mean(ratios):.3f} |", flush=True)


if __name__ == "__main__":
    main()
