import re
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ogive.core import Spec
from ogive.data import Fan, ForecastTask
from ogive.drawing import chart
from ogive.report import plots
from ogive.report.facts import EmbeddingMap, Facts, Importance, Outcomes
from ogive.report.page import page


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def page_with(name, columns=1):
    values, names = np.linspace(0.1, 0.9, 5), [name + " " * at for at in range(columns)]
    facts = Facts(
        target=name,
        task=ForecastTask(Spec(lookback=4, horizon=1)),
        summary=name,
        judged_on="test",
        scores={"crps": 1.5, "coverage90": 0.875},
        baseline={"crps": 2.0},
        history=[{"step": 1, "train/loss": 1.0}],
        outcomes=Outcomes(values, values, values, np.ones(5)),
        roles=dict.fromkeys(names, name),
        warnings=names,
        settings={name: name},
        fans=[Fan(name, np.arange(5), values, values[None])],
        importance=[Importance(column, 1.0, 0.1) for column in names],
        maps=[EmbeddingMap(name, [name, "other"], np.eye(2), 1_000_000)],
        notes={"importance": name, "maps": name},
    )
    return page(facts)


@pytest.mark.parametrize(
    "name", ["<script>alert(1)</script>", '" onload="x', "$x^2$ &amp; {0}", "価格 سعر", "</svg><img>"]
)
def test_users_text_stays_text(name):
    plain, parsed = Parsed(page_with("plain")), Parsed(page_with(name))
    assert (parsed.tags, parsed.attributes) == (plain.tags, plain.attributes)
    assert sum(name in text for text in parsed.texts) >= sum("plain" in text for text in plain.texts) - 1  # one is cut


def test_the_page_loads_nothing_and_states_the_result():
    page = page_with("y")
    assert not {"src", "href"} & Parsed(page).attributes
    assert not re.search(r"<script|url\(|@import", page)
    assert "25% lower than the baseline's, and its 90% intervals hold 87.5%" in "".join(Parsed(page).texts)


def test_long_and_unprintable_names_and_many_columns_stay_small():
    assert len(page_with("\ud800\x00" + "x" * 100_000, columns=200).encode()) < 500_000


def test_coverage_counts_weights():
    outcomes = Outcomes(None, None, np.array([0.01, 0.1, 0.5, 0.8]), np.array([1, 2, 3, 4]))
    np.testing.assert_allclose(plots.coverage(outcomes, np.array([0.5, 0.9])), [0.3, 0.9])


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(-1e100, 1e100), st.floats(0, 1e100))
def test_ticks_are_few_distinct_and_true(low, width):
    limits = chart.span([low, low + width])
    found = chart.ticks(limits, 5)
    assert 2 <= len(set(found.values())) == len(found) <= 7
    for value, label in found.items():
        assert float(label.replace(",", "")) == pytest.approx(value, rel=0, abs=0.01 * (limits[1] - limits[0]))
