"""Metrics and baselines."""

from ogive.scoring import trust
from ogive.scoring.baselines import Baselines, Predictor
from ogive.scoring.differences import difference
from ogive.scoring.metrics import CRPS, MAE, MASE, RMSE, Coverage, Pinball, WeightedQuantileLoss
from ogive.scoring.own import checked_metrics, own_scores
from ogive.scoring.scores import Chunks, Judgement, judge, scorable, uncensored_weights
from ogive.scoring.seasonal import repeated, seasonal_naive
from ogive.scoring.trust import Group
