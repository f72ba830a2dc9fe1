"""From a network's numbers to a distribution: stacking, calibration, the forms and the copula."""

from ogive.predict import grid, stacking
from ogive.predict.arrays import Tensors, Units, inputs_of_arrays, units_of_arrays
from ogive.predict.calibration import Calibration, Limits, LinkCorrection, has_spread
from ogive.predict.copula import Copula
from ogive.predict.dependence import Dependence, NormalScores
from ogive.predict.distribution import Distribution
from ogive.predict.familiar import Familiar, doubted
from ogive.predict.forms import Classes, Counts, Draws, Form, Knots, Rounded, SteadilyRounded, WithZeros, YesNo
from ogive.predict.held_out import HeldOut
from ogive.predict.local import Local
