"""Times a job's training steps on each device and engine, through the real training path."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import lightning
import torch

from ogive.config.job import Job
from ogive.core import OgiveError
from ogive.data import Prepared
from ogive.system import console
from ogive.training import fit, setup

_WARM_UP_STEPS = 4
_NEVER = 10**9


class Timing(NamedTuple):
    device: str
    engine: str
    batch_size: int
    seconds: float | None  # for one step of all the members
    obstacle: str = ""


def timings(job: Job, batch_sizes: Sequence[int] = (), seconds: float = 0.5) -> Iterator[Timing]:
    """By default at the job's own batch size, which comes first, and at 4 and 16 times that."""
    data = job.data()
    own, seen = data.sampler(1).batch_size, set()
    for wanted in batch_sizes or (own, 4 * own, 16 * own):
        size = data.sampler(1, batch_size=wanted).batch_size  # no more than there are examples
        if size in seen:
            continue
        seen.add(size)
        for device in ["cpu", *setup.gpus()]:
            for engine in ("plain", "fused"):
                console.note(f"Timing {device}, {engine}, batches of {size:,}")
                try:
                    yield Timing(device, engine, size, _seconds_a_step(job, data, size, device, engine, seconds))
                except (OgiveError, torch.OutOfMemoryError) as error:
                    yield Timing(device, engine, size, None, str(error).partition("\n")[0])


def advice(results: Sequence[Timing]) -> str:
    """What to use at the first batch size, and where that stops being the best."""
    ran = [timing for timing in results if timing.seconds is not None]
    if not ran:
        raise OgiveError(f"nothing could be timed: {results[0].obstacle}")
    by_size: dict[int, list[tuple[float, str]]] = {}
    for timing in ran:
        keys = f"trainer={'cpu' if timing.device == 'cpu' else 'gpu'} engine={timing.engine}"
        by_size.setdefault(timing.batch_size, []).append((timing.seconds or math.inf, keys))
    lines, previous = [], None
    for size, choices in by_size.items():
        (seconds, keys), *others = sorted(choices)
        if keys != previous:
            margin = f", {others[0][0] / seconds:.1f} times as fast as {others[0][1]}" if others else ""
            lines.append(f"At data.batch_size={size}, use {keys}{margin}.")
        previous = keys
    return "\n".join(lines)


def _seconds_a_step(job: Job, data: Prepared, size: int, device: str, engine: Any, least: float) -> float:
    """One short run warms up and compiles. Longer ones follow, until one lasts about `least` seconds."""
    settings = job.settings(data.codec.spec, None)
    trainer = {key: value for key, value in settings.trainer.items() if key not in ("strategy", "devices", "num_nodes")}
    settings = replace(settings, engine=engine, guard="off", max_epochs=None, check_val_every_n_epoch=_NEVER)

    def run(steps: int) -> float:
        members = job.blueprint(data.codec.spec).build(data.codec.spec, job.seed)
        sampler, watch = data.sampler(len(members), members[0].variants, size), _Stopwatch(steps)
        sampler.held_out = sampler.held_out[:, :0]
        watched = trainer | {"accelerator": device, "callbacks": [watch], "logger": False}
        with console.talkative(False):
            fit(members, data.source, sampler, replace(settings, max_steps=steps, trainer=watched))
        return watch.seconds

    steps, taken = _WARM_UP_STEPS, run(_WARM_UP_STEPS)
    while True:
        steps = max(steps, math.ceil(steps * least / taken))
        if (taken := run(steps)) > least / 2:
            return taken / steps


class _Stopwatch(lightning.Callback):
    """From the start of the first step until the device has finished the last."""

    def __init__(self, steps: int) -> None:
        self._steps, self._start, self.seconds = steps, math.nan, math.nan

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        self._start = _now(module.device)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule, *_: Any) -> None:
        if trainer.is_last_batch or trainer.global_step >= self._steps:
            self.seconds = _now(module.device) - self._start


def _now(device: torch.device) -> float:
    torch.zeros((), device=device).item()  # waits for all that was queued before it
    return time.perf_counter()
