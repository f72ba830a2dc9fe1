"""An exported file predicts as the model does, without torch."""

import datetime
import functools
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import polars.selectors as cs
import pytest
from support.commands import start
from support.small_models import SERIES_KEYS, quick, series, series_model, table, table_model

import ogive
from ogive import runtime
from ogive.cli import main

LEVELS = [0.9, 1e-6, 0.033]  # none of them exported
SAVED = Path(__file__).parents[1] / "model" / "saved"
DAY = pl.col("when").dt.ordinal_day()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def path_of(model):
        model.export(path := tmp_path_factory.mktemp("exported") / "m.onnx")
        return path

    return path_of


def heard(model, *arguments, **keys):
    with warnings.catch_warnings(record=True, action="always") as record:
        found = model.predict(*arguments, **keys)
    return found, [str(each.message) for each in record if each.category is ogive.OgiveWarning]


def assert_close(found, wanted):
    assert found.schema == wanted.schema
    assert found.select(~cs.float()).equals(wanted.select(~cs.float()))
    for column in wanted.select(cs.float()):
        np.testing.assert_allclose(found[column.name], column, rtol=1e-4, atol=1e-4 * column.abs().max())


def assert_serves(model, path, frame, *arguments, **keys):
    (found, said), (wanted, expected) = (heard(each, frame, *arguments, **keys) for each in (runtime.load(path), model))
    assert_close(found, wanted)
    assert said == expected
    return " ".join(said)


def of_kind(frame, kind):
    """The frame with a target of that kind, and the keys for it."""
    y, row = (pl.col("y") - pl.col("y").mean()) / pl.col("y").std(), pl.int_range(pl.len())
    target, keys = {
        "bounded": (y.clip(-1, 1), {"lower": -1, "upper": 1}),
        "zeros": (y.exp() * (row % 3 > 0) * pl.col("hours"), {"exposure": "hours"}),
        "rare": ((y.exp() * pl.col("hours")).floor(), {"exposure": "hours", "outcome": "count"}),
        "many": ((50 * y.exp()).floor(), {"outcome": "count"}),
        "binary": (y > 0, {}),
        "censored": (y.exp(), {"censored": "cut"}),
    }[kind]
    return frame.with_columns(hours=1 + row % 5 / 4, cut=row % 7 == 0).with_columns(y=target), keys


@pytest.mark.parametrize("kind", ["bounded", "zeros", "rare", "many", "binary", "censored"])
def test_every_outcome_of_a_table_with_any_level_chance_and_blank(kind, exported):
    frame, keys = of_kind(table(), kind)
    model = quick(frame, "linear", *["head=negbin"] * (kind == "rare"), features=["x", "group", "when"], **keys)
    new = frame.head(300)
    new[0, "group"], new[1, "x"], new[2, "when"], new[299, "group"] = "new", None, None, None
    assert "never blank" in assert_serves(model, exported(model), new, LEVELS, above=[0, 1.5, 60], below=[0, 1])


@pytest.mark.parametrize("kind", ["bounded", "zeros", "rare", "binary"])
def test_forecasts_with_blanks_a_short_series_and_one_with_no_history(kind, exported):
    shops = pl.concat([series(), *(series().with_columns(shop=pl.col("shop") + more) for more in "ab")])  # for peers
    frame, keys = of_kind(shops, kind)
    heads = ["head=negbin"] * (kind == "rare")
    model = quick(frame, "dense", "prior=false", *heads, steps=8, members=1, **SERIES_KEYS | keys)
    new = frame.filter((pl.col("shop") != "s1") | (DAY > 80)).with_columns(
        y=pl.when(DAY < 88, pl.col("shop") != "s2").then("y"),
        price=pl.when((DAY != 89) | (pl.col("shop") != "s0")).then("price"),
        offer=pl.when((DAY != 86) | (pl.col("shop") != "s3")).then("offer"),
    )
    said = assert_serves(model, exported(model), new, LEVELS, above=[0.5], below=[1])
    assert "never blank" in said and "training series" in said
    assert_serves(model, exported(model), new.filter(shop="s2"))


def business_days():
    return series(140).filter(pl.col("when").dt.weekday() < 6).select("shop", "when", "y")


@pytest.mark.parametrize(
    ("frame", "keys", "asked"),
    [
        (series(), SERIES_KEYS | {"horizon": 0}, {}),
        (series(), SERIES_KEYS | {"gap": 2, "target": ["y", "visits"]}, {"origin": datetime.date(2021, 3, 1)}),
        (business_days(), {"time": "when", "series": "shop", "holidays": "US"}, {"origin": "2021-02-11"}),
        (business_days().filter(DAY % 11 > 0), {"time": "when", "series": "shop", "fill": 0}, {}),
        (business_days().pivot("shop", index="when"), {"time": "when", "layout": "wide"}, {}),
        (business_days().pivot("when", index="shop"), {"series": "shop", "layout": "rows"}, {}),
    ],
    ids=["labels", "two targets", "holidays", "fill", "wide", "rows"],
)
def test_layouts_and_calendars_in_chunks(frame, keys, asked, exported, monkeypatch):
    monkeypatch.setattr("ogive.runtime.onnx_backend._MOST_EXAMPLES", 3)
    model = quick(frame, "dense", "prior=false", steps=4, members=1, **{"horizon": 3, "lookback": 14} | keys)
    assert_serves(model, exported(model), frame, **asked)


def test_pandas_keeps_its_index_and_a_frame_may_be_empty(exported):
    frame, served = table(9).to_pandas().set_axis(list("abcdefghi")), runtime.load(exported(table_model()))
    found, wanted = served.predict(frame), table_model().predict(frame)
    assert (list(found.index), list(found.columns)) == (list(wanted.index), list(wanted.columns))
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert_serves(table_model(), exported(table_model()), table(9), [])


def test_the_command_writes_the_same_file_without_torch(exported, tmp_path):
    commands = []
    for name, model, frame in (("rows", table_model(), table(20)), ("days", series_model(), series(ahead=3))):
        model.save(tmp_path / name)
        frame.write_csv(tmp_path / f"{name}.csv", separator=";")
        asked = ["predict", f"input={tmp_path / name}.csv", "separator=;", "quantiles=[0.2]", "above=[3]"]
        assert main([*asked, f"run={tmp_path / name}", f"output={tmp_path / name}_wanted.parquet"]) == 0
        commands.append([*asked, f"run={exported(model)}", f"output={tmp_path / name}_found.parquet"])
    code = f"""
import sys
from ogive import runtime
from ogive.cli import main
runtime.load({str(exported(table_model()))!r}).predict({str(tmp_path / "rows.csv")!r})
print(*map(main, {commands}), sys.modules.keys() & {{"torch", "lightning", "hydra", "omegaconf", "onnx"}})
"""
    assert start("-c", code).communicate()[0].endswith("0 0 set()\n")
    for name in ("rows", "days"):
        assert_close(*(pl.read_parquet(tmp_path / f"{name}_{side}.parquet") for side in ("found", "wanted")))


@pytest.mark.parametrize("name", ["bernstein", "gru"])
def test_a_file_of_the_first_release_gives_its_own_levels(name, tmp_path):
    """It had the same inputs and outputs, model.json of format 1, and neither stages nor a checksum."""
    saved = SAVED / "format1" / name
    ogive.load(saved).export(path := tmp_path / "m.onnx")
    proto, described = onnx.load(path), (saved / "model.json").read_text("utf-8")
    onnx.helper.set_model_props(proto, {"ogive.model": described, "ogive.quantiles": "[0.05, 0.5, 0.95]"})
    onnx.save(proto, path)
    assert_serves(ogive.load(saved), path, saved / "input.csv")
    assert_serves(ogive.load(saved), path, saved / "input.csv", [0.95, 0.05])
    for asked in ({"quantiles": [0.2]}, {"above": [1]}):
        with pytest.raises(ogive.OgiveError, match=r"only the mean and the quantiles 0.05, 0.5, 0.95. Export"):
            runtime.load(path).predict(saved / "input.csv", **asked)


def test_what_needs_the_saved_model_says_so(exported, tmp_path, capsys):
    path = exported(series_model())
    series(ahead=3).write_csv(tmp_path / "new.csv")
    given = [f"run={path}", f"input={tmp_path / 'new.csv'}", f"output={tmp_path / 'out.csv'}"]
    more = [f"plot={tmp_path / 'p.svg'}", "device=cuda"]
    for command in [["explain"], ["evaluate"], *(["predict", key] for key in more)]:
        assert main([*command, *given]) == 2
        assert "needs the saved model" in capsys.readouterr().err
    with pytest.raises(ogive.OgiveError, match=r"ogive\.runtime\.load"):
        ogive.load(path)


@pytest.mark.parametrize("keys", [{"total": True}, {"by": []}, {"paths": 3, "seed": 5}])
def test_totals_and_paths_are_the_models_own(exported, keys):
    ours, theirs = (
        each.predict(series(ahead=3), **keys) for each in (series_model(), runtime.load(exported(series_model())))
    )
    assert theirs.columns == ours.columns
    np.testing.assert_allclose(*(each.select(pl.selectors.float()) for each in (theirs, ours)), rtol=1e-3, atol=2e-3)


def test_a_damaged_or_foreign_file_is_refused(exported, tmp_path):
    good, path = exported(table_model()).read_bytes(), tmp_path / "bad.onnx"
    bare = onnx.load_from_string(good)
    del bare.metadata_props[:]
    places = np.linspace(100, len(good) - 1, 40).astype(int)
    flipped = [good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in places]
    for content in [b"", b"x,y\n1,2\n", bare.SerializeToString(), *(good[:at] for at in places), *flipped]:
        path.write_bytes(content)
        with pytest.raises(ogive.OgiveError, match=r"bad.onnx .{,300}Export the model again"):
            runtime.load(path)
    for other, complaint in ((tmp_path, "is a folder"), (tmp_path / "absent.onnx", "does not exist")):
        with pytest.raises(ogive.OgiveError, match=complaint):
            runtime.load(other)


@pytest.mark.parametrize("habit", ["weights", "constants", "operators"])
def test_external_data_and_custom_operators_are_refused(habit, exported, tmp_path):
    proto = onnx.load(exported(table_model()))
    kept = {entry.key: entry.value for entry in proto.metadata_props if entry.key in ("ogive.model", "ogive.quantiles")}
    onnx.helper.set_model_props(proto, kept)  # no checksum to give it away
    if habit == "operators":
        proto.graph.node[-1].domain = "com.example"
    elif habit == "constants":
        constant = next(node for node in proto.graph.node if node.op_type == "Constant")
        onnx.external_data_helper.set_external_data(constant.attribute[0].t, "beside.bin")
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=habit == "weights", size_threshold=0)
    with pytest.raises(ogive.OgiveError, match="custom operators" if habit == "operators" else "data in other files"):
        runtime.load(tmp_path / "m.onnx")


def test_a_loaded_file_can_be_sent_to_another_process(exported):
    model = runtime.load(exported(table_model()))
    assert model.predict(table(5)).equals(pickle.loads(pickle.dumps(model)).predict(table(5)))
