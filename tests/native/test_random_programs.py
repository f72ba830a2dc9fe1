"""Random chains of views, gathers, reductions and in-place changes, with their gradients, against eager torch."""

import random

import pytest
import torch
import torch.nn.functional as F

from ogive.native import compile_step
from ogive.native.toolchain import compiler

SHAPES = [(6, 20), (120,), (3, 40), (2, 3, 20), (40, 3), (4, 5, 6), (1, 120)]


def transform(rng, x, pool):
    """One random operation on `x`. Other operands come from `pool`."""
    x = x if x.ndim else x[None]
    dim = rng.randrange(x.ndim)
    size, other = x.shape[dim], rng.choice(pool).flatten()
    other = other.repeat(-(-x.numel() // len(other)))[: x.numel()].view(x.shape)
    start = rng.randrange(size)
    part = (*[slice(None)] * dim, slice(start, rng.randint(start + 1, size), rng.choice([1, 1, 2, 3])))
    picks = torch.tensor([rng.randrange(size) for _ in range(rng.choice([1, 3, 18]))])
    factor = rng.choice([n for n in range(1, x.numel() + 1) if x.numel() % n == 0])

    def assign():
        changed = x.clone()
        before = changed * 2
        changed[part] = other[part].sin()
        changed.select(dim, start).add_(1)
        return changed + before

    return rng.choice(
        [
            lambda: x.movedim(dim, 0),
            lambda: x.reshape(factor, -1),
            lambda: x[part],
            lambda: x.select(dim, start),
            lambda: x.flip(dim),
            lambda: x.unsqueeze(dim) * other.flatten()[:3].sum(),
            lambda: x.index_select(dim, picks),
            lambda: x.index_add(dim, picks, other.index_select(dim, picks.flip(0))),
            lambda: torch.cat([x[part], other, x.cos()], dim),
            lambda: torch.stack([x, other], dim),
            lambda: F.pad(x, (rng.randint(0, 3), rng.randint(0, 3))),
            lambda: x.mean(dim, keepdim=rng.random() < 0.5),
            lambda: x - x.mean(dim, keepdim=True) + other,
            lambda: x.softmax(dim),
            lambda: x.cumsum(dim) / size,
            lambda: (x * other).tanh(),
            lambda: x.reshape(factor, -1) @ other.reshape(-1, factor)[:, :7] / x.numel() ** 0.5,
            assign,
        ]
    )()


def random_step(seeds, length=7):
    def step(own, shared, each):
        for seed in seeds:
            rng, state = random.Random(seed), own[str(seed)]
            leaf = state.detach().requires_grad_()
            pool = [leaf.view(rng.choice(SHAPES)), shared["x"].view(rng.choice(SHAPES))]
            for _ in range(length):
                result = transform(rng, rng.choice([pool[0], pool[-1], pool[-1]]), pool)
                pool += [result] * (result.numel() < 2000)
            loss = sum((x + 1).sin().mean() for x in [pool[0], *pool[-2:]])
            gradient, before = torch.autograd.grad(loss, leaf)[0], state.flip(0)
            state[rng.randrange(100) :].mul_(0.5)
            state.add_(gradient * 10 + before + loss.detach())

    return step


def check(seeds):
    generator = torch.Generator().manual_seed(0)
    own = {str(seed): torch.randn(1, 120, generator=generator) for seed in seeds}
    shared, each, step = {"x": torch.randn(120, generator=generator)}, {"key": torch.zeros(1, 1)}, random_step(seeds)
    expected = {name: value[0].clone() for name, value in own.items()}
    step(expected, shared, each)
    compile_step(step, own, shared, each).run(own, shared, each)
    torch.testing.assert_close({name: value[0] for name, value in own.items()}, expected, rtol=1e-4, atol=1e-4)


def test_random_programs_match_eager_torch():
    check(range(6))


@pytest.mark.slow
@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs an x86 processor")
@pytest.mark.parametrize("without", ["avx512f", "avx"])
def test_narrower_vectors_give_the_same_results(monkeypatch, without):
    monkeypatch.setenv("CXX", f"{' '.join(compiler())} -mno-{without}")
    check(range(6, 9))
