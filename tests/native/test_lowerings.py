"""Each operator's value and gradients against eager torch. A group of cases shares one compilation."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, fft
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from ogive.native import compile_step, keyed_randomness

ROWS = torch.tensor([4, 0, 0, -1, 2])
RUNS = torch.cat([torch.arange(24), torch.arange(40, 64), torch.tensor([5, 3, 9])])
LEVELS = torch.linspace(0.1, 0.9, 19)


def changed(x, change):
    x = x.clone()
    change(x)
    return x


def ranks(x):
    return (x.detach() * 3).long()


def blanked(positions, first, end):
    return torch.where((positions >= first) & (positions < end), positions, 3)


def batch_norm(x, y, training):
    mean, variance = y[0].detach().clone(), y[1].detach().square() + 1
    return F.batch_norm(x, mean, variance, y[2], y[3], training) + mean + variance


def image(x):
    return x.view(1, 2, 3, 19)


def filters(y, *shape):
    return y.flatten()[: math.prod(shape)].view(shape)


def attention(x, y, **options):
    return F.scaled_dot_product_attention(image(x), image(y), image(x * y), **options)


# x and y are [6, 19].
GROUPS = {
    "elementwise": {
        **{
            function.__name__: lambda x, y, function=function: function(x * 3)
            for function in [
                *(torch.exp, torch.expm1, torch.sin, torch.cos, torch.tanh, torch.erf, torch.abs, torch.atan),
                *(torch.floor, torch.ceil, torch.trunc, torch.round, torch.sign, torch.asinh, torch.sigmoid),
                *(F.relu, F.gelu, F.silu, F.mish, F.softplus, F.elu, F.selu, F.leaky_relu, F.hardtanh, F.hardswish),
            ]
        },
        "log_sigmoid": lambda x, y: F.logsigmoid(x),
        "gelu_tanh": lambda x, y: F.gelu(x, approximate="tanh"),
        "logs": lambda x, y: x.abs().log() + y.abs().log1p() + x.abs().log2(),
        "roots": lambda x, y: x.abs().sqrt() + (y * y + 1).rsqrt() + (y * y + 1).reciprocal(),
        "powers": lambda x, y: x**2 + x**3 + (x.abs() + 1) ** y + 2**y + (y * y + 1) ** -2,
        "arithmetic": lambda x, y: (2 - x).add(y, alpha=3).sub(x[0], alpha=0.5) / (y[:, :1].abs() + 1),
        "extremes": lambda x, y: torch.maximum(x, y) + x.clamp(-0.5, 0.3) + x.clamp(min=y) + torch.minimum(x, y * 2),
        "fused": lambda x, y: x.lerp(y, 0.1) + x.lerp(y, y) + x.addcmul(x, y, value=2) + x.addcdiv(y, x * x + 1),
        "masks": lambda x, y: torch.where((x > y) & ~(x > 1) | (y == y.floor()), x, y).masked_fill(x <= -1, 7),
        "ordered_masks": lambda x, y: x * ((x > 0) > (y > 0)) + y * ((x > 0) <= (y > 1)),
        "remainders": lambda x, y: x % 0.7 + ranks(x) % 3 + ranks(y) // 2 + x.detach() // 0.3,
        "truncated": lambda x, y: x * ranks(y).div(2, rounding_mode="trunc"),
        "casts": lambda x, y: (x.double() * y).float() + ranks(x).int() * 2 + ranks(y).bool() + x.half().float(),
        "losses": lambda x, y: F.mse_loss(x, y) + F.huber_loss(x, y) + F.l1_loss(x, y) + F.smooth_l1_loss(x, y),
        "hash": lambda x, y: x * (((ranks(x) * 2**61 + ranks(y) * 12345 ^ ranks(y) << 7) >> 58) & 15).clamp(2, 13),
        "not_a_number": lambda x, y: torch.nan_to_num(x.detach().log(), 2.0) + x.detach().sqrt().isfinite() * y,
    },
    "layout": {
        "views": lambda x, y: x.t().reshape(2, 3, 19).permute(2, 0, 1).flatten()[3::2] * y.flatten()[:56],
        "slices": lambda x, y: x[1:4, 2:9] * y[-3:, -7:] + x[2, :7] + y[::2, 1:15:2],
        "cat": lambda x, y: torch.cat([x, y[:, :3].exp(), x[:, :0], y], 1),
        "cat_in_part": lambda x, y: torch.cat([x, y.sin(), x], 1)[:, 17:22].sum(1),
        "cat_reshaped": lambda x, y: torch.cat([x, y], 1).flatten()[5:50],
        "stack": lambda x, y: torch.stack([x, y, x * y], -1),
        "split": lambda x, y: x.split([4, 15], 1)[1] * y.chunk(3)[2].unbind()[1][4:],
        "pad": lambda x, y: F.pad(x, (3, -2, 1, 1), value=2.0)[1:, :19] * F.pad(y, (0, 0, 0, 1)),
        "flip_roll_repeat": lambda x, y: x.flip(1).roll(2, 0).repeat(2, 1) * y.repeat_interleave(2, 0),
        "unfold": lambda x, y: x.unfold(1, 4, 2) * y[:, :8, None],
        "triangles": lambda x, y: x.tril(2) + y.triu() + torch.eye(6, 19),
        "diagonal": lambda x, y: x.diagonal(1) * y[:, 0],
        "index": lambda x, y: x[ROWS] + y[:5, ranks(y[0]).abs() % 19] + x[ROWS, ROWS][:, None],
        "index_apart": lambda x, y: x.view(6, 1, 19).expand(6, 2, 19)[ROWS, :, ROWS],
        "window": lambda x, y: x.flatten()[ROWS[:3, None] + torch.arange(30)],
        "window_across_zero": lambda x, y: x.flatten()[ROWS[:, None] + torch.arange(-3, 30)],
        "window_with_blanks": lambda x, y: x.flatten()[torch.where((at := ROWS[:, None] * 9 + RUNS) >= 12, at, 0)],
        "run_with_blanks": lambda x, y: x.flatten()[blanked(ROWS[:, None] * 25 + torch.arange(-9, 40), -5, 110)],
        "gather": lambda x, y: x.gather(1, ranks(y).abs()) + y.index_select(0, ROWS.abs())[1],
        "embedding": lambda x, y: F.embedding(ranks(y).abs() % 6, x, padding_idx=1),
        "one_hot": lambda x, y: F.one_hot(ranks(y[:, 0]).abs(), 19) * x,
        "index_add": lambda x, y: x.index_add(0, ROWS.abs(), y[:5], alpha=2),
        "index_put": lambda x, y: x.index_put((ROWS,), y[:5], accumulate=True).index_put((ROWS[2:],), y[0]),
        "scatter": lambda x, y: x.scatter_add(1, ranks(y).abs(), y).scatter(1, ROWS[:2, None], 3.0),
        "assigned": lambda x, y: changed(x, lambda z: z[1:3, ::2].mul_(y[0, :10])) + x,
        "assigned_by_mask": lambda x, y: changed(x.detach(), lambda z: z.__setitem__(y > 0, 1.0)) * y,
        "read_then_changed": lambda x, y: (z := x.exp().clone()).flip(0) + z[0].zero_() + z,
        "constants": lambda x, y: x * LEVELS.log() + torch.tensor(2.0).add_(y[0, 0]) + torch.arange(0.5, 10, 0.5),
        "conditions_on_axes": lambda x, y: x * (torch.arange(19) >= ROWS[:1] + torch.arange(6)[:, None]),
    },
    "reductions": {
        "sums": lambda x, y: x.sum() + x.sum(0) + y.mean(1, keepdim=True) + (x > 0).sum(1)[:, None],
        "large_sum": lambda x, y: (x.flatten()[:, None, None] * y.flatten()[:6, None] * y.flatten()).mean((0, 1)),
        "extremes": lambda x, y: x.exp().amax(1)[:, None] + y.amin(0) + x.max() + x.max(0).values + y.argmin(0),
        "many_rows": lambda x, y: (z := x.flatten()[:37, None] * y.flatten()[:21]).sum(1)[:, None] + z.amax(0),
        "any_all": lambda x, y: x * (x > 1).any(0) + y * (y > -2).all(1, keepdim=True),
        "spread": lambda x, y: x.var(0) + y.std(1, correction=0, keepdim=True) + x.norm() + y.norm(1, 0),
        "softmax": lambda x, y: x.softmax(1) + y.log_softmax(0) + x.logsumexp(0),
        "cumsum": lambda x, y: x.cumsum(1) + y.cumsum(0),
        "layer_norm": lambda x, y: F.layer_norm(x, [19], y[0], y[1]) + F.rms_norm(x, [19], y[2]),
        "batch_norm": lambda x, y: batch_norm(x, y, True) + batch_norm(y, x, False),
        "linear": lambda x, y: F.linear(x, y, y[:, 0]) @ x,
        "vectors": lambda x, y: (x @ y[0])[:, None] @ y[:1] + F.linear(x, y[:1]) + x[0] @ y[1],
        "batched": lambda x, y: torch.einsum("bnk,nkd->bnd", x[:, :18].view(6, 3, 6), y[:, :12].reshape(3, 6, 4)),
        "convolution": lambda x, y: F.conv1d(x.view(2, 3, 19), y[:4, :9].reshape(4, 3, 3), y[5, :4], 2, 1, 2),
        "empty": lambda x, y: x[:, :0] @ y[:0] + x[:, :0].sum(1, keepdim=True) + y,
        "dropout": lambda x, y: F.dropout(x, 0.3) + F.dropout(y, 0.3),
        "distribution": lambda x, y: torch.distributions.Normal(x, y.exp()).log_prob(y),
        "samplers": lambda x, y: x * torch.rand(19) + y * torch.randn_like(y) + torch.bernoulli(x.detach().sigmoid()),
    },
    "windows": {
        "grouped": lambda x, y: F.conv1d(x[None], filters(y, 4, 3, 3), y[5, :4], 2, 1, 2, groups=2),
        "depthwise": lambda x, y: F.conv1d(x[None], filters(y, 6, 1, 5), padding="same", groups=6),
        "depthwise_strided": lambda x, y: F.conv2d(image(x), filters(y, 4, 1, 2, 3), None, (1, 2), 3, 2, groups=2),
        "conv2d": lambda x, y: F.conv2d(image(x), filters(y, 3, 2, 2, 3), y[5, :3], (2, 1), (1, 0), (1, 2)),
        "conv3d": lambda x, y: F.conv3d(image(x)[None], filters(y, 2, 1, 2, 2, 1), padding=1),
        "transposed": lambda x, y: F.conv_transpose2d(image(x), filters(y, 2, 3, 2, 3), y[5, :3], 2, 1, 1),
        "transposed_depthwise": lambda x, y: F.conv_transpose1d(x[None], filters(y, 6, 1, 3), None, 1, 0, 1, 6, 2),
        "average": lambda x, y: F.avg_pool1d(x, 4, 3, 2, ceil_mode=True) * F.avg_pool1d(y, 4, 3, 2, True, False),
        "average2d": lambda x, y: F.avg_pool2d(image(x), (2, 3), (1, 2), 1, divisor_override=5),
        "maximum": lambda x, y: F.max_pool1d(x.relu(), 3, 2, 1, 2, ceil_mode=True),
        "maximum2d": lambda x, y: torch.mul(*F.max_pool2d(image(x), 2, return_indices=True)),
        "adaptive": lambda x, y: F.adaptive_avg_pool2d(image(x), (2, 5)) + F.adaptive_max_pool2d(image(y), 1),
        "linear": lambda x, y: F.interpolate(x[None], 31, mode="linear") + F.interpolate(y[None], scale_factor=1.64),
        "bilinear": lambda x, y: F.interpolate(image(x), (5, 7), mode="bilinear", align_corners=True),
        "bicubic": lambda x, y: F.interpolate(image(x), scale_factor=2, mode="bicubic"),
        "exact": lambda x, y: F.interpolate(image(x), (4, 9), mode="nearest-exact"),
        "padding": lambda x, y: sum(F.pad(x, (3, 2), mode) for mode in ("replicate", "reflect", "circular")),
    },
    "attention_and_sorting": {
        "plain": lambda x, y: attention(x, y),
        "causal": lambda x, y: attention(x, y, is_causal=True, scale=0.5),
        "masked_rows": lambda x, y: attention(x, y, attn_mask=torch.ones(3, 3).tril(-1) > 0),
        "biased": lambda x, y: attention(x, y, attn_mask=y[:3, :3], dropout_p=0.2),
        "kernel_asked_for": sdpa_kernel(SDPBackend.FLASH_ATTENTION)(lambda x, y: attention(x, y)),
        "weight_norm": lambda x, y: torch._weight_norm(x, y[:, :1], 0) + torch._weight_norm(y, x[:1], 1),
        "sort": lambda x, y: torch.mul(*(x * 2).round().sort(stable=True)) + y.sort(0, descending=True).values,
        "sort_nan": lambda x, y: x.detach().log().argsort(stable=True) * y,
        "top": lambda x, y: torch.mul(*x.relu().topk(12)) + y.topk(1, 0, largest=False).values[:, :12],
        "checkpoint": lambda x, y: checkpoint(lambda z: F.dropout(z * y).sin(), x, use_reentrant=False),
    },
    "spectra": {
        "filter": lambda x, y: fft.irfft(fft.rfft(x) * fft.rfft(y).conj(), 19),
        "even": lambda x, y: fft.irfft(fft.rfft(x, 18, norm="ortho")[:, :4] * (2 - 1j), 24, norm="forward"),
        "planes": lambda x, y: fft.irfft2(fft.rfft2(x) / (fft.rfft2(y).abs() + 1)),
        "polar": lambda x, y: (z := fft.fft(torch.complex(x, y), dim=0)).abs() * z.angle() + torch.polar(x, y).imag,
        "mixed_modes": lambda x, y: torch.view_as_real(torch.einsum("bf,cf->bc", fft.rfft(x), fft.rfft(y)) / 19),
        "assigned": lambda x, y: fft.irfft(changed(fft.rfft(x), lambda z: z[:, 2:5].copy_(fft.rfft(y)[:, :3] + 1))),
        "rotary": lambda x, y: torch.view_as_real(torch.view_as_complex(x.view(3, 19, 2)) * (1j * y[0]).exp()),
    },
    "fallbacks": {
        "complex_root": lambda x, y: fft.rfft(x)[:, 1:].sqrt().real,
        "cumprod": lambda x, y: x[:, 3:9].detach().cumprod(1) * y[:, :6],
        "searchsorted": lambda x, y: torch.searchsorted(LEVELS, x.detach()) * y,
        "in_place": lambda x, y: changed(x.detach(), lambda z: z[1:].cumprod_(0)) * y,
        "other_samplers": lambda x, y: x * torch.randint(9, (19,)) + y[torch.randperm(6)],
    },
}


def with_gradients(case, shared):
    x, y = (shared[name].detach().requires_grad_() for name in "xy")
    result = case(x, y)
    weights = torch.arange(result.numel()).view(result.shape).add(1).cos()
    gradients = torch.autograd.grad((result * weights).sum(), [x, y], materialize_grads=True)
    return [result.detach(), *gradients]


def both_ways(compute, shared):
    """The tensors that `compute(shared)` names, from eager torch and from a compiled step, and the program."""
    with keyed_randomness(7):
        expected = compute(shared)

    def step(own, shared, each):
        for name, value in compute(shared).items():
            own[name].copy_(value)

    own = {name: torch.zeros(1, *value.shape, dtype=value.dtype) for name, value in expected.items()}
    each = {"key": torch.tensor([[7]])}
    program = compile_step(step, own, shared, each)
    program.run(own, shared, each)
    return expected, {name: value[0] for name, value in own.items()}, program


@functools.cache
def results(group):
    def compute(shared):
        return {f"{n}/{i}": t for n, case in GROUPS[group].items() for i, t in enumerate(with_gradients(case, shared))}

    x, y = torch.randn(2, 6, 19, generator=torch.Generator().manual_seed(0))
    return both_ways(compute, {"x": x, "y": y})


@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients_match_eager_torch(group):
    expected, found, _ = results(group)
    wrong = [name for name in expected if not torch.allclose(found[name], expected[name], rtol=2e-5, atol=2e-5)]
    assert not wrong


def test_only_unusual_operators_are_left_to_torch():
    assert results("elementwise")[2].fallbacks == ["aten._to_copy.default"]  # half precision
    for group in ("layout", "reductions", "windows", "attention_and_sorting", "spectra"):
        assert results(group)[2].fallbacks == [], group
    assert "aten.searchsorted.Tensor" in results("fallbacks")[2].fallbacks


def test_vector_functions_are_accurate_and_pass_on_special_values():
    sizes = torch.cat([torch.logspace(-30, 30, 2001), torch.linspace(0, 90, 4001), torch.tensor([math.inf, math.nan])])
    x = torch.cat([sizes, -sizes])
    functions = [Tensor.exp, Tensor.expm1, Tensor.log, Tensor.log1p, Tensor.sin, Tensor.cos, Tensor.tanh, Tensor.erf]
    functions += [Tensor.sqrt, Tensor.floor, Tensor.round, Tensor.relu, Tensor.sigmoid]
    functions += [functools.partial(Tensor.clamp, min=-1, max=1), Tensor.amax]
    _, found, _ = both_ways(lambda shared: {str(i): f(shared["x"]) for i, f in enumerate(functions)}, {"x": x})
    for i, function in enumerate(functions):
        exact = function(x.double()).float()
        floor = 1e-8 if function is Tensor.sigmoid else 2e-38  # its lower tail is accurate in absolute terms
        torch.testing.assert_close(found[str(i)], exact, rtol=4e-7, atol=floor, equal_nan=True, msg=str(function))


def test_matrix_products_of_any_size_and_layout():
    sizes = [(2, 2, 2), (7, 56, 9), (13, 15, 33), (100, 17, 3), (26, 300, 70), (9, 600, 16), (50, 20, 130)]
    numbers = torch.randn(600, 600, generator=torch.Generator().manual_seed(0))

    def layouts(x, rows, columns):
        return [x[:rows, :columns], x[:columns, :rows].t(), x.as_strided((rows, columns), (211, 3))]

    def compute(shared):
        return {
            f"{rows}x{inner}x{columns}/{i}{j}": a @ b
            for rows, inner, columns in sizes
            for i, a in enumerate(layouts(shared["x"], rows, inner))
            for j, b in enumerate(layouts(shared["x"], inner, columns))
        }

    _, found, _ = both_ways(compute, {"x": numbers})
    exact = {name: value.float() for name, value in compute({"x": numbers.double()}).items()}
    torch.testing.assert_close(found, exact, rtol=1e-5, atol=2e-4)
