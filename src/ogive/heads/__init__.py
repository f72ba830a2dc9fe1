"""A head gives meaning to a network's last layer: how wide it is, its loss, and the distribution it stands for."""

from ogive.heads._base import Head
from ogive.heads._point import Point
from ogive.heads._rising import Bernstein, Quantile

__all__ = ["Bernstein", "Head", "Point", "Quantile"]
