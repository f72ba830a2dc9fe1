"""Marks some of a test's cases as slow."""

import pytest


def slow(*values):
    """One case that runs only with --slow."""
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_except(cases, *default):
    """The cases, of which only the `default` ones run without --slow. A tuple holds a case's several values."""
    assert all(case in cases for case in default)
    return [case if case in default else slow(*(case if isinstance(case, tuple) else [case])) for case in cases]
