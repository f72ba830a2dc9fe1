"""Writing predictions."""

import csv
import zipfile
from datetime import UTC, date, datetime

import openpyxl
import polars as pl
import pytest

from ogive.core.errors import OgiveError
from ogive.files import check_writable, read, write

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "{=1}", "https://example.org", "<r><t>x</t></r>"]


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".parquet", ".xlsx"])
def test_what_is_written_reads_back(tmp_path, suffix):
    frame = pl.DataFrame(
        {
            "id": ["007", 'a,"b"\nc'],
            "big": [2**62 + 1, None],
            "mean": [-1.25e-12, None],
            "day": [date(2024, 3, 4), date(1850, 1, 1)],
            "at": [datetime(2024, 3, 4, 5, 6), None],
            "zoned": [datetime(2024, 3, 4, 5, 6, tzinfo=UTC), None],
        }
    )
    write(frame, tmp_path / "new" / f"out{suffix}")
    table = read(tmp_path / "new" / f"out{suffix}")
    back = {name: table.column(name, "number" if name == "big" else None).to_list() for name in table.columns}
    assert back == frame.to_dict(as_series=False)


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    numbers = ["-5", "-1.234,5", "+1e-3", "---"]
    frame = pl.DataFrame({"=name": pl.Series([*FORMULAS[:6], *numbers], dtype=pl.Categorical), "x": -1})
    write(frame, tmp_path / "out.csv")
    expected = ["'=name", *("'" + text for text in FORMULAS[:6]), *numbers]
    assert [row[0] for row in rows_of(tmp_path / "out.csv")] == expected
    write(frame, tmp_path / "out.csv", escape=False)
    assert [row[0] for row in rows_of(tmp_path / "out.csv")] == ["=name", *FORMULAS[:6], *numbers]


def test_a_workbook_holds_no_formulas_or_links(tmp_path):
    write(pl.DataFrame({"=name": FORMULAS}), tmp_path / "out.xlsx", escape=False)
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *FORMULAS]]
    with zipfile.ZipFile(tmp_path / "out.xlsx") as archive:
        assert b"hyperlink" not in archive.read("xl/worksheets/sheet1.xml")


def test_a_workbook_keeps_like_names_and_infinities(tmp_path):
    frame = pl.DataFrame({"y": [float("-inf"), float("nan")], "Y": [True, None], "day": [date(2024, 3, 4)] * 2})
    write(frame, tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert rows == [("y", "Y", "day"), ("-inf", True, datetime(2024, 3, 4)), (None, None, datetime(2024, 3, 4))]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write(pl.DataFrame({"x": [1]}), tmp_path / "out.xlsx")
    with pytest.raises(OgiveError, match="1,048,575 rows"):
        write(pl.DataFrame({"x": pl.zeros(2**20, eager=True)}), tmp_path / "out.xlsx")
    assert [file.name for file in tmp_path.iterdir()] == ["out.xlsx"]
    assert read(tmp_path / "out.xlsx").height == 1


@pytest.mark.parametrize(("name", "message"), [("", "is a folder"), ("a.doc", r"\.parquet"), ("file/a.csv", "folder")])
def test_unwritable_paths(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(OgiveError, match=message):
        check_writable(tmp_path / name)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_names_are_never_patterns(tmp_path, suffix):
    columns = {"^a$": ["=x", "y"], "*": [1.5, 2.5], "a": [date(2024, 3, 4)] * 2}
    write(pl.DataFrame(columns), tmp_path / f"out{suffix}", escape=False)
    table = read(tmp_path / f"out{suffix}").take([0, 1])
    assert {name: table.column(name).to_list() for name in table.columns} == columns
    assert table.original().to_dict(as_series=False) == columns
