"""A head gives meaning to a network's last layer: how wide it is, its loss, and the distribution it stands for."""

from ogive.heads._base import Head
from ogive.heads._counts import count_below, log_mass, tabulated
from ogive.heads._discrete import NEVER, Bernoulli, Discrete, Hurdle, NegBin, Poisson, exposed_log_odds, log_loss
from ogive.heads._location_scale import Normal, StudentT
from ogive.heads._multinomial import Multinomial
from ogive.heads._point import Point
from ogive.heads._rising import Anchored, Bernstein, Quantile

__all__ = [
    "Anchored",
    "Bernoulli",
    "Bernstein",
    "Head",
    "Multinomial",
    "NegBin",
    "Normal",
    "Point",
    "Poisson",
    "Quantile",
    "StudentT",
]
