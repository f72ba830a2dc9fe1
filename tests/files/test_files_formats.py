"""Workbooks, Parquet, Arrow, JSON, arrays and pandas frames."""

import json
import subprocess
import sys
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from ogive.core.errors import OgiveError, OgiveWarning
from ogive.files import ReadOptions, _stored, like, read

pytestmark = pytest.mark.filterwarnings("error::ogive.core.errors.OgiveWarning")

TABLE = {
    "id": ["007", "7", None],
    "x": [1.2345678912345e-11, 2.0, None],
    "n": [1, -2, 3],
    "day": [date(2024, 1, 5), None, date(2024, 3, 4)],
    "at": [datetime(2024, 1, 5, 13, 30), datetime(2024, 1, 6), None],
}


def values(table):
    return {name: table.column(name).to_list() for name in table.columns}


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("writer", ["parquet", "ipc", "ipc_stream", "ndjson", "json", "csv"])
def test_the_format_is_told_by_content(tmp_path, writer):
    getattr(pl.DataFrame(TABLE), f"write_{writer}")(tmp_path / "data[1].txt")
    assert values(read(tmp_path / "data[1].txt")) == TABLE


@pytest.mark.parametrize("writer", ["parquet", "ipc", "ndjson", "excel"])
def test_a_file_cut_short_is_a_short_error(tmp_path, writer):
    path = tmp_path / "t.bin"
    getattr(pl.DataFrame(TABLE), f"write_{writer}")(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(OgiveError, match=r"t\.bin"):
        values(read(path))


def test_a_sheet_with_a_title_and_margins(tmp_path):
    rows = [[], ["Report"], [], *([None, *row] for row in [list(TABLE), *zip(*TABLE.values(), strict=True)])]
    table = read(save_workbook(tmp_path / "t.xlsx", data=rows))
    assert values(table) == TABLE
    assert table.where(0) == "row 5"


def test_a_late_word_in_a_sheet_is_reported(tmp_path):
    rows = [["x", "clock"], *([number, time(6, 30)] for number in range(1200)), ["call us", time(7)]]
    table = read(save_workbook(tmp_path / "t.xlsx", data=rows))
    assert table.column("clock")[0] == 6.5
    with pytest.raises(OgiveError, match='row 1,202 holds "call us"'):
        table.column("x")


def test_choosing_a_sheet(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", About=[["a"], [1]], Data=[["b"], [1], [2]], Empty=[])
    with pytest.warns(OgiveWarning, match=r"data\.sheet"):
        assert read(path).columns == ["b"]
    assert read(path, ReadOptions(sheet="about")).columns == ["a"]
    with pytest.raises(OgiveError, match='Did you mean "Data"'):
        read(path, ReadOptions(sheet="Date"))
    with pytest.raises(OgiveError, match="is empty"):
        read(path, ReadOptions(sheet="3"))


def test_a_far_off_cell_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ZZ100000"] = "x", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(OgiveError, match="nearly all empty"):
        read(tmp_path / "t.xlsx")


def test_a_partitioned_folder(tmp_path):
    folder = tmp_path / "run=1" / "data"
    for shop, part, x in [("07", 10, 2.5), ("07", 2, 1), ("a%20b", 0, 3)]:
        (folder / f"shop={shop}").mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"x": [x]}).write_parquet(folder / f"shop={shop}" / f"part-{part}.parquet")
    (folder / "_SUCCESS").touch()
    assert values(read(folder)) == {"x": [1, 2.5, 3], "shop": ["07", "07", "a b"]}
    pl.DataFrame({"y": [1]}).write_parquet(folder / "other.parquet")
    with pytest.raises(OgiveError, match="same columns"):
        read(folder)


def test_a_folder_gives_all_its_rows_whatever_the_files_are_called_and_wherever_they_lie(tmp_path):
    for name in ("data", "other"):
        (tmp_path / name).mkdir()
    for x, name in enumerate(["data/a.parquet", "data/b.parquet.gzip", "data/c.snappy", "other/d.pq"]):
        labels = {"__index_level_0__": [7]} if x == 1 else {}
        pl.DataFrame({"x": [x]} | labels).write_parquet(tmp_path / name)
    pl.DataFrame().write_parquet(tmp_path / "data" / "0.parquet")
    (tmp_path / "data" / "notes.txt").write_text("x\n9\n")
    (tmp_path / "data" / "later").symlink_to(tmp_path / "other")
    (tmp_path / "other" / "back").symlink_to(tmp_path / "data")
    assert values(read(tmp_path / "data")) == {"x": [0, 1, 2, 3]}


NOON = pl.Series([datetime(2020, 1, 1, 12)])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (NOON, [1577880000]),
        (NOON.dt.date(), [20200102]),
        ([timedelta(seconds=5)], [5]),
        (NOON, NOON.dt.replace_time_zone("Asia/Tokyo")),
    ],
)
def test_files_that_disagree_on_a_type_are_named_unless_one_is_blank(tmp_path, first, second):
    pl.DataFrame({"when": first}).write_parquet(tmp_path / "b.parquet")
    pl.DataFrame({"when": second}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(OgiveError, match=r'"when".* in a\.parquet, but .* in b\.parquet'):
        read(tmp_path)
    pl.DataFrame({"when": second}).clear(1).write_parquet(tmp_path / "a.parquet")
    assert values(read(tmp_path)) == {"when": [None, *values(read(tmp_path / "b.parquet"))["when"]]}


def test_json_lines(tmp_path):
    path = tmp_path / "t.jsonl"
    records = [{"a": 1, "in": {"b": "x"}}, {"a": float("nan")}, {"a": "2.5", "late": True}]
    path.write_text("# export\n" + "\n\n".join(map(json.dumps, records)))
    assert values(read(path)) == {"a": [1, None, 2.5], "in.b": ["x", None, None], "late": [None, None, 1]}
    path.write_text('{"a": 1}\n{"a": }\n')
    with pytest.raises(OgiveError, match="line 2"):
        read(path)
    path.write_text('{"a": ' + "[" * 100_000)
    with pytest.raises(OgiveError, match="nested"):
        read(path)


def test_matrices(tmp_path):
    matrix = np.array([[1, np.nan], [3, 4]], dtype=">f4")
    np.save(tmp_path / "m.npy", matrix)
    assert values(read(matrix)) == values(read(tmp_path / "m.npy")) == {"0": [1, 3], "1": [None, 4]}
    np.save(tmp_path / "objects.npy", np.array([[{}]], dtype=object))
    with pytest.raises(OgiveError, match="array of numbers"):
        read(tmp_path / "objects.npy")
    with pytest.raises(OgiveError, match="shape"):
        read(np.zeros((2, 2, 2)))


def test_pandas_frames():
    times = pd.date_range("2024-03-31 01:00", periods=2, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame(
        {
            2024: pd.array([1, None], dtype="Int64"),
            "level": pd.Categorical([10, None], categories=[5000, 10]),
            "mixed": [1, "2.5"],
            "text": ["a", None],
            "month": pd.period_range("2024-01", periods=2, freq="M"),
        },
        index=times,
    )
    table = read(frame)
    assert values(table) == {
        "index": list(times.to_pydatetime()),
        "2024": [1, None],
        "level": ["10", None],
        "mixed": [1, 2.5],
        "text": ["a", None],
        "month": [datetime(2024, 1, 1), datetime(2024, 2, 1)],
    }
    result = like(table.original().select("index", "text"), frame, keep_index=True)
    assert result.index.equals(times)
    assert list(result["index"]) == list(times)
    assert str(result["index"].dt.tz) == "Europe/Berlin"
    assert isinstance(like(table.original(), "a.csv"), pl.DataFrame)


def test_pandas_needs_no_pyarrow_and_reading_needs_no_torch():
    script = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd
from ogive.files import like, read
frame = pd.DataFrame({"a": ["x", "y"] * 1000, "b": pd.Categorical(["u", "v"] * 1000)})
assert like(read(frame).original(), frame).to_dict("list") == frame.to_dict("list")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_wide_parquet_file_is_read_in_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(_stored, "_CELLS_AT_ONCE", 14)
    columns = {f"c{n}": [n, -n] for n in range(150)}
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    assert values(read(tmp_path / "t.parquet")) == columns
