import numpy as np
import pytest
import torch
from scipy import stats
from support.held_out import held_out

import ogive
from ogive.predict import grid
from ogive.predict.calibration import Calibration


def made_from(law, lower=None, upper=None):
    return ogive.Distribution(torch.tensor(law.ppf(grid.LEVELS.numpy()))[None], lower, upper)


@pytest.mark.parametrize("law", [stats.norm(3, 2), stats.gamma(2), stats.lognorm(0.8)])
def test_every_method_matches_scipy(law):
    found, levels = made_from(law), np.array([0.003, 0.07, 0.333, 0.5, 0.96, 0.993])
    np.testing.assert_allclose(found.quantile(levels)[0], law.ppf(levels), atol=0.01 * law.std(), rtol=0.01)
    np.testing.assert_allclose(found.cdf(law.ppf(levels)[None])[0], levels, atol=1e-3)
    assert found.mean()[0] == pytest.approx(law.mean(), rel=2e-3)
    assert stats.kstest(found.sample(5000, seed=0)[0], law.cdf).pvalue > 0.01


def test_tails_are_unbounded():
    found = made_from(stats.logistic())
    assert found.quantile(1e-12)[0] == pytest.approx(stats.logistic.ppf(1e-12))
    assert found.cdf(-40)[0] == pytest.approx(stats.logistic.cdf(-40))


def test_bounds_hold_point_masses_in_every_method():
    found, law = made_from(stats.norm(), -0.5, 1.0), stats.norm()
    assert found.cdf([[-0.51, -0.5, 0.99, 1.0]])[0] == pytest.approx([0, law.cdf(-0.5), law.cdf(0.99), 1], abs=1e-3)
    assert found.quantile([0.2, 0.9])[0].tolist() == [-0.5, 1.0]
    assert found.mean()[0] == pytest.approx(law.expect(lambda x: np.clip(x, -0.5, 1)), abs=1e-3)
    assert np.mean(found.sample(20_000, seed=0) == -0.5) == pytest.approx(law.cdf(-0.5), abs=0.01)


def test_a_distribution_with_no_spread_is_a_step():
    found = ogive.Distribution(torch.full((1, len(grid.LEVELS)), 4.0, dtype=torch.float64))
    assert found.cdf([[3.9, 4.0, 4.1]]).tolist() == [[0, 1, 1]]
    assert found.mean().tolist() == found.quantile(1e-9).tolist() == [4.0]


@pytest.mark.parametrize("levels", [[0.5, 1], [5, 95], ["a"]])
def test_levels_outside_zero_and_one_are_refused(levels):
    with pytest.raises(ogive.OgiveError, match="between 0 and 1"):
        made_from(stats.norm()).quantile(levels)


def calibrated(knots, target, lower=-torch.inf):
    knots = knots.float().expand(*target.shape, -1)
    return Calibration.fit(held_out(knots, target, lower=lower))(knots)[0]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("claimed", [0.0, 0.3, 3.0])
def test_calibration_recovers_the_spread_of_each_step_ahead(claimed):
    true = torch.tensor([1.0, 1.2, 1.4, 1.6])
    knots = calibrated(claimed * torch.special.ndtri(grid.LEVELS), noise(6000, 4) * true)
    np.testing.assert_allclose(knots[:, grid.place(0.95)], 1.645 * true, rtol=0.07)
    np.testing.assert_allclose(knots[:, grid.place(0.05)], -1.645 * true, rtol=0.07)
    assert (knots.diff() >= 0).all()


def test_outcomes_on_a_bound_do_not_squeeze_the_tail_beyond_it():
    knots = calibrated(torch.special.ndtri(grid.LEVELS), noise(6000, 1).clamp(min=-0.5), lower=-0.5)
    assert knots[0, grid.place(0.05)] == pytest.approx(-1.645, rel=0.05)
