"""Trains the prior on generated series and nothing else, and writes its weights. See docs/prior.md.

python scripts/pretrain.py [--steps N] [--seed 0] [--output FILE]
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import generated_series
import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from ogive import Rows, Spec, Windows, heads
from ogive.encoding import seasons
from ogive.nn.prior import WEIGHTS, Layers, Network

_STEPS_AHEAD = 12  # of each horizon, that are trained on
_PANELS = 2  # in a step
_HEAD, _COUNTS = heads.Bernstein(), heads.NegBin(extra_zeros=False)
_LEVELS = torch.tensor([0.005, 0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.98, 0.995]).float()
_SHARES = torch.tensor([0.5, 0.5, 0.7, *[1] * 9, 0.7, 0.5, 0.5])
_BASIS = (_HEAD.quantiles(torch.eye(15)[1:] * 60 - 30, _LEVELS) + 30) / 30  # each curve alone


class Example(NamedTuple):
    spec: Spec
    windows: Windows
    ahead: Tensor
    target: Tensor  # [B, steps ahead] on the windows' scale
    outcome: Tensor  # in its own units
    zero: Tensor
    one: Tensor


def examples(random: np.random.Generator) -> Iterator[Example]:
    while True:
        yield windows_of(generated_series.panel(random), random)


def windows_of(panel: generated_series.Panel, random: np.random.Generator) -> Example:
    """Centred and scaled much as `WindowScale` does, which borrows a scale for a history that shows none."""
    lookback, count = panel.lookback, panel.values.shape[1]
    values, seen = panel.values[:lookback].T, panel.seen[:lookback].T
    latest = seen & (seen[:, ::-1].cumsum(1)[:, ::-1] <= seasons.scaling_span(panel.seasons, panel.horizon))
    center = (values * latest).sum(1, keepdims=True) / latest.sum(1, keepdims=True)
    distance, steps = np.abs(values - center), seen.sum(1, keepdims=True)
    near, far = ((distance * part).sum(1, keepdims=True) / part.sum(1, keepdims=True) for part in (latest, seen))
    usual = np.abs(values - values.mean(1, keepdims=True)).mean(1, keepdims=True)
    borrowed = np.where(usual > 0, usual, 0.5) * np.exp(random.normal(-0.5, 0.8, (count, 1))) / steps**2
    earlier = (steps == lookback) * (far == 0) * np.exp(random.normal(-4, 2.5, (count, 1)))  # from before the window
    scale = np.maximum.reduce([near, 0.1 * far, borrowed, earlier, 1e-5 * np.abs(center)])
    scale *= np.exp(random.normal(0.1, 0.3, (count, 1)))
    if panel.outcome == "binary":
        center, scale = 0 * center, np.ones_like(scale)

    def scaled(part: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray((part - center) / scale, np.float32))

    odds = 1 / np.sqrt(np.arange(panel.horizon) + 3)
    ahead = np.sort(random.choice(panel.horizon, min(panel.horizon, _STEPS_AHEAD), replace=False, p=odds / odds.sum()))
    outcome, observed = panel.truth[lookback + ahead].T, torch.from_numpy(np.ascontiguousarray(seen, np.float32))
    known = torch.from_numpy(np.ascontiguousarray(panel.covariates.transpose(1, 0, 2)))
    future, unused = Rows(known, known[..., :0].long()), torch.zeros(count)
    lower, upper = (scaled(bound[:, None])[:, 0] for bound in (panel.lower, panel.upper))
    windows = Windows(
        scaled(values).clamp(-1e3, 1e3) * observed, observed, future, future, future, lower, upper, unused, unused
    )
    spec = Spec(lookback=lookback, seasons=panel.seasons, future=Spec(known.shape[-1]), outcome=panel.outcome)
    zero, one = scaled(0 * center), torch.from_numpy(1 / scale).float()
    return Example(
        spec, windows, torch.from_numpy(ahead), scaled(outcome).clamp(-1e3, 1e3), torch.tensor(outcome), zero, one
    )


def losses(layers: Layers, example: Example) -> tuple[Tensor, Tensor]:
    """The loss, and a score to watch. A forecast's pinball loss is in units of its own spread, so all count alike."""
    spec, windows, ahead, target, outcome, zero, one = example
    outlook = Network(spec, layers, ahead)(windows, zero, one)
    if spec.outcome == "binary":
        odds = outlook.rate.clamp(0.02, 0.98).logit() + outlook.correction
        return (loss := functional.binary_cross_entropy_with_logits(odds, outcome)), loss.detach().log()
    quantiles = outlook.median.unsqueeze(-1) + outlook.curves @ _BASIS
    spread = (quantiles[..., -3] - quantiles[..., 2]).detach()
    spread = 0.15 * (spread + spread.mean(1, keepdim=True)) + 0.003

    def pinball(quantiles: Tensor) -> Tensor:
        error = target.unsqueeze(-1) - quantiles
        return (error * (_LEVELS - (error < 0).float())) @ (2 * _SHARES / _SHARES.sum())

    clamped = pinball(quantiles.clamp(windows.lower.view(-1, 1, 1), windows.upper.view(-1, 1, 1)))
    loss = ((clamped + 0.01 * pinball(quantiles)) / spread).mean()  # the second reaches quantiles beyond a bound
    if spec.outcome == "count":
        raw = torch.stack([(outlook.rate / one).log() + outlook.correction, outlook.dispersion], -1)
        loss = loss + 0.5 * _COUNTS.loss(raw, outcome).clamp(max=30).mean()
    return loss, (clamped.detach().mean(1) + 1e-3).log().mean()


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum (Jordan and others 2024). torch's is in bfloat16, which is slow on many CPUs."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.05)
            update, is_tall = weight.grad.lerp(momentum, 0.95), weight.shape[0] > weight.shape[1]
            update = (update.T if is_tall else update) / update.norm().clamp(min=1e-7)
            for _ in range(4):
                gram = update @ update.T
                update = update.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.T if is_tall else update, alpha=group["lr"] * 0.2 * max(weight.shape) ** 0.5)


def pretrain(steps: int, seed: int, output: Path) -> None:
    torch.manual_seed(seed)
    layers, stream = Layers(), examples(np.random.default_rng(seed))
    with torch.no_grad():
        for layer in (layers.last, layers.attention):
            for parameter in layer.parameters():
                parameter.mul_(0.1)
    large = [p for p in layers.parameters() if p.dim() == 2 and min(p.shape) >= 64]
    small = [p for p in layers.parameters() if p.dim() < 2 or min(p.shape) < 64]
    optimizers = [
        Muon(large, {"lr": 2e-3, "weight_decay": 0.03}),
        torch.optim.AdamW(small, lr=3e-3, betas=(0.9, 0.99), weight_decay=0.01, fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: min((step + 1) / 100, 1, 1.25 * (1 - step / steps)))
        for each in optimizers
    ]
    checks = [example for example, _ in zip(examples(np.random.default_rng([seed, 1])), range(60), strict=False)]
    start = time.perf_counter()
    for step in range(1, steps + 1):
        layers.zero_grad()
        for _ in range(_PANELS):
            example = next(stream)
            (losses(layers, example)[0] * (len(example.target) / 320) ** 0.5).backward()
        if torch.nn.utils.clip_grad_norm_(layers.parameters(), 1.0).isfinite():
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                schedule.step()
        else:
            print(f"step {step:,} is skipped, as its gradient is not finite")
        if step % max(steps // 10, 1) == 0 or step == steps:
            safetensors.torch.save_file(layers.state_dict(), output)
            with torch.no_grad():
                score = statistics.fmean(float(losses(layers, example)[1]) for example in checks)
            print(f"step {step:,}: log score {score:.4f}, {time.perf_counter() - start:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=14_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    options = parser.parse_args()
    torch.set_num_threads(1)  # so that the seed repeats
    torch.set_flush_denormal(True)
    pretrain(options.steps, options.seed, options.output)


if __name__ == "__main__":
    main()
