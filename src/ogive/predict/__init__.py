"""From a network's numbers to a distribution: stacking, calibration and the forms."""

from ogive.predict import grid, stacking
from ogive.predict.arrays import Tensors, Units, inputs_of_arrays, units_of_arrays
from ogive.predict.calibration import Calibration, Limits, LinkCorrection, has_spread
from ogive.predict.distribution import Distribution, FormReader
from ogive.predict.familiar import Familiar, doubted
from ogive.predict.forms import Classes, Counts, Form, Knots, Rounded, SteadilyRounded, WithZeros, YesNo
from ogive.predict.held_out import HeldOut
from ogive.predict.local import Local
