"""Three or more unordered classes, from the file to the export."""

import functools

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from support.small_models import quick, series

import ogive
from ogive.cli import main
from ogive.data import PreparedTable
from ogive.encoding import DataOptions
from ogive.predict import Calibration
from ogive.scoring import regression

NAMES = np.array(["<b>bus", "car", "walk"])


def trips(rows, seed=0):
    """A frame, and the true chances."""
    random = np.random.default_rng(seed)
    x, town = random.normal(size=rows), random.choice(list("ab"), rows)
    chances = softmax(np.stack([2 * x, 1.5 * (town == "a"), -2 * x], 1), 1)
    drawn = (chances.cumsum(1) < random.random((rows, 1))).sum(1)
    return pl.DataFrame({"x": x, "town": town, "y": NAMES[drawn]}), chances


@functools.cache
def model():
    return quick(trips(2000)[0], "bernstein", "model.hidden=[16]", steps=100, members=3)


NEW, TRUE_CHANCES = trips(500, seed=1)


def test_the_chances_are_the_true_ones():
    predicted = model().predict(NEW)
    assert predicted.columns == ["class", "p_<b>bus", "p_car", "p_walk"]
    chances = predicted.drop("class").to_numpy()
    assert np.abs(chances - TRUE_CHANCES).mean() < 0.03
    assert predicted["class"].to_list() == NAMES[chances.argmax(1)].tolist()


def test_the_scores_are_scikit_learns():
    chances, scores = model().distribution(NEW).probabilities(), model().evaluate(NEW)
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(NEW["y"], chances))
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(NEW["y"], chances))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(NEW["y"], NAMES[chances.argmax(1)]))
    assert model().evaluate(NEW, by="town")["rows"].sum() == NEW.height


def test_draws_follow_the_chances_and_nothing_else_has_a_meaning():
    distribution = model().distribution(NEW.head(4))
    shares = (distribution.sample(4000, seed=0)[..., None] == np.array(distribution.classes)).mean(1)
    np.testing.assert_allclose(shares, distribution.probabilities(), atol=0.03)
    with pytest.raises(ogive.OgiveError, match="no order"):
        distribution.mean()
    with pytest.raises(ogive.OgiveError, match="no order"):
        model().predict(NEW, above=[1])


def test_parts_add_up_to_the_chance_of_the_likeliest_class():
    parts, chances = model().explain(NEW.head(20)), model().distribution(NEW.head(20)).probabilities()
    assert parts.columns == ["class", "base", "x", "town"]
    np.testing.assert_allclose(parts.drop("class").sum_horizontal(), chances.max(1))
    assert parts["x"].abs().mean() > 2 * parts["town"].abs().mean()


def test_saved_and_exported_models_agree(tmp_path):
    rows = NEW.head(30).with_columns(x=pl.when(pl.int_range(30) > 2).then("x"))  # with blanks that training lacked
    model().save(tmp_path / "saved")
    model().export(tmp_path / "model.onnx")
    with pytest.warns(ogive.OgiveWarning, match="never blank"):
        ours, *others = (
            each.predict(rows)
            for each in (model(), ogive.load(tmp_path / "saved"), ogive.runtime.load(tmp_path / "model.onnx"))
        )
    for other in others:
        assert other["class"].equals(ours["class"])
        np.testing.assert_allclose(other.drop("class"), ours.drop("class"), atol=1e-5)


def test_the_commands_report_a_confusion_table_and_backtest(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trips(300)[0].write_csv("trips.csv")
    keys = ["model=linear", "data.path=trips.csv", "data.target=y", "engine=plain", "optim.steps=20", "model.members=1"]
    assert main(["train", *keys, "out=run"]) == 0
    assert "accuracy" in capsys.readouterr().out
    page = (tmp_path / "run" / "report.html").read_text()
    assert "confusion table of 60 rows" in page and "&lt;b&gt;bus" in page and "<b>bus" not in page
    assert main(["backtest", *keys, "folds=2", "out=folds"]) == 0
    predictions = pl.read_csv("folds/predictions.csv").sort("row")
    assert predictions["y"].to_list() == trips(300)[0]["y"].to_list() and "p_walk" in predictions


def test_many_numbered_classes_keep_their_order():
    """There are more of them than a prediction has quantiles, which are sorted."""
    codes = np.arange(1200) % 60 * 5
    frame = pl.DataFrame({"kind": [f"k{code}" for code in codes], "y": codes})
    keys = {"outcome": "classes", "copies": False}
    fitted = quick(frame, "linear", "optim.lr=0.2", "model.embedding=16", steps=60, members=1, **keys)
    predicted = fitted.predict(frame)
    assert predicted.columns[:4] == ["class", "p_0", "p_5", "p_10"]
    assert (predicted["class"] == frame["y"]).all()


@pytest.mark.parametrize("seed", range(5))
def test_no_member_misses_a_rare_class(seed):
    frame = pl.DataFrame({"x": np.arange(203.0), "y": ["a", "b"] * 100 + ["pair", "pair", "lone"]})
    data = PreparedTable(frame, DataOptions(target="y", outcome="auto"), seed)
    sampler = data.sampler(10)
    batches = sampler.batches(0, 0, sampler.steps_per_epoch, everything=False, device=torch.device("cpu"))
    learned = [set(frame["y"].gather(rows.flatten().numpy())) for rows in batches.unbind(1)]
    assert all(classes == {"a", "b", "pair", "lone"} for classes in learned)


def test_the_baseline_is_scikit_learns_regression():
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 3)) @ random.normal(size=(3, 3))
    y = (x + random.gumbel(size=x.shape)).argmax(1)
    terms, ridge = torch.tensor(np.c_[np.ones(500), x]), torch.tensor([0.0, 1, 1, 1]).double()
    response = regression.Response(torch.eye(3).double()[y], torch.ones(500).double(), regression.SOFTMAX)
    ours = (terms @ regression.slopes_of(terms, response, ridge)).softmax(1)
    np.testing.assert_allclose(ours, LogisticRegression().fit(x, y).predict_proba(x), atol=0.01)


def test_calibration_undoes_overconfidence_and_a_wrong_share():
    frame, chances = trips(8000)
    codes = torch.tensor(np.searchsorted(NAMES, frame["y"].to_numpy()))
    wrong = 2 * torch.tensor(chances).log() + torch.tensor([1.0, 0, 0])
    calibration = Calibration.of_classes(wrong, lambda x: torch.nn.functional.cross_entropy(x, codes, reduction="sum"))
    assert np.abs(calibration(wrong).softmax(1).numpy() - chances).mean() < 0.01


@pytest.mark.parametrize(
    ("y", "keys", "message"),
    [
        ([f"id{number}x" for number in range(3000)], {}, "3,000 different values in 3,000 rows, so they look like ids"),
        (["a", "b"] * 20, {"outcome": "classes"}, "needs three or more"),
        (["a", "b", "c"] * 20, {"increasing": ["x"]}, "classes have no order"),
        (["yes", "no"] * 50 + ["yse"], {}, 'holds "yse"'),
    ],
)
def test_bad_targets_are_refused(y, keys, message):
    with pytest.raises(ogive.OgiveError, match=message):
        quick(pl.DataFrame({"x": np.arange(len(y)) % 7, "y": y}), "bernstein", **keys)


def test_an_unseen_class_and_a_series_model_are_refused():
    with pytest.raises(ogive.OgiveError, match=r'holds "cars" in row 1, a class that training never saw.*mean "car"'):
        model().evaluate(NEW.with_columns(y=pl.lit("cars")))
    with pytest.raises(ogive.OgiveError, match="only a table model"):
        quick(series(), "dense", target="sky", time="when", series="shop")
