"""A model's components, the frozen ensemble of them, and how it is weighted and calibrated on held-out examples."""

from ogive.ensemble.component import Component, Fold, TrainedRun, examples_at_once, folds_of, predictions
from ogive.ensemble.dependence import correlation_between, dependence_of, held_out_scores
from ogive.ensemble.ensemble import Ensemble
from ogive.ensemble.kinds import COMPONENT_KEYS, KINDS, fit_components, inherited_keys
from ogive.ensemble.members import Member, Members, variants_of
from ogive.ensemble.stacking import stacked_and_calibrated, uncalibrated
