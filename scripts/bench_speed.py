"""Times training steps beside a hand-written loop and other frameworks, and whole commands. See docs/speed.md.

python scripts/bench_speed.py [--only presets small large trainer scaling commands ranks serving] [--device cuda]
"""

import argparse
import logging
import os
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import lightning
import numpy as np
import polars as pl
import torch
from speed import architectures, in_jax, loops, modules, networks, ours, peers
from speed.loops import Stepper

import ogive
from ogive.data import examples
from ogive.native import profile

BARE, JAX = "bare loop", "JAX with optax"
CONTENDERS: dict[str, Callable[[str, str], Stepper | None]] = {
    "Ogive": ours.preset,
    JAX: in_jax.scanned,
    BARE: loops.bare_loop,
    "bare loop, torch.compile": loops.compiled_loop,
    "Lightning, DataLoader": loops.lightning_loader,
    "pytorch-tabular": peers.pytorch_tabular,
    "pytabkit": peers.pytabkit,
    "neuralforecast": peers.neuralforecast,
}
COMMANDS = [
    ["model=embed_mlp"],
    ["model=bernstein"],
    ["model=dense"],
    ["model=lstm"],
    ["experiment=bernstein_small", "optim.steps=1000"],
    ["experiment=bernstein_small", "optim.steps=1000", "engine=plain"],
]


def race(steppers: dict[str, Stepper], seconds: float, rounds: int = 3) -> dict[str, float]:
    """Microseconds a step: the median of rounds in which the contenders take turns, after warming up."""
    steps = {}
    for name, run in steppers.items():
        steps[name] = max(30, int(seconds / run(max(30, min(int(0.2 * seconds / run(30)), 2000)))))
    times = [{name: run(steps[name]) for name, run in steppers.items()} for _ in range(rounds)]
    return {name: 1e6 * statistics.median(found[name] for found in times) for name in steppers}


def entrants(preset: str, device: str, names: list[str]) -> dict[str, Stepper]:
    found = {}
    for name in dict.fromkeys(["Ogive", *(name for name in names if name == JAX or preset not in loops.WIDER), BARE]):
        try:
            if run := CONTENDERS[name](preset, device):
                run(2)
                found[name] = run
        except Exception as error:
            if name in ("Ogive", BARE):
                raise
            print(f"{name} is left out of {preset}: {error!r:.150}", file=sys.stderr)
    return found


def presets(options: argparse.Namespace) -> None:
    results = {
        preset: race(entrants(preset, options.device, options.peers), options.seconds) for preset in options.workloads
    }
    print(f"\n| µs a step (speed beside the bare loop) | {' | '.join(f'`{preset}`' for preset in results)} |")
    print("|---|" + "--:|" * len(results))
    for name in CONTENDERS:
        cells = [f"{t[name]:,.1f} ({t[BARE] / t[name]:.2f}x)" if name in t else "" for t in results.values()]
        if any(cells):
            print(f"| {name} | {' | '.join(cells)} |")
    if all(JAX in times for times in results.values()):
        print(
            "| Ogive's speed over JAX's | " + " | ".join(f"{t[JAX] / t['Ogive']:.2f}" for t in results.values()) + " |"
        )
    if options.plot:
        plot({name: times for name, times in results.items() if name not in loops.WIDER}, options.plot)


def plot(results: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 5.2), layout="constrained")
    for axes, (preset, times) in zip(figure.subplots(len(results), sharex=True), results.items(), strict=True):
        speeds = {name: times[BARE] / time for name, time in sorted(times.items(), key=lambda pair: -pair[1])}
        colours = ["#1f6fb2" if name == "Ogive" else "#b4bac0" for name in speeds]
        bars = axes.barh(list(speeds), list(speeds.values()), color=colours)
        axes.bar_label(bars, [f"{speed:.{0 if speed > 10 else 1}f}x" for speed in speeds.values()], padding=3)
        axes.set_title(preset, loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("training steps a second, as a multiple of the bare loop's")
    figure.savefig(path, dpi=110)


def _in_turn(steppers: list[Stepper], steps: list[int], rounds: int) -> np.ndarray:
    """The median seconds of a step of each."""
    return np.median([[run(count) for run, count in zip(steppers, steps, strict=True)] for _ in range(rounds)], axis=0)


def small(options: argparse.Namespace) -> None:
    """Well-known architectures on one thread. Each is compiled from a cache that has only the shared library."""
    print(
        "\n| network | bare loop, µs | Ogive, µs | over the loop | matrix products | compiling, s |\n|---|" + "--:|" * 5
    )
    gains = []
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, OGIVE_CACHE=cache):
        ours.preset("line_fit", "cpu")(1)
        for name in networks.SMALL:
            steppers = [architectures.by_loop(name), architectures.by_ogive(name)]
            with profile.profiling() as first:
                fused = steppers[1](300)
            bare, fused = _in_turn(steppers, [int(options.seconds / t) for t in (steppers[0](10), fused)], rounds=3)
            gains.append(bare / fused)
            products, compiling = (
                first.seconds[profile.PRODUCTS] / first.seconds[profile.RUNNING],
                first.seconds[profile.COMPILING],
            )
            cells = f"{1e6 * bare:,.0f} | {1e6 * fused:,.0f} | {gains[-1]:.1f} | {products:.0%} | {compiling:.1f}"
            print(f"| {name} | {cells} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(gains):.1f} | | |")


def large(options: argparse.Namespace) -> None:
    """One member at its paper's size, on all the cores."""
    print("\n| network | bare loop, ms | `torch.compile`, ms | Ogive, ms | over the loop | over `torch.compile` |")
    print("|---|" + "--:|" * 5)
    torch.set_num_threads(os.cpu_count() or 1)
    gains = []
    for name in networks.PAPER_SIZE:
        steppers = [
            architectures.by_loop(name),
            architectures.by_loop(name, compiled=True),
            architectures.by_ogive(name),
        ]
        steps = max(10, int(options.seconds / steppers[0](2)))
        bare, compiled, fused = 1000 * _in_turn(steppers, [steps, steps, 2 * steps], rounds=3)
        gains.append([bare / fused, compiled / fused])
        print(
            f"| {name} | {bare:.0f} | {compiled:.0f} | {fused:.0f} | {gains[-1][0]:.2f} | {gains[-1][1]:.2f} |",
            flush=True,
        )
    print("| geometric mean | | | | {:.2f} | {:.2f} |".format(*np.exp(np.log(gains).mean(0))))
    torch.set_num_threads(1)


def trainer(options: argparse.Namespace) -> None:
    """An epoch of five ordinary LightningModules, validation included. The contenders take turns."""
    print("\n| module | Lightning, ms | bare loop, ms | Ogive, ms | over Lightning | over the loop | with 10 batches |")
    print("|---|" + "--:|" * 6)
    device, gains = options.device, []
    for example in modules.EXAMPLES:
        rounds = [
            [
                modules.by_trainer(lightning.Trainer, example, 200, 3, device),
                modules.by_bare_loop(example, 200, 5, device),
                modules.by_trainer(ogive.Trainer, example, 200, 30, device, engine="fused"),
                modules.by_trainer(lightning.Trainer, example, 10, 30, device),
                modules.by_trainer(ogive.Trainer, example, 10, 60, device, engine="fused"),
            ]
            for _ in range(3)
        ]
        ordinary, bare, fused, ordinary_short, fused_short = 1000 * np.median(rounds, axis=0)
        gains.append([ordinary / fused, bare / fused, ordinary_short / fused_short])
        cells = [f"{figure:.1f}" for figure in (ordinary, bare, fused, *gains[-1])]
        print(f"| {example.__name__} | {' | '.join(cells)} |", flush=True)
    means = np.exp(np.log(gains).mean(0))
    print(f"| geometric mean | | | | {' | '.join(f'{mean:.1f}' for mean in means)} |")


def scaling(options: argparse.Namespace) -> None:
    """What more members cost, and what a large embedding does."""
    device, random = options.device, np.random.default_rng(0)
    steppers = {
        "`bernstein_small`, bare loop": loops.bare_loop("bernstein_small", device),
        "`bernstein_small`, 16 members": ours.fitting("experiment=bernstein_small", "model.members=16", device=device),
    }
    for levels in (100, 1_000_000):
        frame = pl.DataFrame({"id": np.arange(2_000_000) % levels, "y": random.normal(size=2_000_000)})
        keys = {"data": frame, "target": "y", "categorical": ["id"]}
        steppers[f"`linear` on an id of {levels:,} levels"] = ours.fitting(
            "experiment=embed_linear", device=device, **keys
        )
    print("\n| | µs a step |\n|---|--:|")
    for name, time in race(steppers, options.seconds).items():
        print(f"| {name} | {time:,.1f} |")


def commands(options: argparse.Namespace) -> None:
    print("\n| `ogive train` | cold, s | warm, s | of which training | steps |\n|---|--:|--:|--:|--:|")
    for arguments in COMMANDS:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (ours.command([*arguments, f"trainer.accelerator={options.device}"], cache) for _ in range(2))
        cells = f"{cold['seconds']:.1f} | {warm['seconds']:.1f} | {warm['train/seconds']:.1f} | {warm['train/steps']:,}"
        print(f"| `{' '.join(arguments)}` | {cells} |", flush=True)


def ranks(options: argparse.Namespace) -> None:
    """The same run in one process and in two, each with one thread."""
    arguments = ["model=bernstein", f"trainer.accelerator={options.device}"]
    print("\n| `ogive train model=bernstein` | training, s | whole command, s | test CRPS |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        ours.command([*arguments, "optim.steps=100"], cache)
        for more in ([], ["strategy=members", "trainer.devices=2"]):
            found = ours.command([*arguments, *more], cache, threads=1)
            print(
                f"| `{' '.join(more) or 'strategy=single'}` | {found['train/seconds']:.1f} | {found['seconds']:.1f} | "
                f"{found['test/crps']:.6f} |"
            )


def serving(options: argparse.Namespace) -> None:
    """Whole commands on one thread, taking turns. The model is a default `bernstein` of the bundled flights."""
    flights, keys = examples.load("flights")
    with tempfile.TemporaryDirectory() as folder:
        run, graph, rows, output = (f"{folder}/{name}" for name in ("run", "model.onnx", "rows.csv", "out.csv"))
        ogive.fit(flights, "bernstein", out=run, **keys).export(graph)
        pl.read_parquet(flights).head(100).write_csv(rows)
        predict = ["-m", "ogive", "predict", f"input={rows}", f"output={output}"]
        lines = {
            'python -c "import torch"': ["-c", "import torch"],
            "ogive predict run=model.onnx": [*predict, f"run={graph}"],
            "ogive predict run=FOLDER": [*predict, f"run={run}"],
            "ogive --help": ["-m", "ogive", "--help"],
            "ogive train modle=linear": ["-m", "ogive", "train", "modle=linear"],
        }
        rounds = [[ours.seconds(line, fails="modle" in name) for name, line in lines.items()] for _ in range(7)]
    times = np.median(rounds, axis=0)
    print("\n| | s | over the first |\n|---|--:|--:|")
    for name, time in zip(lines, times, strict=True):
        print(f"| `{name}` | {time:.2f} | {time / times[0]:.2f} |")


def main() -> None:
    parts = {part.__name__: part for part in (presets, small, large, trainer, scaling, commands, ranks, serving)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--device", choices=["cpu", "cuda", "mps"], default="cpu")
    parser.add_argument("--workloads", nargs="+", choices=loops.WORKLOADS, default=list(loops.WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of one timing")
    parser.add_argument("--plot", type=Path, help="draw the presets' table in this file")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
