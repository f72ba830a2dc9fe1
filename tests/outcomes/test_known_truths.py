"""Each kind of outcome, on data whose distribution is known. Coverage is exact, so only training varies."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy import special, stats
from support.truths import by_fifth, coverage, fitted, line, normals

import ogive


@pytest.mark.parametrize(("model", "keys"), [("bernstein", {}), ("embed_mlp", {"lower": 0})])
def test_amounts_that_span_orders_of_magnitude(model, keys):
    _, a, b, e = normals(20_000, 0)
    frame = pl.DataFrame({"a": a, "b": b, "y": np.exp(2.3 * a + 0.3 * e)})
    trained, _ = fitted(frame, model, **keys)
    np.testing.assert_allclose(
        by_fifth(coverage(trained, frame, stats.lognorm(0.3, scale=np.exp(2.3 * a))), a), 0.9, atol=0.04
    )
    predicted = trained.predict(frame, [0.001])
    assert (trained.metrics["outcome"], predicted["q0.001"].min() > 0) == ("positive", True)
    np.testing.assert_allclose(
        by_fifth(predicted["mean"].to_numpy(), a), by_fifth(np.exp(2.3 * a + 0.045), a), rtol=0.1
    )


@pytest.mark.parametrize("model", ["bernstein", "embed_mlp"])
def test_mostly_zeros(model):
    random, a, b, _ = normals(60_000, 0)
    chance, amount = special.expit(-3.1 + 0.6 * a), np.exp(6 + 0.4 * b)
    frame = pl.DataFrame({"a": a, "b": b, "y": (random.random(len(a)) < chance) * random.gamma(1.5, amount / 1.5)})
    predicted = fitted(frame, model, "optim.steps=2500", lower=0)[0].distribution(frame)
    assert predicted.mean().mean() == pytest.approx((chance * amount).mean(), rel=0.1)
    np.testing.assert_allclose(by_fifth(predicted.cdf(0), a), by_fifth(1 - chance, a), atol=0.02)


def test_two_words_get_a_calibrated_chance():
    random, a, b, _ = normals(20_000, 0)
    chance = special.expit(-1 + 1.5 * a + a * b)
    frame = pl.DataFrame({"a": a, "b": b, "y": np.where(random.random(len(a)) < chance, "Yes", "No")})
    model, _ = fitted(frame, "bernstein", "optim.steps=2500", test=0.2)
    assert np.abs(model.predict(frame)["mean"].to_numpy() - chance).mean() < 0.03
    assert model.metrics["outcome/yes"] == "Yes"
    assert model.metrics["test/log_loss"] < model.metrics["baseline/log_loss"]


def test_rare_counts_follow_their_exposure():
    random, a, b, _ = normals(30_000, 0)
    years = random.uniform(0.2, 3, len(a))
    law = stats.poisson(0.3 * years * np.exp(0.5 * a))
    frame = pl.DataFrame({"a": a, "b": b, "years": years, "y": law.rvs(random_state=1)})
    model, _ = fitted(frame, "bernstein", "optim.steps=2500", exposure="years")
    predicted = model.distribution(frame.drop("y"))
    np.testing.assert_allclose(by_fifth(predicted.mean(), a), by_fifth(law.mean(), a), rtol=0.1)
    assert max(np.abs(predicted.cdf(k) - law.cdf(k)).mean() for k in range(4)) < 0.02
    np.testing.assert_allclose(
        model.predict(frame.with_columns(years=2 * years))["mean"], 2 * predicted.mean(), rtol=1e-6
    )
    assert (predicted.quantile([0.3, 0.9, 0.99]) % 1 == 0).all()


def test_counts_that_vary_less_than_a_poisson_keep_a_free_shape():
    _, a, b, _ = normals(20_000, 0)
    law = stats.binom(4, special.expit(0.3 * a))
    frame = pl.DataFrame({"a": a, "b": b, "y": law.rvs(random_state=1)})
    predicted = fitted(frame, "bernstein", "optim.steps=2500")[0].distribution(frame)
    assert max(np.abs(predicted.cdf(k) - law.cdf(k)).mean() for k in range(5)) < 0.04


@pytest.mark.parametrize("cut", ["at random", "by an input"])
def test_censored_durations_give_the_true_quantiles(cut):
    random, a, b, _ = normals(20_000, 0)
    law = stats.weibull_min(2, scale=100 * np.exp(0.6 * a))
    life, end = law.rvs(random_state=1), random.exponential(260 * (1 if cut == "at random" else np.exp(a)), len(a))
    frame = pl.DataFrame({"a": a, "b": b, "y": np.minimum(life, end), "running": life > end})
    model, _ = fitted(frame, "embed_mlp", "optim.steps=2500", censored="running")
    for level, found in zip(
        (0.1, 0.5, 0.9), model.distribution(frame["a", "b"]).quantile([0.1, 0.5, 0.9]).T, strict=True
    ):
        np.testing.assert_allclose(by_fifth(law.cdf(found), a), level, atol=0.04)
    assert model.evaluate(frame)["coverage90"] == pytest.approx(0.9, abs=0.02)


def test_a_point_model_gets_the_spread_of_each_level():
    _, a, b, e = normals(30_000, 0)
    spread = np.exp(0.8 * np.tanh(a))
    frame = pl.DataFrame({"a": a, "b": b, "y": 5 * a + spread * e})
    law = stats.norm(5 * a, spread)
    np.testing.assert_allclose(by_fifth(coverage(fitted(frame, "linear")[0], frame, law), a), 0.9, atol=0.03)
    overall, warned = fitted(frame, "linear", "calibrate=overall")
    assert by_fifth(coverage(overall, frame, law), a)[-1] < 0.8
    assert 'intervals for "y" are off by more than chance' in warned and "in the highest fifth" in warned


def test_without_calibration_the_networks_own_distribution_stays():
    model, _ = fitted(
        frame := line(300, 0), "linear", "head=normal", "model.members=1", "optim.steps=5", calibrate=False
    )
    member, scaling = model._targets.first.ensemble.members.networks[0], model._codec.scaling
    raw = member(ogive.Rows(*map(torch.from_numpy, (model.encode(frame)["numeric"], np.zeros((300, 0), int)))))
    own = stats.norm(raw[:, 0].detach(), np.logaddexp(0, raw[:, 1].detach().numpy()) + 1e-4)
    np.testing.assert_allclose(model.distribution(frame).quantile(0.9), scaling.restore(own.ppf(0.9)), atol=1e-3)


@pytest.mark.parametrize("copies", [2, 10])
def test_copies_of_rows_stay_together(copies):
    frame, fresh = pl.concat([line(300, 0)] * copies), line(5000, 1)
    model, warned = fitted(frame, "bernstein", "model.members=15", "optim.steps=1000", test=0.2)
    assert f"{300 * (copies - 1):,} of the {300 * copies:,} rows of the frame are copies" in warned
    assert coverage(model, fresh, stats.norm(3 * fresh["a"])).mean() > 0.83


def test_scores_by_group_hold_for_new_groups():
    def sites(seed):
        random, a, _, e = normals(400 * 12, seed)
        site = np.arange(len(a)) // 12
        height, effect = random.normal(size=(2, 400))[:, site]
        return pl.DataFrame(
            {"site": [f"{seed}-{n}" for n in site], "height": height, "a": a, "y": a + 2 * effect + 0.3 * e}
        )

    model, _ = fitted(sites(0), "bernstein", "model.members=9", "optim.steps=1500", group="site", test=0.4)
    fresh = model.evaluate(pl.concat(map(sites, range(1, 6))))
    assert model.metrics["test/crps"] == pytest.approx(fresh["crps"], rel=0.25)
    assert fresh["coverage90"] > 0.83


def test_twenty_rows_give_wide_intervals_and_a_warning():
    fresh, found = line(2000, 99), []
    for seed in range(4):
        model, warned = fitted(line(20, seed), "bernstein", "model.members=15", "optim.steps=1000")
        found.append(coverage(model, fresh, stats.norm(3 * fresh["a"])).mean())
        assert 'only 20 rows to learn "y" from' in warned
    assert np.mean(found) > 0.8


@pytest.mark.parametrize("kind", ["count", "binary", "positive"])
def test_series_of_each_kind(kind):
    random, x, _, e = normals(40 * 200, 0)
    series, time = np.divmod(np.arange(len(x)), 200)
    level = 0.6 * random.normal(size=40)[series] + 0.5 * x
    keys, hours = {}, random.uniform(0.5, 3, len(x))
    if kind == "count":
        y, keys = random.poisson(mean := hours * np.exp(level - 1)), {"exposure": "hours"}
    elif kind == "binary":
        y = random.random(len(x)) < (mean := special.expit(2 * level - 1))
    else:
        y, mean = np.exp(2 * level + 0.3 * e), np.exp(2 * level + 0.045)
    frame = pl.DataFrame({"id": series, "t": time, "x": x, "hours": hours, "y": y})
    keys |= {"series": "id", "time": "t", "horizon": 10, "future": ["x"], "features": []}
    model, _ = fitted(
        history := frame.with_columns(y=pl.when(pl.col("t") < 190).then("y")), "dense", "model.members=2", **keys
    )
    predicted, mean = model.predict(history)["mean"].to_numpy(), mean[time >= 190]
    assert model.metrics["outcome"] == kind
    assert predicted.mean() == pytest.approx(mean.mean(), rel=0.2)
    assert stats.spearmanr(predicted, mean).statistic > 0.75


@pytest.mark.parametrize("seed", [1, 2])
def test_few_rows_do_not_blow_up_the_mean_of_an_amount(seed):
    _, a, _, e = normals(150, seed)
    model, _ = fitted(pl.DataFrame({"a": a, "y": np.exp(a + e)}), "bernstein", "model.members=12", "optim.steps=1000")
    assert 0.5 < model.predict(pl.DataFrame({"a": [0.0]}))["mean"][0] / np.exp(0.5) < 2


def test_the_chance_of_a_cost_follows_the_exposure():
    random, a, _, _ = normals(20_000, 0)
    years = random.choice([0.1, 1, 20], len(a))
    costs = random.gamma(2 * random.poisson(0.5 * years), 300).round()
    model, _ = fitted(pl.DataFrame({"a": a, "years": years, "y": costs}), "linear", exposure="years")
    found = model.predict(pl.DataFrame({"a": 0.0, "years": [0.1, 1, 20]}), above=[0])
    np.testing.assert_allclose(found["p_above_0"], 1 - np.exp([-0.05, -0.5, -10]), atol=0.02)
    np.testing.assert_allclose(found["mean"], [30, 300, 6000], rtol=0.15)


def test_a_study_that_ends_on_one_day():
    _, a, _, e = normals(20_000, 0)
    life = np.exp(3 + 0.5 * a + 0.6 * e)
    frame = pl.DataFrame({"a": a, "y": np.minimum(life, 25), "running": life > 25})
    model, warned = fitted(frame, "linear", "head=normal", censored="running", test=0.2)
    found = model.distribution(pl.DataFrame({"a": [-1.0]})).quantile([0.05, 0.5, 0.8])[0]
    np.testing.assert_allclose(found, stats.lognorm(0.6, scale=np.exp(2.5)).ppf([0.05, 0.5, 0.8]), rtol=0.08)
    assert "extrapolated" in warned and "baseline" not in warned
