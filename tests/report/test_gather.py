import json

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats
from support.small_models import SERIES_KEYS, quick, series, table

import ogive
from ogive.predict import Knots, grid
from ogive.report import gather


@pytest.fixture
def reported(tmp_path, monkeypatch):
    """Runs a quick fit, and gives the model, the report's facts and its page."""
    seen, page = [], gather.page
    monkeypatch.setattr(gather, "page", lambda facts: seen.append(facts) or page(facts))

    def run(*arguments, **keys):
        model = quick(*arguments, out=tmp_path / "run", **keys)
        return model, seen[0], (tmp_path / "run" / "report.html").read_text(encoding="utf-8")

    return run


def test_a_tables_report_has_every_part(reported):
    model, facts, page = reported(table().with_columns(same=1), "linear", "optim.lr=0.05", steps=100)
    assert (facts.judged_on, len(facts.outcomes.pit)) == ("test", 80)
    assert np.abs(facts.outcomes.observed - facts.outcomes.median).mean() == pytest.approx(model.metrics["test/mae"])
    assert facts.baseline["crps"] == model.metrics["baseline/crps"]
    assert [row.column for row in facts.importance[:2]] == ["x", "group"]
    assert [found.column for found in facts.maps] == ["group", "colour"]
    assert "column &quot;same&quot; is left out: it is constant" in page
    for plot in ("PIT histogram", "Interval coverage", "Predicted against observed", "Learning curves", "Forecast fan"):
        assert f'aria-label="{plot}"' in page


def test_with_no_test_rows_each_is_predicted_by_members_that_held_it_out(reported):
    model, facts, page = reported(table(100), "linear", steps=4, test=0)
    assert facts.scores["crps"] == pytest.approx(model.metrics["val/crps"], rel=1e-4)
    assert "this page uses the validation data" in page


def test_with_nothing_held_out_it_says_so(reported):
    assert "this page uses the training data" in reported(table(60), "linear", steps=2, test=0, val=0)[2]


def test_fans_line_up_with_the_series(reported):
    _, facts, page = reported(series(), "dense", steps=2, **SERIES_KEYS | {"gap": 2})
    assert {fan.title[:2] for fan in facts.fans} == {"s0", "s1", "s2", "s3"}
    for fan in facts.fans:
        shop, origin = fan.title.split(", from ")
        own = series().filter(shop=shop)
        values = own["y"].to_numpy()[own["when"].cast(pl.String).index_of(origin) + fan.steps.clip(max=89)[:-5]]
        np.testing.assert_array_equal(fan.observed[:-5], values)
        assert fan.steps[-3:].tolist() == [3, 4, 5]
    assert "CRPS by step ahead" in page


@pytest.mark.slow
def test_series_with_no_test_are_judged_by_the_weights_from_before_the_refit(reported, tmp_path):
    model, facts, _ = reported(series(), "dense", test=0, **SERIES_KEYS)
    assert facts.scores["crps"] == pytest.approx(model.metrics["val/crps"], rel=1e-4)
    assert model.predict(series(ahead=3)).equals(ogive.load(tmp_path / "run").predict(series(ahead=3)))


def test_a_label_at_every_step(reported):
    _, facts, _ = reported(series(steps=14), "gru", steps=4, **SERIES_KEYS | {"horizon": 0, "test": 0.25})
    for fan in facts.fans:
        known = ~np.isnan(fan.observed)
        assert known.any()
        values = series(steps=14).filter(shop=fan.title[:2])["y"].to_numpy()
        np.testing.assert_array_equal(fan.observed[known], values[known])
    assert facts.fans


@pytest.mark.parametrize(
    "frame", [pl.DataFrame({"x": [1, 2, 3], "y": [5, 5, 5]}), table(9).with_columns(pl.col("y") * 1e25)]
)
def test_degenerate_data_still_gets_a_report(frame, reported):
    assert "nan" not in reported(frame, "linear", steps=2)[2]


def test_the_pit_of_a_perfect_forecast_with_point_masses_is_uniform():
    observed = np.random.default_rng(1).normal(size=4000).clip(0, 1)
    knots = torch.from_numpy(stats.norm.ppf(grid.LEVELS)).expand(4000, -1)
    outcomes = gather._outcomes(Knots(knots, 0, 1), torch.from_numpy(observed), torch.ones(4000))
    assert stats.kstest(outcomes.pit, "uniform").statistic < 0.025


def test_a_failed_report_does_not_lose_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(gather, "page", lambda facts: 1 / 0)
    with pytest.warns(ogive.OgiveWarning, match="report could not be made"):
        ogive.fit(table(), "linear", target="y", out=tmp_path, overrides=["optim.steps=2", "engine=plain"])
    assert ogive.load(tmp_path).metrics == json.loads((tmp_path / "metrics.json").read_text())
    assert not (tmp_path / "report.html").exists()
