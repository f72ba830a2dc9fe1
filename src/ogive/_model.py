"""Pickles of format 1 name this function."""

from ogive.model.model import _unpickled

__all__ = ["_unpickled"]
