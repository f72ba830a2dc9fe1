"""The table models, with their defaults but fewer members, on data whose truth is known."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import ogive

POINTS = pl.DataFrame({"x": [-0.8, -0.3, 0.2, 0.7]})
X = POINTS["x"].to_numpy()


def fitted(model, draw, rows=40_000, **keys):
    """With fewer rows, the luck of the sample alone takes up most of the bounds below."""
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, rows)
    return ogive.fit(
        pl.DataFrame({"x": x, "y": draw(x, random)}),
        model=model,
        target="y",
        **{"test": 0, "overrides": ["model.members=6"]} | keys,
    )


def test_line_fit_ends_at_two():
    model = ogive.fit(overrides=["experiment=line_fit"])
    assert [parameter.item() for parameter in model._targets.first.ensemble.module.parameters()] == pytest.approx(
        [2], abs=1e-4
    )
    assert model.metrics["train/steps"] == 5000


def test_the_bundled_example_is_fused_and_beats_the_baseline():
    metrics = ogive.fit().metrics
    assert metrics["engine"] == "fused"
    assert metrics["test/crps"] < metrics["baseline/crps"]
    assert metrics["test/rmse"] < metrics["baseline/rmse"]


@pytest.mark.slow
def test_bernstein_recovers_skewed_quantiles_whose_spread_depends_on_the_input():
    def law(x):
        return stats.gamma(2, loc=3 * np.sin(2 * x), scale=np.exp(x))

    model = fitted("bernstein", lambda x, random: law(x).rvs(random_state=random), test=0.2)
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    true_levels = law(X[:, None]).cdf(model.distribution(POINTS).quantile(levels))
    np.testing.assert_allclose(true_levels, np.tile(levels, (4, 1)), atol=0.05)
    assert model.metrics["test/coverage90"] == pytest.approx(0.9, abs=0.025)


@pytest.mark.slow
def test_bernstein_recovers_the_probability_of_a_point_mass_at_zero():
    model = fitted("bernstein", lambda x, random: random.normal(1.5 * x).clip(0), lower=0)
    found = model.distribution(POINTS)
    np.testing.assert_allclose(found.cdf(0), stats.norm.cdf(-1.5 * X), atol=0.04)
    np.testing.assert_allclose((found.sample(4000, seed=0) == 0).mean(1), found.cdf(0), atol=0.03)


@pytest.mark.slow
def test_bernstein_recovers_the_far_quantiles_of_a_heavy_tail():
    model = fitted("bernstein", lambda x, random: 2 * x + random.standard_t(3, len(x)), rows=20_000)
    tails = model.distribution(POINTS).quantile([0.01, 0.99]) - 2 * X[:, None]
    np.testing.assert_allclose(tails, np.tile(stats.t(3).ppf([0.01, 0.99]), (4, 1)), rtol=0.15)


@pytest.mark.slow
def test_a_point_model_gets_its_spread_from_residuals_and_matches_the_linear_baseline():
    model = fitted("linear", lambda x, random: 2 * x + random.exponential(size=len(x)), rows=90_000, test=0.2)
    expected = 2 * X[:, None] + stats.expon.ppf([0.05, 0.5, 0.95])
    np.testing.assert_allclose(model.distribution(POINTS).quantile([0.05, 0.5, 0.95]), expected, atol=0.15)
    assert model.metrics["baseline/crps"] == pytest.approx(0.5, rel=0.06)  # the CRPS of an exponential on itself


@pytest.mark.slow
def test_vae_recovers_both_peaks():
    def draw(x, random):
        return x + random.choice([-2, 2], len(x)) + 0.3 * random.normal(size=len(x))

    # The peak further from the target's mean comes out up to 0.07 too light, however many rows there are.
    # That leaves little room for the luck of training, which more members average away.
    model = fitted("vae", draw, overrides=["model.members=10"])
    away = model.distribution(POINTS).sample(40_000, seed=0) - X[:, None]
    for peak in (-2, 2):
        np.testing.assert_allclose((np.abs(away - peak) < 0.75).mean(1), 0.49, atol=0.08)
    assert (np.abs(away) < 1).mean() < 0.06
