import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics as reference

from ogive import metrics
from ogive.predict import grid

RANDOM = np.random.default_rng(0)
TRUTH, GUESS, WEIGHT = RANDOM.normal(size=500), RANDOM.normal(size=500), RANDOM.random(500)


def in_two_parts(metric, *arrays):
    for part in (slice(123), slice(123, None)):
        metric.update(*(torch.tensor(array[part]) for array in arrays))
    return metric.compute().item()


def test_crps_matches_the_closed_form_for_a_normal():
    z = (TRUTH - GUESS) / 2
    exact = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    quantiles = stats.norm.ppf(grid.LEVELS.numpy(), GUESS[:, None], 2)
    found = in_two_parts(metrics.CRPS(grid.LEVELS), quantiles, TRUTH, WEIGHT)
    assert found == pytest.approx(np.average(exact, weights=WEIGHT), rel=2e-3)


def test_pinball_and_weighted_quantile_loss_match_scikit_learn():
    quantiles = GUESS[:, None] + [-1, 0.5]
    losses = [reference.mean_pinball_loss(TRUTH, quantiles[:, i], alpha=a) for i, a in enumerate([0.1, 0.7])]
    assert in_two_parts(metrics.Pinball([0.1, 0.7]), quantiles, TRUTH) == pytest.approx(np.mean(losses))
    expected = 2 * np.mean(losses) / np.abs(TRUTH).mean()
    assert in_two_parts(metrics.WeightedQuantileLoss([0.1, 0.7]), quantiles, TRUTH) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "function"),
    [(metrics.RMSE, reference.root_mean_squared_error), (metrics.MAE, reference.mean_absolute_error)],
)
def test_point_scores_match_scikit_learn(metric, function):
    assert in_two_parts(metric(), GUESS, TRUTH, WEIGHT) == pytest.approx(function(TRUTH, GUESS, sample_weight=WEIGHT))


def test_mase_divides_by_each_rows_scale_and_skips_rows_without_one():
    found = metrics.MASE()(torch.tensor([1.0, 8.0, 5.0]), torch.tensor([2.0, 2.0, 0.0]), torch.tensor([1.0, 2.0, 0.0]))
    assert found.item() == 2


def test_coverage_counts_outcomes_inside_the_interval():
    quantiles = GUESS[:, None] + [-1, 0, 1]
    found = in_two_parts(metrics.Coverage([0.05, 0.5, 0.95]), quantiles, TRUTH)
    assert found == pytest.approx(np.mean(np.abs(TRUTH - GUESS) < 1))


def test_a_perfect_forecast_of_half_dry_days_covers_ninety_percent():
    outcomes = stats.norm.ppf((np.arange(4000) + 0.5) / 4000).clip(0)
    quantiles = np.tile(stats.norm.ppf(grid.LEVELS.numpy()).clip(0), (4000, 1))
    assert in_two_parts(metrics.Coverage(grid.LEVELS), quantiles, outcomes) == pytest.approx(0.9, abs=0.003)
