"""Paths, totals and origins."""

import datetime
import functools
import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats
from support.small_models import SERIES_KEYS, quick, series, series_model, table, table_model

import ogive
from ogive.core import Spec
from ogive.ensemble.dependence import normal_scores
from ogive.runtime import Copula, Dependence, NormalScores, copula

KEYS = {"time": "t", "series": "shop", "horizon": 4, "lookback": 16}


def walks(count=12, steps=400, seed=0):
    """Random walks, whose steps correlate by 0.6 within a region, and not at all between regions."""
    random, region = np.random.default_rng(seed), np.arange(count) % 3
    moves = 0.6**0.5 * random.normal(size=(3, steps))[region] + 0.4**0.5 * random.normal(size=(count, steps))
    ids = {"shop": np.arange(count).repeat(steps), "region": np.array(list("abc"))[region].repeat(steps)}
    return pl.DataFrame(ids | {"t": np.tile(np.arange(steps), count), "y": moves.cumsum(1).ravel()})


@functools.cache
def walks_model():
    return quick(walks(), "prior", steps=0, members=1, test=0, **KEYS)


def test_known_correlations_over_steps_and_between_series_are_recovered():
    paths = walks_model().distribution(walks()).paths(20_000, seed=0)
    found = np.corrcoef(stats.norm.ppf(stats.rankdata(paths, axis=1) / 20_001)).reshape(12, 4, 12, 4)
    ahead = np.arange(1, 5)
    over_steps = np.sqrt(np.minimum.outer(ahead, ahead) / np.maximum.outer(ahead, ahead))
    np.testing.assert_allclose(found[0, :, 0], over_steps, atol=0.08)
    np.testing.assert_allclose(found[0, :, 3], 0.6 * over_steps, atol=0.1)
    np.testing.assert_allclose(found[0, :, 1], 0, atol=0.1)


def test_the_fit_recovers_lasting_shared_shocks_beside_noise():
    random, lag = np.random.default_rng(0), np.abs(np.subtract.outer(np.arange(6), np.arange(6)))
    shared = random.multivariate_normal(np.zeros(6), 0.3 * 0.85**lag, (2000, 1))
    values = (shared + 0.7**0.5 * random.normal(size=(2000, 10, 6))).reshape(-1, 6)
    scores = NormalScores(values, np.ones_like(values), np.tile(np.arange(10), 2000), 6 * np.arange(2000).repeat(10))
    spec = Spec(horizon=6)
    own, common = (root @ root for root in Dependence.fit(scores, spec, {}).roots(spec))
    np.testing.assert_allclose(own, 0.7 * np.eye(6), atol=0.03)
    np.testing.assert_allclose(common, 0.3 * 0.85**lag, atol=0.03)


def test_scores_within_a_point_mass_agree_with_scipy():
    below, up_to = torch.tensor([[0, 0.3, 0.9], [0.7, 0.4, 1]], dtype=torch.float64)
    mean, variance = stats.truncnorm.stats(stats.norm.ppf(below), stats.norm.ppf(up_to))
    np.testing.assert_allclose(normal_scores(below, up_to), [mean, 1 - variance], atol=1e-6)


def test_series_meet_the_same_shared_shocks_in_any_chunk():
    nothing, lasting = [0.0] * 24, [1.0] + [0.0] * 23
    drawn = Copula([Dependence(nothing, lasting, {}, 9)], [Spec(horizon=2)], np.ones((1, 1)), {})
    torch.testing.assert_close(*(drawn.scores(np.array([one]), 50, 3) for one in (0, 7)))


def test_each_row_of_paths_has_its_own_distribution():
    distribution = walks_model().distribution(walks())
    paths = distribution.paths(4000, seed=1)
    assert min(stats.kstest(row, "uniform").pvalue for row in distribution.cdf(paths)) > 1e-5
    np.testing.assert_array_equal(paths, distribution.paths(4000, seed=1))


@pytest.mark.parametrize("at_once", [2_000_000, 200_000])
@pytest.mark.parametrize(
    ("total", "by"), [(True, None), (False, ["region"]), (True, ["region"]), (True, []), (False, [])]
)
def test_totals_are_sums_of_paths_and_their_means_add_up(total, by, at_once, monkeypatch):
    monkeypatch.setattr(copula, "_AT_ONCE", at_once)
    model, rows = walks_model(), walks()
    steps = model.predict(rows).join(rows.select("shop", "region").unique(), "shop", maintain_order="left")
    keys = [*(["shop"] if by is None else by), *["t"] * (not total)]
    expected = steps.with_row_index().group_by(pl.lit(0), *keys).agg("index", pl.sum("mean")).sort("literal", *keys)
    found, paths = model.predict(rows, total=total, by=by, above=[0]), model.distribution(rows).paths(10_000, 5)
    assert found.columns == [*keys, "mean", "q0.05", "q0.5", "q0.95", "p_above_0"]
    assert all(found[key].to_list() == expected[key].to_list() for key in keys)
    np.testing.assert_allclose(found["mean"], expected["mean"], rtol=1e-12)
    sums = np.stack([paths[index.to_numpy()].sum(0) for index in expected["index"]])
    for level in (0.05, 0.5, 0.95):
        np.testing.assert_allclose((sums <= found[f"q{level}"].to_numpy()[:, None]).mean(1), level, atol=0.03)
    np.testing.assert_allclose(found["p_above_0"], (sums > 0).mean(1), atol=0.03)


@pytest.mark.parametrize("head", ["bernstein", "negbin", "bernoulli"])
def test_counts_stay_whole(head):
    rows = walks(4, 120).with_columns(y=pl.col("y").abs().round().clip(0, 1 if head == "bernoulli" else None).cast(int))
    model = quick(rows, "gru", f"head={head}", outcome="binary" if head == "bernoulli" else "count", **KEYS)
    paths, totals = model.distribution(rows).paths(50), model.predict(rows, total=True).drop("mean").to_numpy()
    assert paths.min() >= 0 and (paths % 1 == 0).all() and (totals % 1 == 0).all()


def test_the_dependence_is_saved(tmp_path):
    walks_model().save(tmp_path)
    assert ogive.load(tmp_path).predict(walks(), by="region").equals(walks_model().predict(walks(), by="region"))


def test_a_released_model_has_no_paths_and_says_so():
    folder = Path(__file__).parent / "saved" / "format1" / "gru"
    assert "dependence" not in json.loads((folder / "model.json").read_bytes())
    model = ogive.load(folder)
    for ask in (
        model.distribution(folder / "input.csv").paths,
        lambda: model.predict(folder / "input.csv", total=True),
    ):
        with pytest.raises(ogive.OgiveError, match="no joint paths"):
            ask()


def test_nothing_after_an_origin_is_read_but_future_columns():
    origin, rows = datetime.date(2021, 3, 1), series()
    later = pl.col("when") > origin
    changed = rows.with_columns(
        *(
            pl.when(later).then(pl.lit(value)).otherwise(name).alias(name)
            for name, value in {"y": 1e9, "visits": -50.0, "sky": "fog", "size": 7.0}.items()
        )
    )
    cut = rows.filter(pl.col("when") <= origin + datetime.timedelta(3)).with_columns(
        pl.when(~later).then(pl.col("y", "visits", "sky"))
    )
    expected = series_model().predict(cut)
    assert expected["when"].min() == datetime.date(2021, 3, 2)
    for given in (origin, "2021-03-01", datetime.datetime(2021, 3, 1, 10)):
        assert series_model().predict(changed, origin=given).equals(expected)
    assert not series_model().predict(rows.with_columns(pl.col("price") + later), origin=origin).equals(expected)


def test_a_series_whose_last_target_is_blank_is_named_and_the_advice_works():
    rows = walks().with_columns(pl.when((pl.col("shop") != 5) | (pl.col("t") < 399)).then("y"))
    with (
        pytest.warns(ogive.OgiveWarning, match=r'series "5".*origin=399'),
        pytest.raises(ogive.OgiveError, match=r'end at different times.*"5" is forecast from 399'),
    ):
        walks_model().predict(rows, by=[])
    with warnings.catch_warnings(action="error"):
        assert walks_model().predict(rows, by=[], origin=399)["t"].to_list() == [400, 401, 402, 403]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"by": ["t"]}, "fixed for each series"),
        ({"by": ["regoin"]}, 'Did you mean "region"'),
        ({"origin": -5}, "before any value"),
        ({"origin": 900}, "after the data"),
        ({"origin": "2020-01-01"}, "must be a number"),
        ({"total": "yes"}, "total must be"),
    ],
)
def test_a_bad_question_gets_a_short_error(keys, complaint):
    with pytest.raises(ogive.OgiveError, match=complaint):
        walks_model().predict(walks(), **keys)


def test_more_paths_than_memory_holds_are_refused():
    with pytest.raises(ogive.OgiveError, match="GB; the limit"):
        walks_model().distribution(walks()).paths(10**9)


@pytest.mark.parametrize("keys", [{"total": True}, {"by": "group"}, {"origin": 3}])
def test_a_table_has_no_steps_ahead(keys):
    with pytest.raises(ogive.OgiveError, match="no steps ahead"):
        table_model().predict(table(), **keys)


def test_what_was_not_learned_is_said():
    with pytest.warns(ogive.OgiveWarning, match="training did not see half"):
        walks_model().predict(walks().with_columns(half=pl.col("shop") // 6), by="half")
    with pytest.warns(ogive.OgiveWarning, match="no forecast was held out"):
        quick(series(), "gru", val=0, **SERIES_KEYS).predict(series(ahead=3), total=True)


def test_a_series_that_begins_after_the_origin_is_named():
    with pytest.warns(ogive.OgiveWarning, match='"5", whose rows begin after the origin'):
        walks_model().predict(walks().filter((pl.col("shop") != 5) | (pl.col("t") > 302)), by=[], origin=300)
