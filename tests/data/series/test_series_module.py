"""The DataModule's keys, its errors, what gets scored, and the baseline."""

from datetime import date

import numpy as np
import polars as pl
import pytest
import torch
from support.examples import gathered

from ogive import SeriesDataModule
from ogive.core.errors import OgiveError
from ogive.data import PreparedSeries
from ogive.encoding import SeriesOptions

pytestmark = pytest.mark.filterwarnings("ignore::ogive.core.errors.OgiveWarning")
KEYS = {"target": "y", "time": "t", "series": "id", "horizon": 4}
LEVELS = torch.tensor([0.05, 0.5, 0.95])


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"id": np.repeat(["007", "7"], 100), "t": np.tile(np.arange(100), 2)})
    return frame.with_columns(y=rng.normal(size=200), x=rng.normal(size=200))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"horizon": 150}, "at least 151 steps.*has 100"),
        ({"static": ["x"]}, 'data.static, but series "007" has both'),
        ({"future": ["y"]}, "both data.target and data.future"),
        ({"past": ["x"], "future": ["x"]}, "both data.past and data.future"),
        ({"horizon": 0, "gap": 1}, "data.gap"),
        ({"horizn": 3}, 'Did you mean "data.horizon"'),
        ({"layout": "wide", "series": None}, '"id" of .* does not hold numbers'),
    ],
)
def test_faulty_keys_are_explained(frame, keys, message):
    with pytest.raises(OgiveError, match=message):
        SeriesDataModule(frame, **KEYS | keys)


def test_short_series_are_listed(frame):
    with pytest.warns(UserWarning, match='lookback of 30 steps.*: series "7"\\.'):
        SeriesDataModule(frame.head(110), **KEYS, lookback=30)


def test_several_columns_can_name_a_series_and_be_static_too(frame):
    both = pl.concat([frame.with_columns(shop=shop) for shop in (10, 2)])
    data = SeriesDataModule(both, **KEYS | {"series": ["shop", "id"]}, static=["id"])
    keys = data.prepared.codec.to_predict(data.prepared.codec.read(both)).keys
    assert keys.filter(t=100).rows() == [(2, "007", 100), (2, "7", 100), (10, "007", 100), (10, "7", 100)]
    assert data.spec.static.levels == (3,)


def test_scoring_covers_what_follows_the_training_period_once(frame):
    codec = SeriesDataModule(frame.filter(pl.col("t") < 90), **KEYS, lookback=10, test=0).prepared.codec
    examples = codec.to_score(codec.read(frame))
    assert examples.keys.with_columns(y=examples.truth).equals(frame.filter(pl.col("t") >= 90).drop("x"))
    assert examples.step.tolist() == [1, 2, 3, 4, 1, 2, 3, 4, 1, 2] * 2
    history = frame["y"].to_numpy()[:90]
    assert examples.naive_error[0] == pytest.approx(np.abs(np.diff(history)).mean())
    assert examples.history.frame("y").equals(frame.drop("x"))

    with_no_history = codec.to_score(codec.read(frame.with_columns(pl.col("t") + 500)))
    assert with_no_history.keys["t"].min() == 510
    with pytest.warns(UserWarning, match="within the training period"):
        codec.to_score(codec.read(frame.head(50)))


def test_a_test_file_continues_the_history(frame):
    data = SeriesDataModule(frame, **KEYS, test=0.2)
    whole = data.prepared.test
    earlier, later = frame.filter(pl.col("t") < 80), frame.filter(pl.col("t") >= 80)
    parted = SeriesDataModule(earlier, **KEYS, test_path=later).prepared.test
    assert parted.keys.equals(whole.keys)
    assert torch.equal(*(gathered(data, each).inputs.target for each in (parted, whole)))
    with pytest.raises(OgiveError, match="must come after"):
        SeriesDataModule(later, **KEYS, test_path=earlier)


def test_backtest_folds_are_consecutive_and_each_follows_its_training(frame):
    folds = [PreparedSeries(frame, SeriesOptions(**KEYS | {"series": ["id"]}), 0, fold=(fold, 3)) for fold in range(3)]
    assert [t for data in folds for t in data.test.keys.filter(id="7")["t"]] == list(range(70, 100))
    assert [data.codec.trained_until for data in folds] == [69, 79, 89]


def test_weights_reach_the_batches_and_the_scores(frame):
    weighted = frame.with_columns(w=pl.col("t") % 2 * 5)
    data = SeriesDataModule(weighted, **KEYS, weight="w")
    assert set(data.prepared.test.keys["t"] % 2) == {1}
    assert set(data.prepared.source.gather(data.prepared._training.index).weight.flatten().tolist()) == {0, 1}


def test_a_wide_table_is_the_long_one(frame, tmp_path):
    days = pl.date_range(date(2024, 1, 1), date(2024, 4, 9), eager=True)
    long = frame.with_columns(t=pl.concat([days, days]), x=pl.col("x").first().over("t"), id=pl.col("id") + "b")
    long.pivot("id", index=["t", "x"], values="y").write_csv(tmp_path / "wide.csv")
    wide = SeriesDataModule(tmp_path / "wide.csv", layout="wide", time="t", past=["x"], horizon=4)
    expected = SeriesDataModule(long, **KEYS).prepared.source.tensors
    assert all(torch.equal(tensor, expected[name]) for name, tensor in wide.prepared.source.tensors.items())
    keys = wide.prepared.codec.to_predict(wide.prepared.codec.read(tmp_path / "wide.csv")).keys
    assert (keys.columns, keys.row(0)) == (["series", "t"], ("007b", date(2024, 4, 10)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"input": np.ones((5, 3)), "label": np.ones((5, 4))}, "one shape"),
        ({"input": pl.DataFrame({"a": [1], "b": [2]}), "label": pl.DataFrame({"b": [2], "a": [1]})}, "same order"),
        (np.ones((2, 2, 2)), "steps x series"),
        (np.array([[1, np.inf]]), r"\[0, 1\] is not"),
        (np.ones((5, 3)), "data.labels"),
        ("absent.npy", "cannot read"),
    ],
)
def test_faulty_matrices_are_explained(source, message):
    with pytest.raises(OgiveError, match=message):
        SeriesDataModule(source, layout="wide", horizon=0)


def test_a_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(OgiveError, match="plain NumPy arrays"):
        SeriesDataModule(tmp_path / "objects.npy", layout="wide")


def test_the_baseline_repeats_the_last_cycle_and_covers():
    rng = np.random.default_rng(0)
    values = np.tile(rng.normal(size=6) * 10, 500) + rng.normal(size=3000)
    data = SeriesDataModule(pl.DataFrame({"y": values}), target="y", horizon=6, seasons=[6], test=0.3)
    low, median, high = data.prepared.baseline(LEVELS).numpy().T
    np.testing.assert_allclose(median, values[-906:-6], atol=1e-9)
    assert ((low < data.prepared.test.truth) & (data.prepared.test.truth < high)).mean() == pytest.approx(0.9, abs=0.03)


def test_the_baseline_for_labels_is_a_linear_fit(frame):
    data = SeriesDataModule(frame.with_columns(y=3 * pl.col("x") + 1), **KEYS | {"horizon": 0})
    np.testing.assert_allclose(data.prepared.baseline(LEVELS)[:, 1], data.prepared.test.truth, atol=1e-5)


def test_a_pass_over_matrices_gives_every_series_with_its_own_labels():
    inputs = np.random.default_rng(0).normal(size=(6, 40)).astype(np.float32)
    keys = {"layout": "wide", "horizon": 0, "test": 0, "val": 0, "batch_size": 8, "scale": False}
    batches = list(SeriesDataModule(inputs, labels=2 * inputs, **keys).train_dataloader())
    seen = torch.cat([batch.inputs.past.numeric[..., 0] for batch in batches])
    assert sorted(seen.tolist()) == sorted(inputs.T.tolist())
    assert torch.equal(torch.cat([batch.target for batch in batches]), 2 * seen)
    assert [batch.weight.sum() for batch in batches] == [8 * 6] * 5


def test_a_lookback_of_one_still_gets_a_usable_scale(frame):
    data = SeriesDataModule(frame, **KEYS, lookback=1)
    test = data.prepared.test
    assert 0.3 < gathered(data, test).target.abs().median() < 5
