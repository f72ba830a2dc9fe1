import numpy as np
import pytest
import torch
from scipy import integrate, stats

import ogive
from ogive.heads import Bernstein, Point, Quantile

RISING = [Bernstein(), Bernstein(degree=8, tails=False), Quantile(), Quantile([0.1, 0.9])]


def raw_for(head, rows=5, scale=1.0):
    return scale * torch.randn(rows, head.width, generator=torch.Generator().manual_seed(0))


def test_bernstein_is_the_polynomial_with_rising_coefficients():
    head = Bernstein(degree=8, tails=False)
    raw, levels = raw_for(head), np.arange(1, 11) / 11
    steps = np.log1p(np.exp(raw[:, 1:].double().numpy())) * 2.5 / 8
    coefficients = np.concatenate([np.zeros((5, 1)), steps.cumsum(1)], 1)
    basis = stats.binom.pmf(np.arange(9)[:, None], 8, levels)
    assert basis[:3, 0] == pytest.approx([0.466507, 0.373206, 0.130622], abs=1e-6)
    median = coefficients @ stats.binom.pmf(np.arange(9), 8, 0.5)
    expected = coefficients @ basis + (raw[:, 0].numpy() - median)[:, None]
    np.testing.assert_allclose(head.quantiles(raw, torch.tensor(levels)), expected, atol=1e-5)


@pytest.mark.parametrize("head", RISING)
@pytest.mark.parametrize("scale", [1.0, 1e3, 1e8])
def test_quantiles_never_cross(head, scale):
    quantiles = head.quantiles(raw_for(head, 200, scale), torch.arange(1, 100) / 100)
    assert quantiles.isfinite().all()
    assert (quantiles.diff() >= 0).all()


@pytest.mark.parametrize("head", RISING)
def test_mean_is_the_integral_of_the_quantiles(head):
    raw = raw_for(head, 1)
    area, _ = integrate.quad(lambda t: head.quantiles(raw.double(), torch.tensor([t]).double()).item(), 1e-7, 1 - 1e-7)
    assert head.mean(raw).item() == pytest.approx(area, abs=2e-3)


def test_bernstein_loss_is_the_crps():
    head, fine = Bernstein(), (torch.arange(20_000) + 0.5) / 20_000
    raw, target = raw_for(head), torch.tensor([-3.0, -0.5, 0.0, 1.0, 4.0])
    draws = head.quantiles(raw, fine).double()
    spread = (draws * (2 * fine - 1)).mean(1)  # half the mean distance between two draws
    np.testing.assert_allclose(head.loss(raw, target), (draws - target[:, None]).abs().mean(1) - spread, rtol=0.01)


def test_quantile_head_has_exponential_tails():
    head = Quantile()
    tail = head.quantiles(raw_for(head).double(), torch.tensor([1e-4, 1e-5, 1e-6], dtype=torch.float64))
    np.testing.assert_allclose(tail.diff()[:, 0], tail.diff()[:, 1], rtol=1e-3)
    assert (tail.diff() < 0).all()


def test_a_forecast_beyond_the_bound_costs_nothing_when_the_outcome_is_on_it():
    head = Bernstein(tails=False)
    raw = torch.zeros(1, head.width).index_fill(1, torch.tensor([0]), -9.0)
    zero, infinity = torch.zeros(1), torch.tensor([torch.inf])
    assert head.censored_loss(raw, zero, zero, infinity).item() == 0
    assert head.loss(raw, zero).item() > 8


@pytest.mark.parametrize(
    ("loss", "expected"), [("squared", [0.25, 9]), ("absolute", [0.5, 3]), ("huber", [0.125, 2.5])]
)
def test_point_losses(loss, expected):
    assert Point(loss).loss(torch.tensor([[0.5], [-3.0]]), torch.zeros(2)).tolist() == expected


@pytest.mark.parametrize(
    ("build", "key"),
    [
        (lambda: Point("cubic"), "head.loss"),
        (lambda: Bernstein(0), "head.degree"),
        (lambda: Quantile([0, 1]), "levels"),
    ],
)
def test_bad_arguments_are_named(build, key):
    with pytest.raises(ogive.OgiveError, match=key):
        build()
