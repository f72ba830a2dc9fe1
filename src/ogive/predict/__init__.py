"""Members, their mix, calibration, a `Distribution`. It knows nothing of training."""

from ogive.predict import grid, stacking
from ogive.predict.calibration import Calibration, Sample, has_spread, linear_correction
from ogive.predict.copula import Copula
from ogive.predict.dependence import Dependence, Scores
from ogive.predict.distribution import Distribution, valid_levels
from ogive.predict.forecaster import Forecaster
from ogive.predict.forms import Counts, Draws, Form, Knots, Rounded, WithZeros, YesNo
from ogive.predict.local import Local
from ogive.predict.passes import chunks, in_order, sample_of
