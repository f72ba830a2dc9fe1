"""The likelihood heads against SciPy."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from ogive import heads

RANDOM = np.random.default_rng(0)
LEVELS = np.array([1e-4, 0.03, 0.31, 0.5, 0.9, 0.999])


def law(head, raw):
    """SciPy's distribution for raw [n, width], with a trailing dimension for levels."""
    first, second = raw[:, :1], raw[:, 1:2]
    if isinstance(head, heads.Bernoulli):
        return stats.bernoulli(special.expit(first))
    if isinstance(head, heads.Poisson):
        return stats.poisson(np.exp(first))
    if isinstance(head, heads.NegBin):
        size = np.exp(1.5 - second)
        return stats.nbinom(size, size / (size + np.exp(first)))
    scale = np.logaddexp(0, second) + 1e-4
    return stats.norm(first, scale) if isinstance(head, heads.Normal) else stats.t(head._df, first, scale)


HEADS = [heads.Normal(), heads.StudentT(), heads.StudentT(1.5), heads.Poisson(), heads.NegBin(False), heads.Bernoulli()]


@pytest.mark.parametrize("head", HEADS, ids=lambda head: type(head).__name__)
def test_loss_quantiles_and_mean(head):
    raw = RANDOM.uniform(-2, 1.5, (200, head.width))
    expected = law(head, raw)
    outcomes = expected.rvs(size=(200, 1), random_state=1).astype(float)
    log_likelihood = (expected.logpmf if head.own_units else expected.logpdf)(outcomes)[:, 0]
    given = torch.tensor(raw, dtype=torch.float32)
    np.testing.assert_allclose(head.loss(given, torch.tensor(outcomes[:, 0]).float()), -log_likelihood, atol=1e-4)
    np.testing.assert_allclose(head.quantiles(given, torch.tensor(LEVELS)), expected.ppf(LEVELS), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(head.mean(given), expected.mean()[:, 0], rtol=1e-5, atol=1e-6)


def test_extra_zeros_leave_the_mean_as_it_is():
    raw, counts = torch.tensor([[1.0, 0.8, 3.5]], dtype=torch.float64), np.arange(300)
    zero, size = special.expit(0.5), np.exp(0.7)
    expected = (1 - zero) * stats.nbinom(size, size / (size + np.e / (1 - zero))).pmf(counts) + zero * (counts == 0)
    found = (-heads.NegBin().loss(raw.expand(300, 3), torch.tensor(counts).double())).exp()
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert expected @ counts == pytest.approx(np.e)


@pytest.mark.parametrize(("mean", "size"), [(30, 0.3), (4000, 20), (1e6, 0.7), (1e6, 1e5)])
def test_large_counts_are_tabulated_closely(mean, size):
    raw = torch.tensor([[np.log(mean), 1.5 - np.log(size)]], dtype=torch.float64)
    expected = stats.nbinom(size, size / (size + mean))
    found = heads.NegBin(False).quantiles(raw, torch.tensor(LEVELS))[0].numpy()
    assert (expected.cdf(found) > LEVELS - 2e-3).all() and (expected.cdf(found - 1) < LEVELS + 2e-3).all()


def test_a_censored_value_costs_its_survival_and_a_bound_its_mass():
    raw, target, head = torch.tensor([[0.3, 0.5]]).expand(9, 2), torch.linspace(-2, 2.5, 9), heads.Normal()
    expected = stats.norm(0.3, np.logaddexp(0, 0.5))
    np.testing.assert_allclose(head.survival_loss(raw, target, torch.ones(9)), -expected.logsf(target), atol=0.01)
    np.testing.assert_allclose(head.survival_loss(raw, target, torch.zeros(9)), -expected.logpdf(target), atol=0.01)
    bounded = head.censored_loss(raw, target, target[0], target[-1])
    np.testing.assert_allclose(bounded[[0, -1]], [-expected.logcdf(-2), -expected.logsf(2.5)], atol=0.01)
