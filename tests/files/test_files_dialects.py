"""A table written in a random dialect reads back as it was, and damage ends in a result or a short error."""

import csv
import gzip
import io
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ogive.core.errors import OgiveError
from ogive.files import read

NAMES = ["day", "Größe (m²)", "note", "count"]
words = st.text('abé ,;|"\n', max_size=6).map(lambda text: f"x{text}z")
rows = st.tuples(
    st.dates(date(1970, 1, 1), date(2060, 1, 1)),
    st.none() | st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    words,
    st.integers(0, 500),
)
dialects = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")]),
        "dates": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]),
        "missing": st.sampled_from(["", "NA", "n/a", "-", "NULL"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "above": st.sampled_from([[], [["Survey"]], [["Survey, final; v2"], []], [["By", "us"], ["Rows", "9"], []]]),
        "below": st.sampled_from([[], [[""] * 4], [[], ["Source: a survey"]]]),
        "padding": st.sampled_from(["", " "]),
        "margin": st.sampled_from([[], [""]]),
        "compressed": st.booleans(),
    }
)


def written(table, dialect):
    marks = dict(zip(map(ord, ".,"), dialect["marks"], strict=True))
    cells = [
        [day.strftime(dialect["dates"]), dialect["missing"] if x is None else f"{x:,.2f}".translate(marks), note, n]
        for day, x, note, n in table
    ]
    padded = [[f"{dialect['padding']}{cell}" for cell in row] + dialect["margin"] for row in [NAMES, *cells]]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect["separator"], quoting=dialect["quoting"], lineterminator="\n")
    writer.writerows([*dialect["above"], *padded, *dialect["below"]])
    content = text.getvalue().replace("\n", dialect["line_end"]).encode(dialect["encoding"])
    return gzip.compress(content) if dialect["compressed"] else content


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("dialects") / "t.csv"


@pytest.fixture
def seeded(request):
    """A few examples by default, and many with --slow."""
    count = 120 if request.config.getoption("--slow") else 15
    return settings(derandomize=True, deadline=None, database=None, max_examples=count)


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
def test_any_dialect_reads_back(path, seeded):
    @seeded
    @given(st.lists(rows, max_size=12), dialects)
    def check(table, dialect):
        table = [*table, (date(2024, 1, 31), 0.5, "xz", 1)]  # this row shows the order of day and month
        path.write_bytes(written(table, dialect))
        read_back = read(path)
        assert read_back.columns == NAMES
        assert list(zip(*(read_back.column(name).to_list() for name in NAMES), strict=True)) == table

    check()


@pytest.mark.filterwarnings("ignore::ogive.core.errors.OgiveWarning")
def test_damage_ends_in_a_result_or_a_short_error(path, seeded):
    @seeded
    @given(st.lists(rows, max_size=5), dialects, st.integers(0, 200), st.integers(0, 20), st.binary(max_size=4))
    def check(table, dialect, start, length, noise):
        content = written(table, dialect)
        path.write_bytes(content[:start] + noise + content[start + length :])
        with suppress(OgiveError):
            damaged = read(path)
            assert damaged.original().height == damaged.height
            for name in damaged.columns:
                with suppress(OgiveError):
                    assert len(damaged.column(name)) == damaged.height

    check()
