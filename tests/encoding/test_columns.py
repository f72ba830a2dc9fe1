"""The kinds of column, and finding a column by name."""

import json
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import polars as pl
import pytest
import torch
from support.small_models import SERIES_KEYS, quick, series, table

import ogive
from ogive.core import records, to_json
from ogive.encoding import Encoder, columns
from ogive.files import read

SAVED = Path(__file__).parents[1] / "model" / "saved"


@dataclass(frozen=True)
class Colour(columns.Column):
    """A toy kind: a text such as #ff8000 becomes its red, green and blue, less their means in training."""

    role: Literal["colour"] = field(default="colour", kw_only=True)
    name: str
    means: tuple[float, float, float]
    seen: columns.Seen | None = None

    read_as: ClassVar[str] = "text"

    @classmethod
    def applies(cls, candidate):
        return candidate.values.dtype == pl.String and candidate.values.str.contains("^#[0-9a-f]{6}$").all()

    @classmethod
    def fit(cls, candidate):
        return cls(candidate.name, tuple(channels(candidate.values).mean(0).tolist()))

    def value_names(self):
        return ["red", "green", "blue"]

    def encode(self, table):
        texts = table.column(self.name_in(table), "text")
        return columns.Encoded(list((channels(texts) - self.means).T), np.zeros(len(texts), bool))


@dataclass(frozen=True)
class Duration(columns.Column):
    """A toy kind that reads two columns: `start` and `end` become their difference."""

    role: Literal["duration"] = field(default="duration", kw_only=True)
    name: str
    seen: columns.Seen | None = None

    read_as: ClassVar[str] = "number"
    sources: ClassVar[list[str]] = ["start", "end"]

    @classmethod
    def applies(cls, candidate):
        return candidate.name in cls.sources

    @classmethod
    def fit(cls, candidate):
        return cls("duration")

    def value_names(self):
        return ["difference"]

    def encode(self, table):
        difference = columns.numbers(table, "end") - columns.numbers(table, "start")
        return columns.Encoded([difference], np.isnan(difference))


def channels(texts):
    return np.array([list(bytes.fromhex(text[1:])) for text in texts]) / 64


def list_kinds(kinds):
    columns.KINDS[:] = kinds
    records.adapter.cache_clear()  # which holds the kinds as they were at the first save or load


@pytest.fixture
def built_in():
    """Lists the toy kinds during a test, and gives those that were there before."""
    kinds = list(columns.KINDS)
    list_kinds([Colour, Duration, *kinds])
    yield kinds
    list_kinds(kinds)


def paints(rows, seed):
    """y = 2 red - blue + duration. Nearly every colour is new, so no category could learn it."""
    random = np.random.default_rng(seed)
    rgb, start, duration = random.integers(0, 256, (rows, 3)), random.uniform(0, 99, rows), random.normal(size=rows)
    texts = [f"#{red:02x}{green:02x}{blue:02x}" for red, green, blue in rgb]
    y = (2 * rgb[:, 0] - rgb[:, 2]) / 64 + duration
    return pl.DataFrame({"paint": texts, "start": start, "end": start + duration, "y": y})


@pytest.mark.filterwarnings("ignore:.*usual values")
def test_a_new_kind_of_column_trains_saves_loads_and_predicts(built_in, tmp_path):
    model, fresh = quick(paints(300, 0), "linear", "optim.lr=0.1", steps=150, members=1), paints(50, 1)
    model.save(tmp_path)
    loaded = ogive.load(tmp_path)
    assert loaded.predict(fresh).equals(model.predict(fresh))
    np.testing.assert_allclose(loaded.predict(fresh)["mean"], fresh["y"], atol=0.2)
    assert loaded._codec.encoder.roles() == {"paint": "colour", "start": "duration", "end": "duration"}
    assert loaded._codec.spec.column("paint").outputs == ("red", "green", "blue")
    assert loaded.explain(fresh[:2]).columns == ["base", "paint", "duration"]

    list_kinds(built_in)
    with pytest.raises(ogive.OgiveError, match=r"damaged: encoding\.encoder\.columns\.0 is not valid.*'colour'"):
        ogive.load(tmp_path)


def test_a_new_kind_of_column_is_a_covariate_of_series(built_in):
    rows = series().with_columns(paint=paints(360, 0)["paint"])
    data = ogive.SeriesDataModule(rows, **SERIES_KEYS)
    paint = data.spec.column("paint")
    stored = data.prepared.source.tensors["past_numeric"][1:, paint.slots].numpy()
    assert paint.group == "past"
    np.testing.assert_allclose(stored - stored[0], channels(rows["paint"]) - channels(rows["paint"][:1]), atol=1e-5)


def test_a_column_of_a_table_is_found_by_name():
    rows = table()
    data = ogive.TableDataModule(rows, target="y", scale=False, test=0, unknown=0)
    batch, find = data.prepared.source.gather(torch.arange(len(rows))).inputs, data.spec.column
    np.testing.assert_allclose(find("x").of(batch), rows[["x"]], rtol=1e-6)
    assert find("gappy").outputs == ("value", "blank")
    assert find("gappy").of(batch)[:, 1].tolist() == rows["gappy"].is_null().to_list()
    assert find("colour").of(batch)[:, 0].tolist() == [{"green": 1, "red": 2}[colour] for colour in rows["colour"]]
    sunday = find("when").of(batch)[:, find("when").outputs.index("sunday")]
    assert sunday.tolist() == (rows["when"].dt.weekday() == 7).to_list()
    with pytest.raises(ogive.OgiveError, match=r'"color", which is not an input.*Did you mean "colour"'):
        find("color")


def test_a_covariate_of_series_is_found_by_name():
    rows = series().with_columns(price=pl.int_range(pl.len()) % 90, visits=-(pl.int_range(pl.len()) % 90))
    data = ogive.SeriesDataModule(rows, **SERIES_KEYS, scale=False)
    spec, batch = data.spec, data.prepared.source.gather(torch.from_numpy(data.prepared.test.index)).inputs
    days = spec.column("price").of(batch)[..., 0].long()
    assert (days[0].diff() == 1).all()
    assert spec.column("visits").of(batch)[0, :, 0].tolist() == (-days[0, : spec.lookback]).tolist()
    assert set(spec.column("size").of(batch).flatten().tolist()) == {0, 1.5, 3, 4.5}
    friday = spec.column("when").of(batch)[0, :, spec.column("when").outputs.index("friday")]
    assert friday.tolist() == (days[0] % 7 == 0).tolist()  # 2021 began on a Friday
    assert spec.future.column("offer").of(batch.future).equal(spec.column("offer").of(batch))


@pytest.mark.parametrize("folder", sorted(SAVED.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_model_of_an_earlier_release_gets_the_names(folder):
    encoding = json.loads((folder / "model.json").read_text("utf-8"))["encoding"]
    encoders = encoding["covariates"]["encoders"] if "covariates" in encoding else {"": encoding["encoder"]}
    spec = ogive.load(folder)._targets.first.ensemble.members.networks[0].spec
    for group, encoder in encoders.items():
        for saved in encoder["columns"]:
            assert (spec.column(saved["name"]).group, spec.column(saved["name"]).role) == (group, saved["role"])
        shape = getattr(spec, group) if group else spec
        assert sum(column.width for column in shape.columns) == shape.numeric + len(shape.levels)


def test_the_names_are_neither_saved_nor_compared():
    spec = ogive.TableDataModule(table()[["x", "colour", "y"]], target="y", test=0).spec
    assert spec == ogive.Spec(1, (3,), 400) == ogive.Spec.from_json(to_json(spec))
    assert "columns" not in asdict(spec) | to_json(spec)
    assert replace(spec, examples=1).column("x") == spec.column("x")
    with pytest.raises(ogive.OgiveError, match="no named columns"):
        ogive.Spec(numeric=1).column("x")


@pytest.mark.parametrize("repeats", [1, 2000])
@pytest.mark.parametrize("strangers", [[], ["new", "zzz"]])
def test_each_level_gets_its_code_in_a_table_of_any_length(repeats, strangers):
    levels = ["10", "a", "b", "more than twelve bytes", "é"]
    texts = [*reversed(levels), None, *strangers] * repeats
    encoded = columns.Category("k", levels, 1.0).encode(ogive.files.read(pl.DataFrame({"k": texts})))
    assert encoded.outputs[0].tolist() == [levels.index(text) + 1 if text in levels else 0 for text in texts]
    assert encoded.blank.tolist() == [text is None for text in texts]


def fitted_encoder(values):
    return Encoder.fit(read(pl.DataFrame({"x": values})), ["x"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("levels", "later"),
    [
        (["21", "26", "50plus"], [21, 26]),
        (["21", "26", "50plus"], [21.0, 26.0]),
        (["21", "26", "50plus"], ["21", "26"]),
        (["0.50", "1.00", ">1.00"], [0.5, 1.0]),
        (["0.50", "1.00", ">1.00"], ["0.5", "1"]),
        (["01", "02", "10+"], [1, 2]),
    ],
)
def test_numbers_alone_match_the_levels_of_a_scale(levels, later):
    encoder = fitted_encoder(levels * 10)
    assert encoder.encode(read(pl.DataFrame({"x": later})))["categorical"].ravel().tolist() == [1, 2]


@pytest.mark.parametrize(("levels", "later"), [(["007", "008"], ["7"]), (["007", "07"], [7])])
def test_a_number_is_not_taken_for_another_id(levels, later):
    with pytest.warns(ogive.OgiveWarning, match="not seen in training"):
        fitted_encoder(levels * 10).encode(read(pl.DataFrame({"x": later})))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("time", [None, "x"])
@pytest.mark.parametrize("far", [date(2042, 3, 1), date(1970, 1, 1)])
def test_a_far_date_is_warned_of_and_the_next_months_are_not(time, far):
    encoder = fitted_encoder(pl.date_range(date(2021, 1, 1), date(2023, 12, 31), eager=True))
    soon = pl.date_range(date(2024, 1, 1), date(2024, 12, 31), eager=True).to_list()
    encoder.encode(read(pl.DataFrame({"x": soon})), time=time)
    with pytest.warns(ogive.OgiveWarning, match=f'"x": 1 of 367 rows .* 2021-01-01 to 2023-12-31, such as {far}'):
        encoder.encode(read(pl.DataFrame({"x": [*soon, far]})), time=time)


@pytest.mark.filterwarnings("error")
def test_a_numbered_time_may_leave_its_range_but_not_by_far():
    encoder = fitted_encoder(range(2015, 2025))
    encoder.encode(read(pl.DataFrame({"x": [2025, 2030] * 50})), time="x")
    with pytest.warns(ogive.OgiveWarning, match="1 of 2 rows lie outside the training range of 2015 to 2024"):
        encoder.encode(read(pl.DataFrame({"x": [2025, 2042]})), time="x")
