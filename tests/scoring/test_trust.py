"""The comparison of a model with its baseline."""

import numpy as np
import pytest

from ogive import OgiveWarning
from ogive.scoring import Judgement, trust

pytestmark = pytest.mark.filterwarnings("error")
NOISE = np.random.default_rng(0).normal(size=400)


def compare(truth, ours, theirs):
    model, baseline = (Judgement(scores, truth, truth, truth, truth, None) for scores in (ours, theirs))
    trust.warn_if_beaten("y", model, baseline, 1.0)


def test_wild_means_are_reported_though_the_crps_is_good():
    baseline = {"crps": 0.6, "rmse": 1.0}
    compare(NOISE, {"crps": 0.5, "rmse": 1.2}, baseline)
    with pytest.warns(OgiveWarning, match="its RMSE is 1 against 80"):
        compare(NOISE, {"crps": 0.5, "rmse": 80.0}, baseline)
    with pytest.warns(OgiveWarning, match="its RMSE is 1 against inf"):
        compare(NOISE, {"crps": 0.5}, baseline)


@pytest.mark.parametrize("level", [0, 1e6, -1e9, np.repeat([0, 1e8], 200)], ids=["0", "1e6", "-1e9", "two series"])
def test_the_baselines_win_is_reported_at_any_level(level):
    with pytest.warns(OgiveWarning, match=r"its CRPS is 0\.57 against 1\.47") as caught:
        compare(level + NOISE, {"crps": 1.47, "rmse": 2.6}, {"crps": 0.57, "rmse": 1.0})
    assert len(caught) == 1


@pytest.mark.parametrize("truth", [np.full(400, 1e6), 1e4 * NOISE, np.array([1e6])], ids=["flat", "exact", "one row"])
def test_rounding_is_no_defeat(truth):
    compare(truth, {"crps": 1e-3, "rmse": 1e-3}, {"crps": 0.0, "rmse": 0.0})
