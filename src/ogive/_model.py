"""Pickles of format 1 name this function."""

from ogive.model import unpickled as _unpickled

__all__ = ["_unpickled"]
