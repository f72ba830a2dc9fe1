"""Random small networks of the compiled layers: their steps against eager torch, and on any number of threads."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from support.slow_cases import slow
from torch import nn
from torch.func import functional_call

from ogive.native import compile_step, keyed_randomness, ordering, program
from ogive.nn.recurrent import OwnKernel

BATCH, STEPS = 40, 3


class Applies(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ParameterList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def layer(rng, channels, length):
    """A random layer for [B, channels, length]. There are always 4 or 8 channels."""
    out, taps, groups = rng.choice([4, 8]), rng.randint(1, 4), rng.choice([1, 2, 4])
    stride, size, hidden = rng.choice([1, 1, 2]), rng.randint(6, 24), rng.choice([4, 8, 72])
    convolution = nn.Conv1d(channels, out, taps, stride, taps, rng.choice([1, 2]), groups)
    mode, is_causal = rng.choice(["nearest", "linear"]), rng.random() < 0.5
    mask = nn.Transformer.generate_square_subsequent_mask(length) if is_causal else None

    def planar(inner):
        return Applies(lambda x, inner: inner(x.unflatten(1, (2, -1))).flatten(1, 2), inner)

    return rng.choice(
        [
            lambda: convolution,
            lambda: nn.utils.parametrizations.weight_norm(convolution),
            lambda: nn.ConvTranspose1d(channels, out, taps, stride, groups=groups),
            lambda: planar(nn.Conv2d(2, 2, 3, (1, stride), 1, groups=min(groups, 2), padding_mode="replicate")),
            lambda: planar(nn.MaxPool2d(3, (1, stride), 1)),
            lambda: planar(nn.Upsample((out // 2, size), mode="bilinear")),
            lambda: nn.AvgPool1d(taps, stride, taps // 2, ceil_mode=is_causal),
            lambda: nn.AdaptiveAvgPool1d(size),
            lambda: nn.Upsample(size, mode=mode),
            lambda: rng.choice([nn.BatchNorm1d(channels), nn.GroupNorm(2, channels), nn.LayerNorm(length)]),
            lambda: nn.Sequential(nn.Linear(length, size), nn.GELU(), nn.Dropout(0.2)),
            lambda: Applies(
                lambda x, encoder: encoder(x.mT, mask, is_causal=is_causal).mT,
                nn.TransformerEncoderLayer(channels, 2, 8, rng.choice([0, 0.1]), "gelu", batch_first=True),
            ),
            lambda: Applies(
                lambda x, recurrent: recurrent(x.mT)[0][..., :4].mT,
                rng.choice([nn.LSTM, nn.GRU])(channels, hidden, batch_first=True),
            ),
            lambda: Applies(lambda x: torch.cat([x.topk(2).values, x.sort().values], -1)),
            lambda: Applies(
                lambda x, gains: torch.fft.irfft(torch.fft.rfft(x) * torch.view_as_complex(gains), length),
                torch.randn(length // 2 + 1, 2),
            ),
        ]
    )()


def network_of(seed, depth=5):
    rng, layers, x = random.Random(seed), [], torch.randn(BATCH, 4, 20)
    for _ in range(depth):
        layers.append(layer(rng, *x.shape[1:]))
        x = layers[-1](x)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(x[0].numel(), 1))


def descend(network, own, each):
    leaves = {name: own[name].detach().requires_grad_() for name, _ in network.named_parameters()}
    loss = F.mse_loss(functional_call(network, own | leaves, each["x"]), each["x"][:, 0, :1])
    for name, gradient in zip(leaves, torch.autograd.grad(loss, [*leaves.values()]), strict=True):
        own[name].sub_(gradient, alpha=0.02)


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 5))])
def test_steps_match_eager_torch_and_threads_do_not_change_a_bit(seed, monkeypatch):
    monkeypatch.setattr(ordering, "_WORTH_SHARING", 0)
    monkeypatch.setattr(program, "_CYCLES_FOR_A_THREAD", 1)
    torch.manual_seed(seed)
    network = network_of(seed)
    each = {"x": torch.randn(STEPS, 1, BATCH, 4, 20), "key": torch.arange(STEPS).view(-1, 1)}
    expected = copy.deepcopy(dict(network.state_dict()))
    alone, together = ({name: value[None].clone() for name, value in expected.items()} for _ in range(2))
    for number in range(STEPS):
        with keyed_randomness(number):
            descend(network, expected, {"x": each["x"][number, 0]})

    def step(own, shared, each):
        with OwnKernel():
            descend(network, own, each)

    compiled = compile_step(step, alone, {}, each)
    compiled.run(alone, {}, each)
    compiled.run(together, {}, each, threads=3)
    assert compiled.fallbacks == [] and "in_parts" in compiled.source
    torch.testing.assert_close({name: value[0] for name, value in alone.items()}, expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(together, alone, rtol=0, atol=0)
