"""The faults that tables bring, at fit and at predict."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import ogive
from ogive.cli import main

QUICK = ["optim.steps=150", "model.members=1", "optim.lr=0.1"]
BRIEF = "engine=plain", "optim.steps=3"  # for a fit whose accuracy is not the subject; it compiles nothing
slow = pytest.mark.slow


def table(rows=300, seed=0):
    random = np.random.default_rng(seed)
    x, store = random.normal(size=rows), random.choice([10, 5000, -1], rows)
    y = 2 * x + 3 * (store == 10) - 3 * (store == -1) + random.normal(size=rows) / 10
    return pl.DataFrame({"x": x, "store": store, "y": y})


def fitted(frame, *overrides, **keys):
    return ogive.fit(frame, model="linear", target="y", overrides=[*QUICK, *overrides], **keys)


def with_cell(frame, column, row, value):
    return frame.with_columns(frame[column].cast(pl.Float64).scatter(row, value))


def weights(model):
    return torch.cat([value.flatten() for value in model._targets.first.ensemble.module.state_dict().values()])


@pytest.fixture(scope="module")
def model():
    return fitted(table(), "optim.steps=400", categorical=["store"])


@pytest.fixture(scope="module")
def brief_model():
    return fitted(table(), *BRIEF)


@slow
def test_a_new_level_uses_a_trained_slot_and_warns_once():
    frame = table(2000).with_columns(store=pl.Series(["common"] * 1800 + ["rare"] * 200))
    frame = frame.with_columns(y=pl.col("x") + 10 * (pl.col("store") == "rare") + 50)
    model = fitted(frame, "optim.steps=600", "optim.lr=0.03", val=0, batch_size=1600)  # few rows train the slot
    with pytest.warns(ogive.OgiveWarning, match='"store": 2 of 3 rows') as record:
        means = model.predict(pl.DataFrame({"x": [0.0] * 3, "store": ["new", "newer", "common"]}))["mean"]
    assert len(record) == 1
    assert means[:2].n_unique() == 1
    assert means[0] == pytest.approx(51, abs=1)  # the mean over rows, not over levels


def test_new_levels_are_one_unknown_level_and_are_named(model):
    with pytest.warns(ogive.OgiveWarning, match=r'"store": 2 of 3 rows .*such as 7, 8\)'):
        means = model.predict(pl.DataFrame({"x": [0.0] * 3, "store": [7, 8, 10]}))["mean"]
    assert means[0] == means[1] != means[2]


def test_a_level_is_the_same_however_it_is_stored(model):
    frame = table(20, seed=1)
    expected = model.predict(frame)
    for dtype in (pl.Float64, pl.String):
        assert model.predict(frame.cast({"store": dtype})).equals(expected)
    assert model.predict(frame.cast({"store": pl.Float64}).cast({"store": pl.String})).equals(expected)
    reordered = frame.to_pandas().astype({"store": pd.CategoricalDtype([5000, -1, 10])})
    assert pl.from_pandas(model.predict(reordered)).equals(expected)


def test_ids_with_leading_zeros_stay_apart_and_are_written_back(tmp_path):
    source = tmp_path / "ids.csv"
    source.write_text("id,y\n" + "007,1\n07,5\n7,9\n" * 30)
    fitted(source, out=tmp_path / "run")
    assert main(["predict", f"run={tmp_path / 'run'}", f"input={source}", f"output={tmp_path / 'out.csv'}"]) == 0
    written = pl.read_csv(tmp_path / "out.csv", schema_overrides={"id": pl.String}).head(3)
    assert written["id"].to_list() == ["007", "07", "7"]
    assert written["mean"].to_list() == pytest.approx([1, 5, 9], abs=0.3)


def test_columns_are_found_by_name(model):
    frame = table(20, seed=1)
    assert model.predict(frame.select("store", pl.lit("?").alias("extra"), "x")).equals(model.predict(frame))
    with pytest.raises(ogive.OgiveError, match='"x"'):
        model.predict(frame.drop("x"))


def test_missing_numbers_are_imputed_and_flagged_where_training_had_gaps(model):
    blank = pl.DataFrame({"x": [None, float("nan")], "store": [10, 10]})
    assert model.predict(blank)["mean"].to_list() == pytest.approx([3, 3], abs=0.5)
    is_gap = pl.int_range(pl.len()) % 4 == 0
    gappy = table().with_columns(x=pl.when(~is_gap).then("x"), y=pl.when(is_gap).then(40).otherwise(2 * pl.col("x")))
    assert fitted(gappy, "optim.steps=400").predict(blank)["mean"].to_list() == pytest.approx([40, 40], abs=0.5)


def test_rows_without_a_target_are_left_out_and_counted(brief_model):
    frame = pl.concat([table(), table(900, seed=1).with_columns(y=None)])
    with pytest.warns(ogive.OgiveWarning, match="900 of 1,200 rows"):
        model = fitted(frame, *BRIEF)
    assert torch.equal(weights(model), weights(brief_model))


@pytest.mark.parametrize(
    ("column", "value", "keys"),
    [
        ("x", np.inf, {}),
        ("y", -np.inf, {}),
        ("w", -1.0, {"weight": "w"}),
        ("y", -99.0, {"lower": -50}),
        ("y", 99.0, {"upper": 50}),
    ],
)
def test_an_impossible_value_is_reported_with_its_column_and_row(column, value, keys):
    frame = with_cell(table().with_columns(w=pl.col("x").abs()), column, 41, value)
    with pytest.raises(ogive.OgiveError, match=rf'"{column}".*row 42\b'):
        ogive.TableDataModule(frame, target="y", **keys).prepared  # noqa: B018


def test_useless_columns_are_left_out_and_named(brief_model):
    frame = table().with_columns(one=1, none=None, id=pl.format("row {}", pl.int_range(pl.len())))
    with pytest.warns(ogive.OgiveWarning) as record:
        model = fitted(frame, *BRIEF)
    messages = [str(warning.message) for warning in record]
    assert [message.split('"')[1] for message in messages if "is left out" in message] == ["one", "none", "id"]
    assert model.predict(table(5)).equals(brief_model.predict(table(5)))


@pytest.mark.parametrize("head", ["point", pytest.param("bernstein", marks=slow)])
def test_a_constant_target_is_predicted(head):
    with pytest.warns(ogive.OgiveWarning, match="constant"):
        model = fitted(table().with_columns(y=7.5), f"head={head}")
    np.testing.assert_allclose(model.predict(table(5)), 7.5, atol=1e-6)


def test_a_huge_offset_costs_no_accuracy(model):
    shifted = fitted(table().with_columns(pl.col("x", "y") + 1e9), "optim.steps=400", categorical=["store"])
    assert shifted.metrics["test/crps"] == pytest.approx(model.metrics["test/crps"], rel=0.01)


@pytest.mark.parametrize("rows", [pytest.param(33, marks=slow), pytest.param(5, marks=slow), 2])
def test_any_number_of_rows_trains_and_none_is_dropped(rows):
    frame = table(rows).drop("store")
    model = fitted(frame, batch_size=32, test=0, val=0)
    predictions = model.predict(frame)
    assert model.evaluate(frame)["mae"] == pytest.approx((predictions["q0.5"] - frame["y"]).abs().mean())
    assert [model.predict(frame.head(n)).shape for n in (rows, 1, 0)] == [(rows, 4), (1, 4), (0, 4)]


def test_every_training_row_is_seen_once_an_epoch_and_held_out_rows_never():
    sampler = ogive.TableDataModule(table(100), target="y", test=0, val=0.2, batch_size=16).prepared.sampler(5)
    epoch = sampler.batches(3, 0, sampler.steps_per_epoch, everything=False, device=torch.device("cpu"))
    assert sorted(sampler.held_out.flatten().tolist()) == list(range(100))
    for seen, held in zip(epoch.transpose(0, 1), sampler.held_out, strict=True):
        assert sorted([*seen.flatten().tolist(), *held.tolist()]) == list(range(100))


@pytest.mark.parametrize(
    ("plugin", "numeric", "categorical"),
    [
        ("linear", 0, 0),
        pytest.param("linear", 0, 2, marks=slow),
        pytest.param("linear", 1, 200, marks=slow),
        # These two models are one network, with unlike heads.
        pytest.param("embed_mlp", 3, 0, marks=slow),
        pytest.param("embed_mlp", 1, 200, marks=slow),
        pytest.param("bernstein", 0, 2, marks=slow),
        pytest.param("bernstein", 0, 0, marks=slow),
    ],
)
def test_any_mix_of_columns_trains(plugin, numeric, categorical):
    random = np.random.default_rng(0)
    columns = {f"n{i}": random.normal(size=80) for i in range(numeric)}
    columns |= {f"c{i}": random.choice(["a", "b"], 80) for i in range(categorical)}
    frame = pl.DataFrame(columns | {"y": random.normal(size=80)})
    model = ogive.fit(frame, model=plugin, target="y", overrides=["optim.steps=3", "model.members=1"])
    assert model._codec.spec.levels == (3,) * categorical
    assert np.isfinite(model.predict(frame).to_numpy()).all()


@slow
def test_a_million_levels_train():
    ids = np.arange(1_000_000)
    frame = pl.DataFrame({"id": ids, "x": np.sin(ids), "y": 2 * np.sin(ids)})
    model = fitted(frame, "optim.lr=0.03", categorical=["id"], test=0.001)
    assert model._codec.spec.levels == (999_001,)
    assert model.metrics["test/rmse"] < 0.1


def test_an_integer_target_fits_like_a_float_one():
    frame = table().with_columns(pl.col("y").round())
    assert torch.equal(weights(fitted(frame, *BRIEF)), weights(fitted(frame.cast({"y": pl.Int32}), *BRIEF)))


@pytest.mark.parametrize("head", [pytest.param("point", marks=slow), pytest.param("quantile", marks=slow), "bernstein"])
def test_calibrated_quantiles_never_cross_on_extreme_inputs(head):
    model = ogive.fit(
        table(), model="bernstein", target="y", overrides=[f"head={head}", "optim.steps=1", "engine=plain"]
    )
    extreme = pl.DataFrame({"x": [-1e300, -1e9, 0.0, 1e5, 1e300], "store": [1e30, 0, -1e30, 5, 5]})
    quantiles = model.distribution(extreme).quantile(np.arange(1, 100) / 100)
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()


def test_test_rows_reach_neither_encoders_nor_weights(brief_model):
    frame = table()
    is_test = pl.int_range(pl.len()).is_in(ogive.TableDataModule(frame, target="y").prepared.test.index.tolist())
    changed = fitted(frame.with_columns(pl.all() * pl.when(is_test).then(1000).otherwise(1)), *BRIEF)
    assert changed._codec == brief_model._codec
    assert torch.equal(weights(changed), weights(brief_model))
    assert changed.metrics["test/crps"] != brief_model.metrics["test/crps"]


def test_weights_count_like_repeated_rows():
    frame = pl.DataFrame({"x": [0.0, 0.0, 1.0, 1.0] * 20, "y": [0.0, 10.0, 0.0, 10.0] * 20, "w": [9, 1, 1, 3] * 20})
    model = fitted(frame, weight="w", test=0, val=0, batch_size=80)
    assert model.predict(pl.DataFrame({"x": [0.0, 1.0]}))["mean"].to_list() == pytest.approx([1, 7.5], abs=0.3)


def test_with_a_time_column_splits_follow_it_and_the_calendar_is_learned():
    days = pl.date_range(datetime.date(2021, 1, 1), datetime.date(2022, 12, 31), eager=True).shuffle(seed=0)
    frame = pl.DataFrame({"day": days, "y": 5.0 * (days.dt.weekday() > 5)})
    data = ogive.TableDataModule(frame, target="y", time="day", val=0.2)
    tested, held = days[data.prepared.test.index], days[data.prepared.sampler(1).held_out[0].numpy()]
    assert tested.min() > held.max() == days[data.prepared.rows].max()
    assert (held.max() - held.min()).days + 1 == len(held)
    assert fitted(frame, time="day").metrics["test/rmse"] < 0.1


def test_pandas_comes_back_as_pandas_with_its_index(model):
    frame = table(4).to_pandas().set_axis([7, 3, 9, 1])
    predictions = model.predict(frame, quantiles=[0.1, 0.975])
    assert list(predictions.columns) == ["mean", "q0.1", "q0.975"]
    assert list(predictions.index) == [7, 3, 9, 1]


def test_texts_that_look_the_same_are_one_level():
    names = ["Oak Hill", "Oak\u00a0Hill", "\u00c9lm", "E\u0301lm"] * 5
    data = ogive.TableDataModule(pl.DataFrame({"town": names, "y": range(20)}), target="y", test=0)
    assert data.prepared.source.tensors["categorical"][:4, 0].tolist() == [1, 1, 2, 2]
