"""Windows against a plain reference, and what they may not depend on."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.examples import gathered, restored
from torch.utils._pytree import tree_leaves

from ogive import SeriesDataModule
from ogive.core import from_json, to_json
from ogive.core.errors import OgiveError
from ogive.data import source_of
from ogive.data.series.windows import MatrixSource
from ogive.encoding import SeriesCodec
from ogive.encoding.series import stages

pytestmark = pytest.mark.filterwarnings("ignore::ogive.core.errors.OgiveWarning")
KEYS = {"target": "y", "time": "t", "series": "id", "future": ["f", "kind"], "static": ["size"]}
CPU = torch.device("cpu")
quick = settings(derandomize=True, max_examples=16, deadline=None, database=None)
shapes = given(
    seed=st.integers(0, 10**6), lookback=st.integers(1, 12), horizon=st.integers(1, 4), gap=st.integers(0, 2)
)


def random_panel(seed):
    """Shuffled rows of series with unequal starts and lengths, missing rows and missing targets."""
    rng = np.random.default_rng(seed)
    rows = []
    for series in range(rng.integers(2, 5)):
        start, length = (0, 40) if series == 0 else (rng.integers(0, 20), rng.integers(1, 25))
        for t in range(start, start + length):
            if t == start or rng.random() > 0.15:
                y = rng.normal(10 * series, 1 + series) if t == start or rng.random() > 0.1 else None
                rows.append((f"s{series}", 3 * t, y, rng.normal(), rng.normal(), "abc"[t % 3], series + 0.5))
    frame = pl.DataFrame(rows, schema=["id", "t", "y", "p", "f", "kind", "size"], orient="row")
    return frame.sample(fraction=1, shuffle=True, seed=seed)


def forecast_inputs(data, frame):
    examples = data.prepared.codec.to_predict(data.prepared.codec.read(frame))
    return examples, gathered(data, examples).inputs


def assert_same(first, second):
    for one, other in zip(tree_leaves(first), tree_leaves(second), strict=True):
        assert torch.equal(one, other)


@quick
@shapes
def test_windows_match_a_plain_reference(seed, lookback, horizon, gap):
    frame = random_panel(seed)
    data = SeriesDataModule(frame, **KEYS, lookback=lookback, horizon=horizon, gap=gap, test=0, val=0, scale=False)
    rows = {(row["id"], row["t"]): row for row in frame.iter_rows(named=True)}
    last = dict(frame.drop_nulls("y").group_by("id").agg(pl.col("t").max()).rows())
    index = data.prepared._training.index
    batch = data.prepared.source.gather(index)

    def column(name, series, times):
        return [rows.get((series, t), {}).get(name) if t <= last[series] else None for t in times]

    found = data.prepared.history.panel.keys(stages.anchor_of(index.numpy())).rows()
    gathered_values, reference = [], []
    for at, (series, now) in enumerate(found):
        times = [now + 3 * step for step in range(1 - lookback, gap + horizon + 1)]
        seen, ahead = column("y", series, times[:lookback]), column("y", series, times[-horizon:])
        expected = [
            (batch.inputs.target, seen),
            (batch.inputs.observed, [y is not None for y in seen]),
            (batch.inputs.past.numeric[..., 0], column("p", series, times[:lookback])),
            (batch.inputs.future.numeric[..., 0], column("f", series, times)),
            (batch.inputs.future.categorical[..., 0], [" abc".index(k or " ") for k in column("kind", series, times)]),
            (batch.inputs.static.numeric, [int(series[1]) + 0.5]),
            (batch.target, ahead),
            (batch.weight, [y is not None for y in ahead]),
        ]
        for tensor, values in expected:
            gathered_values.append(tensor[at].tolist())
            reference.append([value or 0 for value in values])
    assert list(map(len, gathered_values)) == list(map(len, reference))
    np.testing.assert_allclose(np.concatenate(gathered_values), np.concatenate(reference), rtol=1e-6)

    def has_target(series, now, steps):
        return any(y is not None for y in column("y", series, [now + 3 * step for step in steps]))

    assert set(found) == {
        (series, now)
        for series in last
        for now in range(0, 150, 3)
        if has_target(series, now, range(1 - lookback, 1))
        and has_target(series, now, range(gap + 1, gap + horizon + 1))
    }


@quick
@shapes
def test_nothing_after_the_origin_reaches_a_window(seed, lookback, horizon, gap):
    frame = random_panel(seed)
    data = SeriesDataModule(frame, **KEYS, lookback=lookback, horizon=horizon, gap=gap, test=0, val=0)
    codec, index = data.prepared.codec, data.prepared._training.index[seed % len(data.prepared._training.index)][None]
    series, now = data.prepared.history.panel.keys(stages.anchor_of(index.numpy())).row(0)
    is_unknown = (pl.col("t") > now) | (pl.col("id") != series)
    changed = frame.with_columns(pl.when(is_unknown).then(pl.col(x) * 1e3 + 7).otherwise(x).alias(x) for x in "yp")
    history = codec.history(codec.read(changed))
    assert_same(
        data.prepared.source.gather(index).inputs,
        source_of(codec, codec.encode(history, data.prepared.cuts.edges)).gather(index).inputs,
    )


def test_scaled_windows_restore_to_the_targets_even_on_a_huge_level():
    signal = np.sin(np.arange(300) / 3)
    plain, shifted = (
        SeriesDataModule(pl.DataFrame({"y": signal + level}), target="y", horizon=5, lookback=20) for level in (0, 1e9)
    )
    data, test = shifted, shifted.prepared.test
    batch = gathered(data, test)
    values = restored(data, test, batch.target).flatten()[test.cells]
    np.testing.assert_allclose(values - 1e9, signal[-len(values) :], atol=1e-5)
    np.testing.assert_allclose(batch.inputs.target, gathered(plain, plain.prepared.test).inputs.target, atol=1e-4)


def test_a_value_on_its_bound_comes_back_exactly():
    rain = np.maximum(np.random.default_rng(0).normal(size=400), 0) * 3.3
    data = SeriesDataModule(pl.DataFrame({"y": rain}), target="y", horizon=3, lower=0)
    test = data.prepared.test
    batch = gathered(data, test)
    values = restored(data, test, batch.target).flatten()[test.cells].numpy()
    np.testing.assert_array_equal(values == 0, test.truth == 0)


@pytest.mark.parametrize("gap", [0, 3])
def test_training_validation_and_test_targets_are_disjoint_and_in_order(gap):
    frame = pl.DataFrame({"id": np.repeat([1, 2], [200, 120]), "t": np.r_[0:200, 80:200]}).with_columns(y="t")
    data = SeriesDataModule(
        frame, target="y", time="t", series="id", horizon=6, gap=gap, scale=False, test=0.2, val=0.2
    )
    sampler = data.prepared.sampler(3)

    def times(index):
        batch = data.prepared.source.gather(index.flatten())
        return set(batch.target[batch.weight > 0].int().tolist())

    def drawn(everything):
        steps = sampler.steps_per_epoch
        return torch.cat([sampler.batches(epoch, 0, steps, everything=everything, device=CPU) for epoch in range(60)])

    train, held, test = times(drawn(False)[:, 0]), times(sampler.held_out[0]), set(data.prepared.test.truth.astype(int))
    assert (max(train) + 1, max(held) + 1, max(test)) == (min(held), min(test), 199)
    assert len(data.prepared.test.truth) == 64
    assert times(drawn(True)) == train | held
    for member in (1, 2):  # each holds out the stretch before the previous member's
        later, own = times(sampler.held_out[member - 1]), times(sampler.held_out[member])
        assert max(own) + 1 == min(later)
        assert times(drawn(False)[:, member]) == (train | held) - own


def test_the_test_stretch_changes_nothing_that_training_sees():
    frame = random_panel(3)
    data = SeriesDataModule(frame, **KEYS, horizon=3, test=0.25)
    is_tested = pl.col("t") > data.prepared.codec.trained_until
    changed = frame.with_columns(pl.when(is_tested).then(pl.col(x) * 1e3).otherwise(x).alias(x) for x in "ypf")
    other = SeriesDataModule(changed, **KEYS, horizon=3, test=0.25)
    assert other.prepared.codec == data.prepared.codec
    assert_same(*(each.prepared.source.gather(data.prepared._everything.index) for each in (data, other)))
    assert torch.equal(other.prepared._everything.cumulative, data.prepared._everything.cumulative)


def test_row_order_does_not_matter():
    frame = random_panel(5)
    first, second = (SeriesDataModule(rows, **KEYS, horizon=2) for rows in (frame, frame.sort("t")))
    assert first.prepared.fingerprint() == second.prepared.fingerprint()


def test_a_new_series_is_forecast_and_changes_no_other():
    frame = random_panel(7).drop("f", "kind")
    data = SeriesDataModule(frame, target="y", time="t", series="id", horizon=2)
    new = frame.filter(id="s0").with_columns(id=pl.lit("a"), y=pl.col("y") * 1e6)
    (_, alone), (examples, together) = forecast_inputs(data, frame), forecast_inputs(data, pl.concat([frame, new]))
    assert examples.keys["id"][0] == "a"
    assert_same(alone, [tensor[1:] for tensor in tree_leaves(together)])


def test_awkward_series_get_finite_windows_on_their_own_scales():
    noise = np.random.default_rng(0).normal(size=81)
    columns = {
        "spike": np.where(np.arange(81) == 40, 1e5, 0),
        "flat": np.full(81, 5.0),
        "small": noise,
        "big": noise * 1e6,
    }
    data = SeriesDataModule(pl.DataFrame(columns), layout="wide", horizon=4, test=0)
    assert all(
        leaf.isfinite().all() for leaf in tree_leaves(data.prepared.source.gather(data.prepared._everything.index))[:2]
    )
    examples, _ = forecast_inputs(data, pl.DataFrame(columns))
    units = restored(data, examples, torch.tensor([[0.0, 1.0]]).expand(4, 2)).diff()[:, 0]
    big, flat, small, spike = units.tolist()
    assert big / small == pytest.approx(1e6, rel=1e-3)
    assert flat < 0.01 < 100 < spike < 1e5


def test_future_rows_are_joined_by_id_and_time():
    frame = pl.DataFrame({"id": np.repeat(["a", "b"], 30), "t": np.tile(np.arange(30), 2), "f": np.arange(60.0)})
    frame = frame.with_columns(y=pl.when(pl.col("t") < 27).then("f"))
    data = SeriesDataModule(frame, target="y", time="t", series="id", future="f", horizon=3, scale=False, test=0)
    examples, windows = forecast_inputs(data, frame.sample(fraction=1, shuffle=True, seed=0))
    assert examples.keys.rows() == [(name, t) for name in "ab" for t in (27, 28, 29)]
    assert windows.future.numeric[:, -3:, 0].tolist() == [[27, 28, 29], [57, 58, 59]]
    with pytest.warns(UserWarning, match='1 of 6 steps.*series "b" at 28'):
        forecast_inputs(data, frame.filter(pl.col("f") != 58))
    with pytest.raises(OgiveError, match=r"needs the future covariates \(f\)"):
        forecast_inputs(data, frame.drop_nulls())


def test_the_codec_survives_json():
    frame = random_panel(1)
    codec = SeriesDataModule(frame, **KEYS, horizon=2).prepared.codec
    assert from_json(SeriesCodec, json.loads(json.dumps(to_json(codec))), "encoding") == codec


def test_memory_does_not_grow_with_the_lookback():
    frame = pl.DataFrame({"id": np.repeat(np.arange(300), 20), "y": np.random.default_rng(0).normal(size=6000)})
    short, long = (
        SeriesDataModule(frame, target="y", series="id", lookback=steps).prepared.source for steps in (5, 2000)
    )
    assert long.nbytes == short.nbytes
    assert sum(leaf.nbytes for leaf in tree_leaves(long.gather(torch.full((long.chunk,), 8)))) < 2**25


@pytest.mark.parametrize("lookback", [1, 5, 8, 64])
def test_labels_at_every_step_come_one_per_input_row_with_enough_history(lookback):
    frame = random_panel(2).drop("kind")
    keys = KEYS | {"future": []}
    data = SeriesDataModule(frame, **keys, horizon=0, lookback=lookback, scale=False)
    examples, windows = forecast_inputs(data, frame.drop("y"))
    assert examples.keys.equals(frame.select("id", "t"))
    np.testing.assert_allclose(windows.past.numeric[..., 0].flatten()[examples.cells], frame["p"], rtol=1e-6)
    age = frame.select((pl.col("t") - pl.col("t").min().over("id")) // 3)["t"].to_numpy()
    assert (examples.cells % lookback >= np.minimum(age, lookback // 2)).all()
    assert not data.prepared.source.gather(data.prepared._training.index).inputs.target.any()


def test_a_matrix_epoch_is_one_shuffled_pass_over_its_columns(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(7, 40))
    np.save(tmp_path / "x.npy", inputs)
    np.save(tmp_path / "y.npy", 2 * inputs)
    keys = {"layout": "wide", "labels": tmp_path / "y.npy", "scale": False, "batch_size": 8}
    data = SeriesDataModule(tmp_path / "x.npy", **keys, test=0, val=0)
    assert isinstance(data.prepared.source, MatrixSource)
    batches = list(data.train_dataloader())
    seen = torch.cat([batch.inputs.past.numeric[..., 0] for batch in batches])
    assert torch.equal(torch.cat([batch.target for batch in batches]), 2 * seen)
    assert not np.allclose(seen, inputs.T)
    np.testing.assert_allclose(seen[seen[:, 0].argsort()], inputs.T[inputs[0].argsort()], rtol=1e-6)

    data = SeriesDataModule(tmp_path / "x.npy", **keys, test=0.25)
    test = data.prepared.test
    np.testing.assert_allclose(gathered(data, test).target.flatten()[test.cells], test.truth, rtol=1e-6)
    np.testing.assert_array_equal(test.truth, 2 * inputs[test.keys["step"], test.keys["series"]])
    _, windows = forecast_inputs(data, inputs[:, :3])
    np.testing.assert_allclose(windows.past.numeric[..., 0], inputs[:, :3].T, rtol=1e-6)
