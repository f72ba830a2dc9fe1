"""Metrics and baselines."""

from ogive.scoring.baselines import baseline_scores
from ogive.scoring.metrics import CRPS, MAE, MASE, RMSE, Coverage, Pinball, WeightedQuantileLoss
from ogive.scoring.scores import Chunks, scores
