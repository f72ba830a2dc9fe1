"""Finding the table in a text file."""

import bz2
import gzip
import lzma
import zipfile
from datetime import date

import pytest
from backports import zstd

from ogive.core.errors import OgiveError, OgiveWarning
from ogive.files import ReadOptions, _delimited, _limits, read

pytestmark = pytest.mark.filterwarnings("error::ogive.core.errors.OgiveWarning")

HEADER, ROWS = "day,city,price\n", "2024-01-05,Köln,1.5\n2024-01-06,Bonn,20\n2024-01-07,Essen,-3.25\n"
CLEAN = HEADER + ROWS
TABLE = {
    "day": [date(2024, 1, 5), date(2024, 1, 6), date(2024, 1, 7)],
    "city": ["Köln", "Bonn", "Essen"],
    "price": [1.5, 20, -3.25],
}


@pytest.fixture
def opened(tmp_path):
    def opened(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name, ReadOptions(**options))

    return opened


def values(table):
    return {name: table.column(name).to_list() for name in table.columns}


def numbered(header, first):
    return header + "".join(f"{number},{row}\n" for number, row in enumerate(ROWS.splitlines(), first))


SAME = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "aligned with spaces": "  " + CLEAN.replace(",", "   "),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "a false declaration": "# encoding: cp1252\n" + CLEAN,
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": zstd.compress(CLEAN.encode()),
    "joined gzip files": gzip.compress(HEADER.encode()) + gzip.compress(ROWS.encode()),
    "title": "Prices\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "title with commas": "Prices, by city, in 2024\n\n" + CLEAN,
    "title with commas over semicolons": "Prices, 2024\n" + CLEAN.replace(",", ";").replace(".", ","),
    "details above": "Exported,2024-02-01\nRows,3\n" + CLEAN,
    "group names above": "where,,what\n" + CLEAN,
    "comments": "# made today, by us, here\n" + CLEAN.replace("20\n", "20\n# a remark\n"),
    "header in a comment": "notes\n\n# " + HEADER + "\n" + ROWS,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("20\n", "20\n\n  \n,,\n") + ",,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after each row": HEADER + ROWS.replace("\n", ",\n"),
    "padding": CLEAN.replace(",", " , "),
    "quotes after padding": CLEAN.replace(",Bonn", ', "Bonn"'),
    "source below": CLEAN + "\nSource: the town hall\n",
    "long source below": CLEAN + "\nSource: halls of Köln, Bonn, Essen, and others\n",
    "details with commas": "Lat: 1.5, Lon: 2.5, Height: 3\n" + CLEAN,
    "kept as text for Excel": CLEAN.replace("Bonn", '="Bonn"'),
    "code fence": "```csv\n" + CLEAN + "```\n",
    "joined files": CLEAN.replace("20\n", "20\n" + HEADER),
    "pandas row numbers": numbered("," + HEADER, 0),
    "R row numbers": numbered(HEADER, 1),
}


@pytest.mark.parametrize("habit", SAME)
def test_untidy_text_reads_as_the_clean_file(opened, habit):
    assert values(opened(SAME[habit])) == TABLE


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (HEADER + ",,EUR\n" + ROWS, "2 header rows"),
        (HEADER + "-,-,-\n" + ROWS, "2 header rows"),
        (HEADER + "\u2013,,\u2014\n" + ROWS, "2 header rows"),
        (HEADER + "-,[name],-\n" + ROWS, "2 header rows"),
        (HEADER + "-,-,cents\n" + ROWS, "2 header rows"),
        (HEADER + "date,name,EUR\nTag,Stadt,Preis\n" + ROWS, "3 header rows"),
        (CLEAN + "Total,,18.25\n", "row 5 .* is a total"),
        (CLEAN + "checked by the office\n", "row 5 .* is a note"),
    ],
)
def test_rows_that_could_be_data_are_left_out_with_a_warning(opened, content, warning):
    with pytest.warns(OgiveWarning, match=warning):
        assert values(opened(content)) == TABLE


def test_last_rows_with_only_a_time_or_an_id_are_data(opened):
    assert opened(CLEAN + "2024-01-08,,\n").height == 4
    assert opened("id,y\na,1\nb,2\nc,\n").height == 3


def test_a_word_in_the_first_row_is_not_taken_for_a_unit(opened):
    with pytest.raises(OgiveError, match='row 2 holds "call us"'):
        opened("city,price\na,call us\nb,1\nc,2\nd,3\n").column("price")


def test_rows_are_numbered_as_in_a_spreadsheet(opened):
    table = opened("Prices\n\n" + CLEAN.replace("20\n", "20\n\n"))
    assert [table.where(row) for row in range(3)] == ["row 4", "row 5", "row 7"]
    assert table.take([2, 0]).take([0]).where(0) == "row 7"


def test_a_single_column(opened):
    assert values(opened("x\n1,5\n\n2,25\n")) == {"x": [1.5, None, 2.25]}
    assert values(opened('full name\nAnn Lee\n"Lee, Bo"\n')) == {"full name": ["Ann Lee", "Lee, Bo"]}


def test_lists_inside_cells_do_not_change_the_separator(opened):
    assert values(opened("id,tags\n1,a|b;c\n2,d|e;f\n3,g|h;i\n"))["tags"] == ["a|b;c", "d|e;f", "g|h;i"]


def test_years_are_names_but_measurements_are_data(opened):
    assert opened("land,2023,2024\na,5,6\nb,7,8\n").columns == ["land", "2023", "2024"]
    with pytest.warns(OgiveWarning, match="no header"):
        assert values(opened("5.1,3.5,a\n4.9,3.0,b\n")) == {"0": [5.1, 4.9], "1": [3.5, 3.0], "2": ["a", "b"]}
    assert opened("1,2\n3,4\n", header_row=0).height == 2


def test_header_row_overrules_and_is_suggested(opened):
    content = "a,b\nx,y\nu,v\n"
    with pytest.raises(OgiveError, match=r"data\.header_row=2"):
        opened(content).require("y", "data.target")
    assert values(opened(content, header_row=2)) == {"x": ["u"], "y": ["v"]}


def test_a_header_alone_has_no_rows(opened):
    assert values(opened(HEADER)) == {"day": [], "city": [], "price": []}


def test_repeated_names_are_numbered(opened):
    with pytest.warns(OgiveWarning, match="repeats"):
        assert values(opened("a,a,b\n1,2,3\n")) == {"a": [1], "a (2)": [2], "b": [3]}


def test_short_rows_are_reported(opened):
    with pytest.warns(OgiveWarning, match="fewer fields"):
        assert values(opened("a,b,c\n1,2\n3,4,5\n"))["c"] == [None, 5]


def test_stray_quotes_do_not_merge_rows(opened):
    assert values(opened('n,item\n1,5" disk\n2,box\n3,8" disk\n'))["item"] == ['5" disk', "box", '8" disk']


def test_blocks_end_outside_quotes(opened, monkeypatch):
    monkeypatch.setattr(_delimited, "_BLOCK_BYTES", 16)
    table = opened("n,text\n" + "".join(f'{n},"a\nb, ""{n}""\nc"\n\n' for n in range(30)))
    assert values(table) == {"n": list(range(30)), "text": [f'a\nb, "{n}"\nc' for n in range(30)]}
    assert table.where(29) == "row 60"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("word", ["°C", "£5", "€", "é", "ÅÄÖ", "Łódź", "東京"])
def test_short_unicode_text_is_never_taken_for_another_encoding(opened, word, encoding):
    assert values(opened(f"{word}|y\r\n0|12.7\r\n".encode(encoding))) == {word: [0], "y": [12.7]}


@pytest.mark.parametrize("rows", [0, 5000])
def test_windows_1252_is_announced_unless_named(opened, rows):
    content = ("name,n\n" + "plain,1\n" * rows + "Café €,2\n").encode("cp1252")
    with pytest.warns(OgiveWarning, match=r"Windows-1252.*data\.encoding"):
        assert opened(content).column("name")[-1] == "Café €"
    assert opened(content, encoding="cp1252").column("name")[-1] == "Café €"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_mark_is_announced_unless_named(opened, encoding):
    with pytest.warns(OgiveWarning, match=r"data\.encoding"):
        assert values(opened(CLEAN.encode(encoding))) == TABLE
    assert values(opened("city,n\nŁódź,1\n".encode(encoding), encoding=encoding)) == {"city": ["Łódź"], "n": [1]}


def test_another_encoding_is_suspected_and_can_be_named(opened):
    content = "город,n\nОмск,1\n".encode("cp1251")
    with pytest.warns(OgiveWarning, match=r"data\.encoding"):
        opened(content)
    assert values(opened(content, encoding="cp1251")) == {"город": ["Омск"], "n": [1]}


def test_zip_archives_hold_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("README.txt", "about")
        archive.writestr("data/t.csv", CLEAN)
    assert values(read(tmp_path / "t.zip")) == TABLE
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("u.csv", CLEAN)
    with pytest.raises(OgiveError, match="holds 2 files"):
        read(tmp_path / "t.zip")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (CLEAN.replace("Bonn", "Bonn, Süd"), {}, "row 3 of t.csv has 4 fields, but the header has 3"),
        ("a,b\n1,5,2\n2,5,3\n7,5,1\n", {}, "row 2 of t.csv has 3 fields"),
        (CLEAN.replace("Bonn", '"Bonn'), {}, "row 3 of t.csv opens a quote"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], {}, "cut short"),
        (b"\x89PNG" + bytes(range(32)) * 4, {}, "not a table"),
        ("名前、,n\n東京,1\n".encode("shift_jis"), {}, "data.encoding"),
        ("<!DOCTYPE html><p>Sign in", {}, "web page"),
        (CLEAN, {"header_row": 9}, "data.header_row=9"),
        (CLEAN, {"encoding": "klingon"}, "data.encoding"),
        (CLEAN, {"encoding": "ascii"}, "not valid ascii"),
        (CLEAN, {"separator": "::"}, "data.separator"),
        (CLEAN, {"decimal": "x"}, "data.decimal"),
    ],
)
def test_faults_are_named(opened, content, options, message):
    with pytest.raises(OgiveError, match=message):
        opened(content, **options)


def test_limits(opened, monkeypatch):
    with pytest.raises(OgiveError, match="100,001 columns"):
        opened("a," * 100_000 + "a\n")
    with pytest.raises(OgiveError, match="nearly all empty"):
        opened(",".join(f"c{n}" for n in range(1000)) + "\n" * 100_000)
    monkeypatch.setattr(_limits, "ANY_EXPANSION_BYTES", 1000)
    with pytest.raises(OgiveError, match="500 times its size"):
        opened(bz2.compress(b"1\n" * 100_000))
    monkeypatch.setattr(_limits, "MOST_FIELD_BYTES", 100)
    for rows_before in (0, 2000):
        with pytest.raises(OgiveError, match="field longer"):
            opened("a,b\n" + "1,x\n" * rows_before + "1," + "x" * 150 + "\n")


def test_paths_work_as_typed(tmp_path, monkeypatch):
    (tmp_path / "year=2019").mkdir()
    (tmp_path / "year=2019" / "größe [m²]*.csv").write_text("Sale Price,2024\n1,2\n", encoding="utf-8")
    monkeypatch.setenv("HOME", str(tmp_path))
    table = read("~/year=2019/größe [m²]*.csv")
    assert values(table) == {"Sale Price": [1], "2024": [2]}
    assert (table.find(" sale  PRICE"), table.find(2024), table.find("sale")) == ("Sale Price", "2024", None)
    with pytest.raises(OgiveError, match=r'no column "Sale Prize" \(data.target\). Did you mean "Sale Price"'):
        table.require("Sale Prize", "data.target")
    with pytest.raises(OgiveError, match=r"does not exist. Did you mean"):
        read("~/year=2019/größe [m²].csv")


def test_rows_of_data_that_resemble_units_or_totals_are_kept(opened):
    assert opened("a,b\nunk,unk\n1,2\n3,4\n5,6\n", na_values=["unk"]).height == 4
    assert opened("a,b\nlow,low\n" + "1,2\n" * 5 + "low,low\n" + "3,4\n" * 5).height == 12
    assert opened("brand,city,y\nEsso,a,1\nShell,b,2\nTotal,c,3\n").height == 3


@pytest.mark.parametrize("first", ["f,-,-", "m,-,-", "-,-,3", "-,NA,-"])
def test_a_first_row_with_dashes_and_a_value_is_data(opened, first):
    assert opened(f"sex,a,b\n{first}\n" + "m,1,2\n" * 6).height == 7


def test_a_doubtful_header_is_reported(opened):
    with pytest.warns(OgiveWarning, match=r"another table above row 5.*data\.header_row=1"):
        assert opened("a,b\n1,2\n3,4\n\nx,y\n5,6\n7,8\n9,0\n").columns == ["x", "y"]
    with pytest.warns(OgiveWarning, match=r"data\.header_row=0"):
        assert opened("10,20,35\n4,5,6\n").height == 1
