"""Measures a forecast in service on generated daily sales: events, updates and alerts.

python scripts/bench_service.py events [--seeds 3]
python scripts/bench_service.py update [--series 100 1000]
python scripts/bench_service.py alerts [--series 100] [--panels 40]
"""

import argparse
import datetime
import time
import warnings
from typing import Any

import numpy as np
import polars as pl
from dateutil.easter import easter
from measures import cpu_seconds

import ogive

KEYS: dict[str, Any] = {"target": "y", "time": "day", "series": "id", "test": 0}
WEEK = np.array([0.8, 0.8, 0.9, 1, 1.2, 1.6, 0.7])
FIRST_DAY = np.datetime64("2021-01-04")  # a Monday


def panel(count: int, days: int, seed: int, factor: Any = 1.0, spread: Any = 1.0, wander: float = 0.01) -> pl.DataFrame:
    """Draw the sales of items of unlike sizes. `factor` moves their mean, the `truth`, and `spread` their noise."""
    random, steps = np.random.default_rng(seed), np.arange(days)
    levels = random.lognormal(4, 1, (count, 1)) * np.exp(wander * random.normal(size=(count, days)).cumsum(1))
    truth, noise = levels * WEEK[steps % 7] * factor, 0.12 * spread
    sales = truth * np.exp(noise * random.normal(size=truth.shape) - noise**2 / 2)
    ids = {"id": np.arange(count).repeat(days), "day": np.tile(FIRST_DAY + steps, count)}
    return pl.DataFrame(ids | {"y": sales.ravel(), "truth": truth.ravel()})


def first(sales: pl.DataFrame, days: int) -> pl.DataFrame:
    return sales.filter(pl.col("day") < (FIRST_DAY + days).item()).drop("truth")


def events(options: argparse.Namespace) -> None:
    """Sales rise to 3.5 times over the 12 days before Easter, and training has seen that three times."""
    days = FIRST_DAY + np.arange(1230)
    eves = np.array([easter(year) - datetime.timedelta(1) for year in range(2021, 2025)], "datetime64[D]")
    ahead = (eves[:, None] - days).astype(int)
    factor = 1 + 2.5 * ((1 - ahead / 12).clip(0) * (ahead >= 0)).sum(0)
    known = int((eves[-1] - FIRST_DAY).astype(int)) - 12
    print("| series | seed | least forecast over truth | greatest | 90% coverage |\n|--:|--:|--:|--:|--:|")
    for count in options.series or [1, 10]:
        for seed in range(options.seeds):
            sales = panel(count, len(days), seed, factor, wander=0)
            model = ogive.fit(first(sales, known), "dense", horizon=28, holidays="DE", **KEYS)
            rows = model.predict(first(sales, known)).join(sales, on=["id", "day"])
            ratios = rows.group_by("day").agg(ratio=pl.sum("mean") / pl.sum("truth"))["ratio"].to_numpy()
            coverage = rows.select(pl.col("y").is_between("q0.05", "q0.95").mean()).item()
            print(f"| {count} | {seed} | {ratios.min():.2f} | {ratios.max():.2f} | {coverage:.2f} |", flush=True)


def update(options: argparse.Namespace) -> None:
    """A model of a year is updated with one more week, and judged on the next eight beside a whole new fit."""
    print("| series | fit, CPU s | update over fit | its CRPS over the fit's | with no update | check, CPU s |")
    print(f"|{'--:|' * 6}")
    for count in options.series or [100, 1000]:
        sales = panel(count, 427, 0)
        before, now = first(sales, 364), first(sales, 371)
        old = ogive.fit(before, "dense", horizon=7, **KEYS)
        times = [cpu_seconds()]
        refitted = ogive.fit(now, "dense", horizon=7, **KEYS)
        times.append(cpu_seconds())
        updated = old.update(now)
        times.append(cpu_seconds())
        old.backtest(now)
        fit, updating, check = np.diff([*times, cpu_seconds()])
        start = str(FIRST_DAY + 370)
        whole, *others = (each.backtest(sales, start=start).metrics["test/crps"] for each in (refitted, updated, old))
        scores = " | ".join(f"{score / whole:.3f}" for score in others)
        print(f"| {count:,} | {fit:.0f} | {updating / fit:.2f} | {scores} | {check:.1f} |", flush=True)


def alerts(options: argparse.Namespace) -> None:
    """One model checks twelve weeks of fresh panels. In a copy of each, one series' spread triples for four of them."""
    print("| series | calm panels with an alert | tripled spreads found | check, s |\n|--:|--:|--:|--:|")
    for count in options.series or [100]:
        model = ogive.fit(first(panel(count, 364, 0), 364), "dense", horizon=7, **KEYS)
        tripled, false_alarms, found, began = np.ones((count, 448)), 0, 0, time.perf_counter()
        tripled[0, 395:423] = 3
        for seed in range(1, options.panels + 1):
            calm, wild = (model.backtest(panel(count, 448, seed, spread=spread)).alerts for spread in (1.0, tripled))
            false_alarms += not calm.is_empty()
            found += 0 in wild["id"]
        seconds = (time.perf_counter() - began) / (2 * options.panels)
        print(f"| {count:,} | {false_alarms} of {options.panels} | {found} of {options.panels} | {seconds:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["events", "update", "alerts"])
    parser.add_argument("--series", type=int, nargs="+", help="how many there are in a panel")
    parser.add_argument("--seeds", type=int, default=3, help="for events")
    parser.add_argument("--panels", type=int, default=40, help="for alerts")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ogive.OgiveWarning)
    {"events": events, "update": update, "alerts": alerts}[options.measure](options)


if __name__ == "__main__":
    main()
