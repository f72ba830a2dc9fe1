"""The exceptions that training raises and catches."""

from ogive.core import OgiveError


class Diverged(OgiveError):
    """Training has left the weights beyond use."""


class Differs(Exception):
    """A faster way of running would not train the network as its file says. The message says how."""
