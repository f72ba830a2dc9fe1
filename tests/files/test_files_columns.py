"""The types of columns."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from ogive.core.errors import OgiveError, OgiveWarning
from ogive.files import ReadOptions, read

pytestmark = pytest.mark.filterwarnings("error::ogive.core.errors.OgiveWarning")


@pytest.fixture
def table(tmp_path):
    def table(cells, other=None, separator=",", habits=None, **options):
        frame = pl.DataFrame({"x": cells, "other": other or ["a"] * len(cells)})
        frame.write_csv(tmp_path / "t.csv", separator=separator)
        return read(tmp_path / "t.csv", ReadOptions(**options), habits)

    return table


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", " 2 ", "+3"], [1, 2, 3]),
        (["-.18", "1e3", "inf"], [-0.18, 1000, np.inf]),
        (["1,5", "1.234,25", "1.000"], [1.5, 1234.25, 1000]),
        (["1,234.5", "2,000", "12,34,567"], [1234.5, 2000, 1234567]),
        (["1\xa0234,5", "7"], [1234.5, 7]),
        (["1'234.5", "7"], [1234.5, 7]),
        (["−5", "(2.5)", "3-", "１２"], [-5, -2.5, -3, 12]),
        (["$1,200.50", "-$3", "7"], [1200.5, -3, 7]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["80 m²", "65 m²"], [80, 65]),
        (["True", "FALSE"], [1, 0]),
        (["18.00.00", "6:30 PM", "12:15 am"], [18, 18.5, 0.25]),
        (["1", "NA", "n/a", "---", "***", "?", "NaN", None, "None", "2"], [1, *[None] * 8, 2]),
        (["9007199254740993", "NA"], [9007199254740993, None]),
        (["NA", "-"], [None, None]),
    ],
)
@pytest.mark.parametrize("kind", [None, "number"])
def test_numbers(table, cells, numbers, kind):
    assert table(cells).column("x", kind).to_list() == numbers


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_mark_is_settled_by_the_key_the_file_or_the_habits(table, cell, separator):
    point, comma = (1234, 1.234) if "," in cell else (1.234, 1234)
    with pytest.raises(OgiveError, match=rf'"x".*"{cell}" \(row 2\).*data\.decimal'):
        table([cell], separator=separator).column("x")
    assert table([cell], separator=separator, decimal="point").column("x")[0] == point
    assert table([cell], separator=separator, decimal=",").column("x")[0] == comma
    assert table([cell], ["2.5"], separator).column("x")[0] == point
    fitted = table(["2,5"], separator=separator)
    fitted.column("x")
    habits = json.loads(json.dumps(fitted.habits()))
    assert table([cell], separator=separator, habits=habits).column("x")[0] == comma
    assert table(["2.5"], separator=separator, habits=habits).column("x")[0] == 2.5


def test_a_point_is_decimal_in_a_comma_separated_file(table):
    assert table(["1.234"], habits={"x": "number , "}).column("x")[0] == 1.234


@pytest.mark.parametrize("stray", ["call us", "5k", "3 kg", "1,25", "<0.1"])
@pytest.mark.parametrize("kind", [None, "number"])
def test_a_stray_word_is_reported_with_its_row(table, stray, kind):
    cells = [f"{number}.5" for number in range(2000)]
    cells[1202] = cells[1500] = stray
    message = rf'"x" of t.csv is not numeric: row 1,204 holds "{stray}" \(2 such rows\).*na_values.*categorical'
    with pytest.raises(OgiveError, match=message):
        table(cells).column("x", kind)
    assert table(cells, na_values=[stray]).column("x", kind).null_count() == 2
    assert table(cells).column("other").n_unique() == 1


def test_numbers_never_become_categories_silently(table):
    for cells in (["1", "2", "3", *["low"] * 9], ["5 kg", "300 g", "2 lb"]):
        with pytest.warns(OgiveWarning, match="read as categories"):
            assert table(cells).column("x").to_list() == cells


def test_a_changed_unit_is_refused(table):
    fitted = table(["5 kg", "7 kg"])
    fitted.column("x")
    with pytest.raises(OgiveError, match='"300 g"'):
        table(["300 g"], habits=fitted.habits()).column("x", "number")


def test_missing_value_codes(table):
    cells = ["1,5", "-200,0", "2", "-200", "7"]
    assert table(cells, na_values=[-200]).column("x").to_list() == [1.5, None, 2, None, 7]
    with pytest.warns(OgiveWarning, match=r"data\.na_values=\[-200\]"):
        table(cells).column("x")
    assert table(["-200", "-190", "5", "100"]).column("x").count() == 4
    frame = pl.DataFrame({"x": pl.Series([-99.9, 1], dtype=pl.Float32), "y": pl.Series([1, 2], dtype=pl.UInt8)})
    typed = read(frame, ReadOptions(na_values=[-99.9, "2"]))
    assert [typed.column(name).to_list() for name in "xy"] == [[None, 1], [1, None]]
    assert typed.column("y", "text").to_list() == ["1", None]


def test_spreadsheet_errors_are_missing_with_a_warning(table):
    with pytest.warns(OgiveWarning, match="#DIV/0!"):
        assert table(["1", "#DIV/0!", "3"]).column("x").to_list() == [1, None, 3]


def test_ids_keep_their_zeros(table):
    ids = table(["007", "07", "7"], ["1.50", "2", "3"])
    assert ids.column("x").to_list() == ["007", "07", "7"]
    assert ids.original().to_dict(as_series=False) == {"x": ["007", "07", "7"], "other": ["1.50", "2", "3"]}
    assert table(["1" * 25, "1" * 24 + "2"]).column("x").n_unique() == 2
    assert table(["10", "11"], ["2024-01-05"] * 2).original().dtypes == [pl.Int64, pl.Date]


def test_a_level_is_the_same_however_it_is_stored(table):
    stored = [[10, 5000, -1], [10.0, 5000.0, -1.0], ["10", " 5000", "-1.0"]]
    for source in [*(pl.DataFrame({"x": cells}) for cells in stored), table(stored[1])]:
        assert read(source).column("x", "text").to_list() == ["10", "5000", "-1"]
    for source in (pl.DataFrame({"x": [True, False]}), table(["TRUE", "False"])):
        assert read(source).column("x", "text").to_list() == ["true", "false"]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [(["None", "brick", "NA", "", "-"], ["None", "brick", None, None, "-"]), (["NA", "EU", None], ["NA", "EU", None])],
)
def test_text_and_typed_sources_agree_on_missing_levels(table, cells, levels):
    fitted = table(cells)
    assert fitted.column("x").to_list() == read(pl.DataFrame({"x": cells})).column("x").to_list() == levels
    assert table(["NA"], habits=fitted.habits()).column("x", "text")[0] == levels[cells.index("NA")]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *[
            (cell, date(2024, 1, 31))
            for cell in [
                "2024-01-31",
                "2024/1/31",
                "31/01/2024",
                "1/31/24",
                "31.01.24",
                "31.1.2024",
                "31 Jan 2024",
                "31-JAN-24",
                "31JAN2024",
                "January 31st, 2024",
                "Wed, 31 Jan 2024",
                "31. Januar 2024",
                "2024年1月31日",
            ]
        ],
        *[
            (cell, date(2024, 4, 1))
            for cell in ["2024-04", "2024M04", "04/2024", "Apr 2024", "2024 Q2", "Q2-2024", "2024-W14"]
        ],
        ("2024-01-31T13:05:09.25", datetime(2024, 1, 31, 13, 5, 9, 250_000)),
        ("1/31/2024 1:05 PM", datetime(2024, 1, 31, 13, 5)),
        ("31.01.2024 24:00", datetime(2024, 2, 1)),
        ("2024-01-31 13:05:00-03:30", datetime(2024, 1, 31, 16, 35, tzinfo=UTC)),
        ("2024-01-31T13:05:00Z", datetime(2024, 1, 31, 13, 5, tzinfo=UTC)),
    ],
)
def test_times(table, cell, expected):
    for kind in (None, "time"):
        assert table([cell, "NA", cell]).column("x", kind).to_list() == [expected, None, expected]


@pytest.mark.parametrize(
    ("number", "date_format", "expected"),
    [
        (20240131, None, date(2024, 1, 31)),
        (2024013123, None, datetime(2024, 1, 31, 23)),
        (202404, None, date(2024, 4, 1)),
        (2024, None, 2024),
        (3.0, None, 3),
        (1706706300, None, 1706706300),
        (1706706300, "%s", datetime(2024, 1, 31, 13, 5)),
        (45322, "excel", date(2024, 1, 31)),
        (2024, "%Y", date(2024, 1, 1)),
        (31012024, "%d%m%Y", date(2024, 1, 31)),
    ],
)
def test_numbers_as_times(table, number, date_format, expected):
    for source in (table([number], date_format=date_format), pl.DataFrame({"x": [number]})):
        assert read(source, ReadOptions(date_format=date_format)).column("x", "time").to_list() == [expected]


def test_an_ambiguous_date_is_settled_by_the_key_the_file_or_the_habits(table):
    with pytest.raises(OgiveError, match=r'"x".*"03/04/2024" \(row 3\).*data\.date_format=%d/%m/%Y'):
        table(["01/01/2024", "03/04/2024"]).column("x")
    assert table(["03/04/2024"], date_format="%m/%d/%Y").column("x")[0] == date(2024, 3, 4)
    assert table(["03/04/2024 10:00"], date_format="%m/%d/%Y").column("x")[0] == datetime(2024, 3, 4, 10)
    assert table(["2024-04-03"], date_format="%m/%d/%Y").column("x")[0] == date(2024, 4, 3)
    assert table(["03/04/2024"], ["25/04/2024"]).column("x")[0] == date(2024, 4, 3)
    fitted = table(["03/04/2024", "13/04/2024"])
    assert fitted.take(np.array([0])).column("x").to_list() == [date(2024, 4, 3)]
    assert table(["03/04/2024"], habits=fitted.habits()).column("x")[0] == date(2024, 4, 3)
    assert table(["03/04/2024", "03/24/2024"], habits=fitted.habits()).column("x")[0] == date(2024, 3, 4)


@pytest.mark.parametrize(
    ("cells", "date_format", "message"),
    [
        (["2024-01-31", "2024-02-30"], None, 'row 3 holds "2024-02-30"'),
        (["13/01/2024", "14/01/2024", "01/15/2024"], None, 'row 4 holds "01/15/2024"'),
        (["03/04/2024", "03/24/2024"], "%d/%m/%Y", 'row 3 holds "03/24/2024"'),
        (["2024-01-31 10:00+01:00", "2024-01-31 11:00"], None, "offset"),
        (["1", "2.5"], None, 'row 3 holds "2.5"'),
        (["31|01"], "%Q", "data.date_format"),
    ],
)
def test_faulty_times(table, cells, date_format, message):
    with pytest.raises(OgiveError, match=message):
        table(cells, date_format=date_format).column("x", "time")


def test_a_date_and_an_hour_make_one_time(table):
    def joined(dates, hours):
        both = table(dates, hours)
        both.add_hours("x", "other")
        return both.column("x")

    for hours in (["18.00.00", "24:00"], [18, 24]):
        assert joined(["2024-01-31"] * 2, hours).to_list() == [datetime(2024, 1, 31, 18), datetime(2024, 2, 1)]
    with pytest.raises(OgiveError, match="row 2 holds 1800"):
        joined(["2024-01-31"], [1800])


def test_stored_types():
    frame = pl.DataFrame(
        {
            "nan": [np.nan],
            "flag": [True],
            "span": [timedelta(minutes=2)],
            "clock": [time(6, 30)],
            "money": [Decimal("1.25")],
            "level": pl.Series(["7"], dtype=pl.Categorical),
            "nothing": [None],
            "list": [[1, 2]],
        }
    )
    table = read(frame)
    assert [table.column(name)[0] for name in frame.columns[:-1]] == [None, 1, 120, 6.5, 1.25, "7", None]
    with pytest.raises(OgiveError, match=r"data\.drop"):
        table.column("list")


def test_day_numbers_are_pointed_out():
    frame = pl.DataFrame({"Sale date": [45322, 45323], "price": [45322, 45323]})
    with pytest.warns(OgiveWarning, match="date_format=excel"):
        read(frame).column("Sale date")
    table = read(frame, ReadOptions(date_format="excel"))
    assert [table.column(name)[0] for name in frame.columns] == [date(2024, 1, 31), 45322]


def test_codes_of_which_one_is_a_number_are_levels(table):
    with pytest.warns(OgiveWarning, match="read as categories"):
        assert table([*["0"] * 2000, "a", "b"]).column("x").n_unique() == 3
    assert table([*["true", "false"] * 10, "unsure"]).column("x").n_unique() == 3


@pytest.mark.parametrize(("cell", "form"), [("45385", "excel"), ("03042024", "%d%m%Y"), ("03/04/2024", "%d/%m/%Y")])
def test_a_given_format_is_remembered(table, cell, form):
    fitted = table([cell], date_format=form)
    fitted.column("x", "time")
    for later in (cell, "2024-04-03"):
        assert table([later], habits=fitted.habits()).column("x", "time")[0] == date(2024, 4, 3)


@pytest.mark.parametrize(
    "levels",
    [
        ["21", "26", "31", "36", "41", "46", "50plus", "below21"],
        ["<1", *map(str, range(1, 19)), ">18"],
        ["1", "2", "3", "4", "5 plus"],
        ["0", "1", "2", "3-5", "6-10", "11+"],
        ["<0.5", "0.5", "1.5", "2.5"],
        ["< 1 year", "1 year", *(f"{years} years" for years in range(2, 10)), "10+ years"],
        [*map(str, range(9)), "many"],
    ],
)
@pytest.mark.parametrize("repeats", [5, 499])
def test_a_scale_with_a_tenth_of_words_is_a_category(table, levels, repeats):
    assert table(levels * repeats).column("x").to_list() == levels * repeats


def test_a_few_rows_of_a_scale_are_a_category_with_a_warning(table):
    with pytest.warns(OgiveWarning, match="read as categories"):
        assert table(["21", "26", "50plus"]).column("x").to_list() == ["21", "26", "50plus"]


@pytest.mark.parametrize(("distinct", "rows", "words"), [(3000, 30_000, 5000), (27, 27, 4), (5, 200, 20)])
def test_words_among_many_numbers_or_few_words_stay_an_error(table, distinct, rows, words):
    with pytest.raises(OgiveError, match=r'"call us".*na_values'):
        table([str(100 + row % distinct) for row in range(rows)] + ["call us"] * words).column("x")
