"""Metrics and baselines."""

from ogive.scoring import regression, trust
from ogive.scoring.baselines import Baselines, Predictor
from ogive.scoring.censoring import Scorable, scorable, uncensored_weights
from ogive.scoring.differences import difference
from ogive.scoring.metrics import CRPS, MAE, MASE, RMSE, Coverage, Pinball, WeightedQuantileLoss
from ogive.scoring.scores import Chunks, Judgement, capped, judge, raw_ensemble_scores
from ogive.scoring.trust import Group
from ogive.scoring.user_metrics import checked_metrics, own_scores
