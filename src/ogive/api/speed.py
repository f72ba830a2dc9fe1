"""Times a job's training steps on each device and engine, through the real training path."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import lightning
import torch

from ogive.config import without_keys
from ogive.config.job import Job
from ogive.core import OgiveError
from ogive.data import Prepared
from ogive.native import profile
from ogive.system import console
from ogive.training import fit, setup

_BATCH_MULTIPLES = (1, 4, 16)  # of the job's own batch size; larger batches favour a GPU
_WARM_UP_STEPS = 4  # enough to compile, and to give a first estimate of a step's time
_NOTABLE_SHARE = 0.15
_NEVER = 10**9  # epochs between validations


class Breakdown(NamedTuple):
    """Where a compiled step's time goes."""

    compiling: float  # seconds, once a run
    products: float  # the share of the matrix products
    operators: dict[str, float]  # the share of each that is called back in torch

    def lines(self) -> list[str]:
        called_back = sorted(self.operators.items(), key=lambda pair: -pair[1])
        rest = 1 - self.products - sum(self.operators.values())
        shares = [("matrix products", self.products), ("other compiled code", rest)]
        shares += [(f"{name}, called back in torch", share) for name, share in called_back]
        lines = [f"{share:6.0%}  {name}" for name, share in shares]
        return [
            *lines,
            f"Compiling took {self.compiling:.1f} s. It takes less while the shapes stay the same.",
            self._remedy(),
        ]

    def _remedy(self) -> str:
        if sum(self.operators.values()) > _NOTABLE_SHARE:
            costliest = max(self.operators, key=self.operators.__getitem__)
            return f"To go faster, write {costliest} with operators that the manual's compiler page lists as compiled."
        if self.products > 0.5:
            return (
                "Most of it is matrix products, so only narrower layers, fewer members, more cores or a GPU would help."
            )
        return (
            "Most of it is arithmetic on activations. Fewer or shorter ones would help, as would ReLU and no dropout."
        )


class Timing(NamedTuple):
    """The speed of one way of training, or why it could not be timed."""

    device: str
    engine: str
    batch_size: int
    seconds: float | None  # for one step of all the members
    obstacle: str = ""
    breakdown: "Breakdown | None" = None  # where the step is compiled

    @property
    def config_keys(self) -> str:
        """The overrides that choose this device and engine."""
        return f"trainer={'cpu' if self.device == 'cpu' else 'gpu'} engine={self.engine}"


def timings(job: Job, batch_sizes: Sequence[int] = (), seconds: float = 0.5) -> Iterator[Timing]:
    """Time each device and engine for about `seconds`, by default at the job's own batch size and at larger ones."""
    data = job.data()
    wanted_sizes = batch_sizes or [multiple * data.sampler(1).batch_size for multiple in _BATCH_MULTIPLES]
    # A sampler caps the size at the number of examples, so several wanted sizes may come to the same.
    sizes = dict.fromkeys(data.sampler(1, batch_size=wanted).batch_size for wanted in wanted_sizes)
    for size in sizes:
        for device in ["cpu", *setup.gpus()]:
            for engine in ("plain", "fused"):
                console.note(f"Timing {device}, {engine}, batches of {size:,}")
                try:
                    yield Timing(device, engine, size, **_measured(job, data, size, device, engine, seconds))
                except (OgiveError, torch.OutOfMemoryError) as error:
                    yield Timing(device, engine, size, None, str(error).partition("\n")[0])


def advice(results: Sequence[Timing]) -> str:
    """Say what to use at the first batch size, and at each size where something else becomes the fastest."""
    choices_by_size: dict[int, list[tuple[float, str]]] = {}
    for timing in results:
        if timing.seconds is not None:
            choices_by_size.setdefault(timing.batch_size, []).append((timing.seconds or math.inf, timing.config_keys))
    if not choices_by_size:
        raise OgiveError(f"nothing could be timed: {results[0].obstacle}")

    lines, advised_keys = [], None
    for size, choices in choices_by_size.items():
        (best_seconds, best_keys), *slower = sorted(choices)
        if best_keys == advised_keys:
            continue
        advised_keys, margin = best_keys, ""
        if slower:
            next_seconds, next_keys = slower[0]
            margin = f", {next_seconds / best_seconds:.1f} times as fast as {next_keys}"
        lines.append(f"At data.batch_size={size}, use {best_keys}{margin}.")
    return "\n".join(lines)


def _measured(job: Job, data: Prepared, size: int, device: str, engine: Any, duration: float) -> dict[str, Any]:
    """Warm up with one short run, and then do longer ones until one lasts at least half of `duration`."""
    spec = data.codec.spec
    settings = job.settings(spec, None)
    trainer = without_keys(settings.trainer, "strategy", "devices", "num_nodes")
    trainer |= {"accelerator": device, "logger": False}
    settings = replace(settings, engine=engine, guard="off", max_epochs=None, check_val_every_n_epoch=_NEVER)

    def time_run(steps: int) -> float:
        members = job.blueprint(spec).build(spec, job.seed)
        sampler = data.sampler(len(members), members[0].variants, size)
        sampler.held_out = sampler.held_out[:, :0]  # with no held-out examples, nothing is validated
        stopwatch = _Stopwatch()
        timed_settings = replace(settings, max_steps=steps, trainer=trainer | {"callbacks": [stopwatch]})
        with console.talkative(False):
            fit(members, data.source, sampler, timed_settings)
        return stopwatch.seconds

    steps = _WARM_UP_STEPS
    with profile.profiling() as first_run:
        seconds = time_run(steps)
    while True:
        steps = max(steps, math.ceil(steps * duration / seconds))
        with profile.profiling() as last_run:
            seconds = time_run(steps)
        if seconds > duration / 2:
            return {"seconds": seconds / steps, "breakdown": _breakdown(first_run, last_run)}


def _breakdown(first_run: profile.Profile, last_run: profile.Profile) -> Breakdown | None:
    if not (total := last_run.seconds[profile.RUNNING]):
        return None
    operators = {name: spent / total for name, spent in last_run.operators.items()}
    return Breakdown(first_run.seconds[profile.COMPILING], last_run.seconds[profile.PRODUCTS] / total, operators)


class _Stopwatch(lightning.Callback):
    """Measures from the start of the first step until the device has finished the last."""

    def __init__(self) -> None:
        self._started_at = math.nan
        self.seconds = math.nan

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        self._started_at = _time_when_idle(module.device)

    def on_train_epoch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        self.seconds = _time_when_idle(module.device) - self._started_at


def _time_when_idle(device: torch.device) -> float:
    torch.zeros((), device=device).item()  # waits for all that was queued before it
    return time.perf_counter()
