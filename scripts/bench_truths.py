"""Fits the defaults on seeded random tasks whose truth is known, and lists each gross fault with its seed.

python scripts/bench_truths.py tables --seeds 0 300 [--set optim.lr=0.01] [--all]
python scripts/bench_truths.py series --seeds 0 150
python scripts/bench_truths.py tables --only 17 42
"""

import argparse
import importlib
import multiprocessing
import os
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from truths import Verdict

import ogive


def judged(family: str, seed: int, overrides: list[str]) -> tuple[Verdict, list[str]]:
    """The verdict on one task of `truths.tables` or `truths.series`, and the warnings that it gave."""
    module = importlib.import_module(f"truths.{family}")
    task = module.draw(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ogive.OgiveWarning)
        try:
            verdict = module.judge(task, overrides)
        except Exception as error:  # on ordinary data, any error is a gross fault
            verdict = Verdict({"error": f"{type(error).__name__}: {error}"[:200]}, "")
    said = [str(each.message) for each in caught if each.category is ogive.OgiveWarning]
    return verdict._replace(figures=f"{task.description}; {verdict.figures}"), said


def _timed(family: str, overrides: list[str], seed: int) -> tuple[Verdict, list[str], float]:
    torch.set_num_threads(1)
    start = time.perf_counter()
    return *judged(family, seed, overrides), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=["tables", "series"])
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 100], metavar=("FIRST", "STOP"))
    parser.add_argument("--only", type=int, nargs="+", help="these seeds, in place of a range")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides, for experiments")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes, with one thread each")
    parser.add_argument("--all", action="store_true", help="also list the tasks with no fault, and every warning")
    options = parser.parse_args()

    seeds = options.only or range(*options.seeds)
    kinds, faulty = Counter[str](), 0
    met, failed = Counter[str](), Counter[str]()  # by fate
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(_timed, options.family, options.set), seeds)
        for seed, (verdict, said, seconds) in zip(seeds, results, strict=True):
            kinds.update(verdict.faults.keys())
            met.update((verdict.fates or {}).keys())
            failed.update(verdict.fates or {})
            faulty += bool(verdict.faults)
            if verdict.faults or options.all:
                faults = "".join(f"\n    FAULT {kind}: {detail}" for kind, detail in verdict.faults.items())
                notes = "".join(f"\n    warning: {text[:150]}" for text in said)
                print(f"seed {seed}, {seconds:.0f} s: {verdict.figures}{faults}{notes}", flush=True)
    print(f"\n{faulty} of {len(seeds)} {options.family} have a gross fault.", dict(kinds) or "")
    if met:
        by_fate = ", ".join(f"{fate} {failed[fate]:d} of {count}" for fate, count in met.items())
        print(f"By fate, {failed.total()} of {met.total()} do: {by_fate}.")


if __name__ == "__main__":
    main()
