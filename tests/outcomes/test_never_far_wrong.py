"""Ordinary tables that tempt a model to be absurdly wrong. Each is judged on fresh rows, against its known truth."""

import importlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support.small_models import quick

import ogive
from ogive import runtime
from ogive.encoding.plain_bounds import plain_bounds

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
SHORTER = ["model.members=6", "optim.steps=1500"]


def rmse(predicted, truth):
    return float(np.sqrt(np.mean((predicted - np.asarray(truth)) ** 2)))


def coverage(model, rows):
    low, high = model.distribution(rows).quantile([0.05, 0.95]).T
    return np.mean((low <= rows["y"].to_numpy()) & (rows["y"].to_numpy() <= high))


def skewed_table(rows, seed):
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, rows))
    return pl.DataFrame({"sum": np.exp(2 * a), "b": b, "y": a + b + noise})


def test_a_skewed_column_reaches_a_plugin_as_its_normal_score_and_others_keep_their_places():
    rows = skewed_table(200, 0)
    model = quick(rows, "linear", steps=1, test=0)
    score, b, straight = model.encode(rows)["numeric"].T
    values = rows["sum"].to_numpy()
    np.testing.assert_allclose(score, stats.norm.ppf((stats.rankdata(values) - 0.5) / len(values)), atol=0.3)
    assert np.corrcoef(b, rows["b"])[0, 1] == pytest.approx(1)
    np.testing.assert_allclose(
        straight, 3 * (values - np.median(values)) / (values.max() - np.median(values)), atol=1e-5
    )
    assert np.abs(model.encode(rows.with_columns(sum=1e300))["numeric"][:, [0, 2]]).max() == pytest.approx(6)
    assert quick(rows, "linear", steps=1, ranks=False).encode(rows)["numeric"].shape[1] == 2


def test_a_ranked_column_is_one_input_to_explanations_and_importance():
    rows = skewed_table(1000, 0).with_columns(y=pl.col("sum"))
    model = quick(rows, "linear", steps=400)
    parts = model.explain(rows[:50])
    assert np.corrcoef(parts["sum"], rows["sum"][:50])[0, 1] > 0.99
    assert model.importance(rows)["column"].to_list() == ["sum", "b"]


def test_a_value_in_other_units_counts_as_the_edge_of_training_and_a_near_one_extrapolates():
    x = np.linspace(10, 30, 200)
    model = quick(pl.DataFrame({"x": x, "y": 2 * x}), "linear", test=0)
    with pytest.warns(ogive.OgiveWarning, match="outside the training range"):
        edge, near, typo = model.encode(pl.DataFrame({"x": [30.0, 90.0, 25_000.0]}))["numeric"][:, 0]
    assert typo == edge and near == pytest.approx(7 * edge)


def test_a_straight_effect_of_a_skewed_column_goes_on_beyond_its_range():
    rows = skewed_table(1000, 0).with_columns(y=2 * pl.col("sum") + pl.col("b") - 50)
    model = quick(rows, "bernstein", test=0, members=3)
    beyond = 1.5 * rows["sum"].max()
    assert model.predict(pl.DataFrame({"sum": [beyond], "b": [0.0]}))["mean"][0] == pytest.approx(
        2 * beyond - 50, rel=0.1
    )


@pytest.mark.parametrize("outcome", ["real", "positive", "count"])
def test_no_output_of_a_network_becomes_an_absurd_value(outcome, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=500)
    y = random.poisson(np.exp(x)) if outcome == "count" else np.exp(x + random.normal(size=500))
    rows = pl.DataFrame({"x": x, "y": y})
    model, wild = quick(rows, "linear", "head=bernstein", steps=200, outcome=outcome), pl.DataFrame({"x": [1e5, -1e5]})
    means = model.predict(wild)["mean"].to_numpy()
    assert np.abs(means).max() < 250 * y.max()
    model.export(tmp_path / "model.onnx")
    np.testing.assert_allclose(runtime.load(tmp_path / "model.onnx").predict(wild)["mean"], means, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_costs_that_are_mostly_zeros_with_a_skewed_input_keep_their_scale():
    def costs(rows, seed):
        random = np.random.default_rng(seed)
        a, b, noise = random.normal(size=(3, rows))
        is_any = random.random(rows) < 0.06 * np.exp(0.3 * b - 0.045)
        truth = 0.06 * np.exp(0.3 * b - 0.045) * np.exp(7 + 0.4 * a + 0.5)
        return pl.DataFrame({"sum": np.exp(6 + 1.8 * a), "b": b, "y": is_any * np.exp(7 + 0.4 * a + noise)}), truth

    (rows, _), (fresh, truth) = costs(10_000, 0), costs(20_000, 1)
    means = ogive.fit(rows, "bernstein", target="y", overrides=SHORTER).predict(fresh)["mean"].to_numpy()
    assert means.max() < 3 * truth.max()
    assert means.mean() == pytest.approx(truth.mean(), rel=0.2)


@pytest.mark.parametrize("model", ["bernstein", "mlp"])
def test_fresh_rows_far_out_in_a_skewed_column_get_ordinary_means(model):
    fresh = skewed_table(20_000, 1)
    means = quick(skewed_table(150, 0), model, steps=200, members=3).predict(fresh)["mean"]
    assert means.abs().max() < 1.5 * fresh["y"].abs().max()


def test_with_few_rows_among_many_columns_the_model_is_as_good_as_a_sparse_fit():
    values = np.random.default_rng(0).normal(size=(3060, 301))
    rows = pl.DataFrame(values[:, :300]).with_columns(y=3 * values[:, 0] - 2 * values[:, 1] + values[:, 300])
    model = quick(rows[:60], "bernstein", "model.periodic=0", steps=60, members=15, test=0)
    assert rmse(model.predict(rows[60:])["mean"].to_numpy(), rows[60:]["y"]) < 1.3  # the truth's is 1
    assert coverage(model, rows[60:]) > 0.85


def test_on_noise_the_model_is_as_good_as_a_constant():
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(3080, 31))).rename({"column_30": "y"})
    model = quick(rows[:80], "bernstein", "model.periodic=0", steps=60, members=15, test=0)
    assert rmse(model.predict(rows[80:])["mean"].to_numpy(), rows[80:]["y"]) < 1.04


@pytest.mark.slow
def test_a_rate_follows_the_data_to_the_end_of_a_columns_range():
    random = np.random.default_rng(0)
    x = np.r_[50 + random.exponential(12, 50_000).clip(max=80), random.uniform(130, 177, 117)]
    rows = pl.DataFrame({"x": x, "y": random.poisson(0.1 * np.exp(0.016 * x))})
    model = ogive.fit(rows, "bernstein", target="y", test=0, overrides=SHORTER)
    at = np.array([60.0, 100, 130, 170])
    np.testing.assert_allclose(model.predict(pl.DataFrame({"x": at}))["mean"], 0.1 * np.exp(0.016 * at), rtol=0.2)


@pytest.mark.parametrize("kind", ["rating", "share"])
def test_draws_keep_within_plain_bounds_and_the_model_says_so(kind, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    latent = x + random.normal(size=400)
    y, low, high = ((3 + latent).round().clip(1, 5), 1, 5) if kind == "rating" else (stats.norm.cdf(latent / 2), 0, 1)
    rows = pl.DataFrame({"x": x, "y": y})
    quick(rows, "bernstein").save(tmp_path)
    model = ogive.load(tmp_path)
    draws = model.distribution(rows.with_columns(pl.col("x") * 3)).sample(200)
    assert low <= draws.min() and draws.max() <= high
    assert quick(rows, "linear", steps=1).metrics["outcome/bounds"] == f"from {low} to {high}"
    assert model.evaluate(rows.with_columns(pl.col("y") + 1))["crps"] > 0  # a seen bound refuses no outcome


def test_further_training_drops_a_seen_bound_that_its_rows_pass(tmp_path):
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"x": random.normal(size=300), "y": random.random(300)})
    quick(rows, "linear", steps=1).save(tmp_path)
    assert quick(rows.with_columns(pl.col("y") * 3), None, init=tmp_path).metrics["outcome/bounds"] == "at least 0"


@pytest.mark.parametrize("seed", range(20))
def test_unbounded_outcomes_get_no_upper_bound(seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([50, 500, 5000]))
    assert plain_bounds(random.normal(size=rows)) == (None, None)
    assert plain_bounds(random.normal(70, 8, rows).round())[1] is None
    assert plain_bounds(random.poisson(random.uniform(0.3, 4), rows).astype(float))[1] is None
    assert plain_bounds(random.lognormal(size=rows)) == (0, None)


@pytest.mark.parametrize("target", ["count", "cost"])
def test_the_unit_of_an_exposure_has_no_say_and_none_gives_nothing(target, tmp_path):
    random = np.random.default_rng(0)
    x, years = random.normal(size=600), random.uniform(0.1, 2, 600)
    counts = random.poisson(years * np.exp(0.5 * x))
    y = counts if target == "count" else counts * random.lognormal(5, 1, 600)
    rows = pl.DataFrame({"x": x, "years": years, "y": y})
    tiny = rows.with_columns(pl.col("years") * 1e-6)
    model, of_tiny = (quick(each, "bernstein", exposure="years") for each in (rows, tiny))
    np.testing.assert_allclose(of_tiny.predict(tiny)["mean"], model.predict(rows)["mean"], rtol=0.02)

    model.export(tmp_path / "model.onnx")
    for predictor in (model, runtime.load(tmp_path / "model.onnx")):
        assert predictor.predict(rows[:3].with_columns(years=0.0))["mean"].to_list() == [0, 0, 0]


@pytest.mark.parametrize("seed", [3, 8])
def test_with_a_handful_of_yeses_the_chance_is_no_worse_than_a_constant(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(4200, 5))
    chance = 1 / (1 + np.exp(5 - x[:, 0]))
    rows = pl.DataFrame(x).with_columns(y=random.random(len(x)) < chance)
    predicted = ogive.fit(rows[:1200], "bernstein", target="y").predict(rows[1200:])["mean"].to_numpy()

    def log_loss(guess):
        return -np.mean(chance[1200:] * np.log(guess) + (1 - chance[1200:]) * np.log1p(-guess))

    assert log_loss(predicted) < 1.02 * log_loss(rows[:1200]["y"].mean())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "seed"),
    [("tables", 3), ("tables", 2000), ("tables", 2051), ("tables", 4249), ("tables", 4274), ("series", 2)],
)
def test_a_slice_of_the_search_finds_no_gross_fault(family, seed, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    verdict, _ = importlib.import_module("bench_truths").judged(family, seed, [])
    assert not verdict.faults, verdict.figures
