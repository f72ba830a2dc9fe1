from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from torch import nn

from ogive.core import OgiveError
from ogive.core.arguments import Count, Share, converted


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        (1e3, Count, 1000),
        (np.int64(3), Count, 3),
        (2, float, 2.0),
        (2024, str, "2024"),
        (Path("a"), str, "a"),
        ("a", Sequence[str], ("a",)),
        ("a", list[str], ["a"]),
        (None, Sequence[str], ()),
        ([1, 2], Sequence[int], (1, 2)),
        ([1, 2], list[int], [1, 2]),
        (32, Count | Sequence[float], 32),
        (0.5, Count | float | None, 0.5),
        ("relu", nn.Module, "relu"),
        ("a", Path, "a"),
        (float("inf"), float | None, float("inf")),
        ([1.5, 2], tuple[int, int], (1.5, 2)),
        (1, Annotated[int, {"help": "x"}], 1),
        ("relu", Callable, "relu"),
    ],
)
def test_values_take_their_declared_type(value, hint, expected):
    assert repr(converted(value, hint, "key")) == repr(expected)


@pytest.mark.parametrize(
    ("value", "hint", "wanted"),
    [
        (True, int, "a whole number"),
        (1.5, int, "a whole number"),
        ("3", float, "a number"),
        (float("nan"), float, "a number"),
        ("yes", bool, "true or false"),
        (0, Count, "1 or more"),
        (1, Share, "below 1"),
        ("c", Literal["a", "b"], "one of a, b"),
        ([8, "x"], Sequence[int], "a whole number"),
        ("x", Sequence[int], "a whole number"),
    ],
)
def test_a_wrong_value_is_told_what_it_should_be(value, hint, wanted):
    with pytest.raises(OgiveError, match=f"^key must be {wanted}, not "):
        converted(value, hint, "key")
