"""The warning of a column that gives the target away."""

import re
import warnings

import numpy as np
import polars as pl
import pytest

import ogive

ROWS = 2000
RANDOM = np.random.default_rng(0)
A, B, E = RANDOM.normal(size=(3, ROWS))
TARGETS = {
    "real": 20 + A + E,
    "amount": np.exp(2 + A + E),
    "count": RANDOM.poisson(np.exp(A)),
    "yes or no": (A + E > 0).astype(int),
    "mostly zero": (A + E > 2.2) * np.exp(5 + B),
}
each_target = pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)


def named(columns, **keys):
    with warnings.catch_warnings(record=True, action="always") as caught:
        ogive.TableDataModule(pl.DataFrame(columns), target="y", **keys).prepared  # noqa: B018
    return re.findall(r'column "(\w+)" gives the target "y" away', " ".join(str(each.message) for each in caught))


@each_target
def test_monotone_copies_are_named(y):
    copies = {
        "fee": 0.025 * y,
        "log": -np.log1p(y),
        "rounded": np.round(y / y.std()),
        "gappy": np.where(B > 0, y, np.nan),
        "band": np.char.add("band ", np.searchsorted(np.quantile(y, [0.3, 0.6, 0.97]), y).astype(str)),
    }
    assert named({"a": A, "b": B, "y": y} | copies) == list(copies)


@each_target
def test_a_row_number_is_named_only_in_a_sorted_file(y):
    assert named({"a": A, "row": np.arange(ROWS), "y": y}) == []
    assert named({"a": A, "row": np.arange(ROWS), "y": np.sort(y)}) == ["row"]
    assert named({"a": A, "row": np.arange(ROWS), "y": np.sort(y)}, time="row") == []


def test_a_rare_outcome_is_given_away_by_a_label_or_a_blank():
    random = np.random.default_rng(0)
    y, a = random.random(100_000) < 0.0005, random.normal(size=100_000)
    columns = {"a": a, "status": np.where(y, "closed", "open"), "refund": np.where(y, a, np.nan), "y": y}
    assert named(columns) == ["status", "refund"]


def test_strong_effects_and_many_levels_are_no_leaks():
    group, id_ = RANDOM.integers(4, size=ROWS), RANDOM.integers(ROWS, size=ROWS)
    columns = {"a": A, "group": group, "shop": np.char.add("s", group.astype(str)), "id": id_}
    for y in (A + 0.1 * E, 20 * group + E, (A + 0.3 * E > 0), (A > 2) | (E > 0)):
        assert named(columns | {"rare": A > 2, "y": y}, categorical=["id"]) == []
    assert named({"a": A, "y": 2 * A}) == []


@pytest.mark.parametrize("rows", [4, 8, 14, 25, 60])
def test_few_rows_do_not_line_up_by_chance(rows):
    noise = np.random.default_rng(rows).normal(size=(100, rows))
    columns = {f"x{place}": column for place, column in enumerate([*noise, *(noise > 1)])}
    for y in (E[:rows], np.arange(rows) % 2, np.arange(rows) < 2):
        assert named(columns | {"y": y}, test=0) == []
