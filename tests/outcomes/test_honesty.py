"""What is inferred, what is refused, and what is warned of."""

import json
import warnings

import numpy as np
import polars as pl
import pytest
import torch
import yaml
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from support.small_models import quick
from support.truths import coverage, fitted, line, normals
from torch import nn

import ogive
from ogive.cli import main
from ogive.plugin import registry
from ogive.scoring import uncensored_weights

RANDOM, A, B, E = normals(400, 0)
COUNTS = RANDOM.poisson(np.exp(A))


def frame_of(y, **more):
    return pl.DataFrame({"a": A, "y": y, **more})


@pytest.mark.parametrize(
    ("y", "keys", "outcome", "head"),
    [
        (A + E, {}, "real", "point"),
        (100 + A + E, {}, "real", "point"),
        (np.round(1e5 * (9 + A)), {}, "real", "point"),
        (np.exp(A + E), {}, "positive", "point"),
        (np.maximum(A + E, 0), {}, "positive", "point"),
        (np.maximum(A + E, -1), {"lower": -1}, "positive", "point"),
        (COUNTS, {}, "count", "negbin"),
        (COUNTS, {"outcome": "real"}, "real", "point"),
        (COUNTS + 1, {"censored": "flag"}, "positive", "bernstein"),
        (COUNTS + 200, {}, "count", "point"),
        (E > 0, {}, "binary", "bernoulli"),
        ((E > 1).astype(int), {"exposure": "size"}, "count", "negbin"),
        (np.where(E > 0, 2, 1), {"outcome": "binary"}, "binary", "bernoulli"),
    ],
)
def test_the_outcome_and_its_head_follow_the_values_and_the_keys(y, keys, outcome, head):
    model = quick(frame_of(y, flag=B > 1, size=1 + B**2 / 9), "linear", steps=2, **keys)
    assert (model.metrics["outcome"], model._targets.first.blueprint.head) == (outcome, head)


@pytest.mark.parametrize(("no", "yes"), [("no", "yes"), ("Nein", "Ja"), ("not sold", "bought"), ("<=50K", ">50K")])
def test_which_word_is_yes(no, yes):
    model = quick(frame_of(np.where(A > 0, yes, no)), "linear", "optim.lr=0.1", steps=60)
    assert model.metrics["outcome/yes"] == yes
    assert model.predict(pl.DataFrame({"a": [2.0]}))["mean"][0] > 0.8


def changed(values, row, value):
    return [value if at == row else old for at, old in enumerate(np.asarray(values).tolist())]


@pytest.mark.parametrize(
    ("frame", "keys", "override", "complaint"),
    [
        (
            frame_of(changed(np.where(E > 0, "yes", "no"), 6, "maybe")),
            {},
            "",
            'column "y" .* row 7 holds "maybe".*na_values',
        ),
        (frame_of(changed((E > 0) * 1, 6, 2)), {"outcome": "binary"}, "", 'column "y" .* row 7 holds "2"'),
        (frame_of(changed(COUNTS, 6, -1)), {"outcome": "count"}, "", 'column "y" .* row 7 holds -1.*data.outcome=real'),
        (frame_of(changed(COUNTS, 6, -1), e=1 + B**2), {"exposure": "e"}, "", "is a count.* row 7 holds -1"),
        (frame_of(COUNTS + 1, e=changed(B**2, 6, 0.0)), {"exposure": "e"}, "", 'column "e" .* cannot be 0 .* row 7'),
        (frame_of(COUNTS, e=changed(B**2, 6, None)), {"exposure": "e"}, "", 'column "e" .* row 7 holds nothing'),
        (frame_of(E**2, c=changed(["no"] * 400, 6, "lost")), {"censored": "c"}, "", 'column "c" .* row 7 holds "lost"'),
        (frame_of(E, g=changed(COUNTS, 6, None)), {"group": "g"}, "", 'column "g" .* row 7 has no value'),
        (frame_of(E**2), {}, "head=poisson", 'column "y" .* is a count.* row 1 '),
        (
            frame_of(E),
            {"outcome": "real"},
            "head=bernoulli",
            'head=bernoulli does not suit the real outcome in column "y"',
        ),
        (frame_of(np.where(E > 0, "yes", "no")), {}, "head=bernstein", "head=bernstein does not suit the binary"),
        (frame_of(E**2, c=B > 0), {"censored": "c"}, "head=point", "head=point cannot learn from data.censored"),
    ],
)
def test_bad_input_gets_its_column_row_and_fix(frame, keys, override, complaint):
    with pytest.raises(ogive.OgiveError, match=complaint):
        quick(frame, "linear", *filter(None, [override]), steps=1, **keys)


def test_plugins_and_heads_that_know_only_real_numbers_keep_the_scaled_target(monkeypatch):
    monkeypatch.setattr(registry, "_defined", dict(registry._defined) if registry.discover() else {})
    seen = []

    @ogive.register("one_output", defaults={"head": "point"})
    class OneOutput(ogive.TableModule):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.layer = nn.Linear(1, 1)

        def forward(self, batch):
            return self.layer(batch.numeric)

    @ogive.register("own_loss", defaults={"head": "point"})
    class OwnLoss(OneOutput):
        def loss(self, batch, target):
            return (self(batch)[:, 0] - target) ** 2

    @ogive.register("old")
    class Old(ogive.Head):
        width = 1

        def loss(self, raw, target):
            seen.append(target.detach())
            return (raw[..., 0] - target) ** 2

        def quantiles(self, raw, levels):
            return raw.expand(*raw.shape[:-1], len(levels))

    @ogive.register("unscaled")
    class Unscaled(Old):
        outcomes, own_units = ("positive",), True

    for name, *overrides in (["one_output"], ["own_loss"], ["linear", "head=old"]):
        assert quick(frame_of(COUNTS), name, *overrides, steps=2, members=1).metrics["outcome"] == "real"
    assert torch.cat(seen).min() < 0
    seen.clear()
    quick(frame_of(1000 + E), "linear", "head=unscaled", "guard=off", steps=2, members=1)
    assert torch.cat(seen).min() > 990


@pytest.fixture(scope="module")
def model():
    frame = line(3000, 0).with_columns(kind=pl.Series(np.array(["p", "q"])[np.arange(3000) % 2]))
    trained, warned = fitted(frame.with_columns(pl.col("y") + 8 * (pl.col("kind") == "q")), "linear", test=0.2)
    assert not warned
    return trained


def test_a_blank_that_training_never_saw_widens_the_interval(model):
    fresh = line(3000, 1).with_columns(kind=pl.lit("p"))
    with pytest.warns(
        ogive.OgiveWarning, match='column "a" was never blank in training, but is in 3,000 of 3,000 rows'
    ):
        found = coverage(model, fresh.with_columns(a=None), stats.norm(0, 10**0.5))
    np.testing.assert_allclose(found, 0.9, atol=0.04)
    with pytest.warns(ogive.OgiveWarning, match='column "kind" was never blank'):
        assert model.distribution(pl.DataFrame({"a": [0], "b": [0], "kind": [None]})).cdf([[-2.5, 4, 10.5]])[
            0
        ] == pytest.approx([0, 0.5, 1], abs=0.06)


@pytest.mark.parametrize("rows", [1, 50, 20_000])
def test_other_units_are_warned_of_and_ordinary_rows_are_not(model, rows):
    fresh = line(rows, 1).with_columns(kind=pl.lit("p"))
    with warnings.catch_warnings(action="error"):
        model.predict(fresh)
    with pytest.warns(
        ogive.OgiveWarning,
        match=rf'column "a": {rows:,} of {rows:,} rows lie outside the training range of -3\.\d+ to 3',
    ):
        model.predict(fresh.with_columns(pl.col("a") * 1.8 + 32))


def test_a_model_that_the_baseline_beats_says_so():
    assert 'the baseline predicts "y" better' in fitted(line(1000, 0), "linear", "optim.steps=1", test=0.2)[1]


def test_chances_of_a_threshold_and_scores_by_level(tmp_path, capsys):
    frame = frame_of(COUNTS, region=np.where(B > 0, "north", "south"))
    model = quick(frame, "linear", "optim.lr=0.1", steps=40, out=tmp_path / "run")
    found, whole = model.predict(frame, above=[2, 0.5], below=[1]), model.distribution(frame)
    np.testing.assert_allclose(found["p_above_2"], 1 - whole.cdf(2))
    np.testing.assert_allclose(found["p_below_1"], whole.cdf(0))
    np.testing.assert_allclose(found["p_above_0.5"] + found["p_below_1"], 1)
    by_region = model.evaluate(frame, by="region")
    for row in by_region.iter_rows(named=True):
        own = frame.filter(region=row.pop("region"))
        means = {"observed": own["y"].mean(), "predicted": model.predict(own)["mean"].mean()}
        assert row == pytest.approx({"rows": len(own)} | means | model.evaluate(own))

    frame.write_csv(tmp_path / "in.csv")
    common = [f"run={tmp_path / 'run'}", f"input={tmp_path / 'in.csv'}", f"output={tmp_path / 'out.csv'}"]
    assert main(["predict", *common, "above=[2]", "below=1"]) == 0
    np.testing.assert_allclose(
        pl.read_csv(tmp_path / "out.csv")["p_above_2", "p_below_1"], found["p_above_2", "p_below_1"]
    )
    assert main(["evaluate", *common, "by=region"]) == 0
    np.testing.assert_allclose(pl.read_csv(tmp_path / "out.csv")["crps"], by_region["crps"])
    assert "north" in capsys.readouterr().out


def test_scores_against_other_libraries():
    frame = frame_of(A + E > 0, w=1 + B**2)
    model = quick(frame, "linear", weight="w")
    found, chance = model.evaluate(frame), model.predict(frame)["mean"]
    for name, score in {
        "log_loss": metrics.log_loss,
        "brier": metrics.brier_score_loss,
        "auc": metrics.roc_auc_score,
    }.items():
        assert found[name] == pytest.approx(score(frame["y"], chance, sample_weight=frame["w"]))

    for y in (COUNTS, np.maximum(A + E, 0)):
        model = quick(frame_of(y), "linear")
        draws = model.distribution(frame_of(y)).sample(4000, seed=0)
        crps = np.abs(draws - y[:, None]).mean() - np.abs(draws[:, 1:] - draws[:, :-1]).mean() / 2
        assert model.evaluate(frame_of(y))["crps"] == pytest.approx(crps, rel=0.02)

    times, censored = np.round(E**2, 1), B > 0.5
    curve = stats.ecdf(stats.CensoredData.right_censored(times, censored)).cdf
    weights = uncensored_weights(times, censored * 1.0, np.ones(400))
    np.testing.assert_allclose([weights[times <= t].sum() / 400 for t in curve.quantiles], curve.probabilities)


def test_the_baselines_are_the_regressions():
    for y, peer in ((A + E > 0, LogisticRegression(C=1e6)), (COUNTS, PoissonRegressor(alpha=0))):
        found = quick(frame_of(y), "linear", steps=1, test_path=frame_of(y)).metrics["baseline/rmse"]
        peer.fit(A[:, None], y)
        predicted = peer.predict_proba(A[:, None])[:, 1] if y.dtype == bool else peer.predict(A[:, None])
        assert found == pytest.approx(np.sqrt(np.mean((predicted - y) ** 2)), rel=2e-3)


def test_a_config_from_before_outcomes_keeps_its_behaviour(tmp_path):
    frame_of(COUNTS).write_csv(tmp_path / "in.csv")
    quick(tmp_path / "in.csv", "linear", out=tmp_path / "new")
    config = yaml.safe_load((tmp_path / "new" / "config.yaml").read_text())
    del config["calibrate"], config["adapt_head"], config["data"]["outcome"], config["data"]["copies"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert main(["train", "--config-dir", str(tmp_path), "--config-name", "config", f"out={tmp_path / 'old'}"]) == 0
    further = quick(tmp_path / "in.csv", None, init=tmp_path / "old")
    assert (
        json.loads((tmp_path / "old" / "metrics.json").read_text())["outcome"] == further.metrics["outcome"] == "real"
    )
    assert quick(tmp_path / "in.csv", None, init=tmp_path / "new").metrics["outcome"] == "count"
    with pytest.raises(ogive.OgiveError, match="has data\\.exposure=null, which cannot change"):
        quick(frame_of(COUNTS, e=1 + B**2), None, init=tmp_path / "new", exposure="e")


def test_yes_and_no_may_be_spelled_in_several_ways():
    model = quick(frame_of(np.where(A > 0, np.where(B > 0, "Y", "Yes"), np.where(B > 0, "N", "no"))), "linear")
    assert model.evaluate(frame_of(A > 0)) == model.evaluate(frame_of(np.where(A > 0, "yes", "no")))
