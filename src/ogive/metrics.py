"""Scores of quantile forecasts, as torchmetrics metrics."""

from ogive.scoring import CRPS, MAE, MASE, RMSE, Coverage, Pinball, WeightedQuantileLoss

__all__ = ["CRPS", "MAE", "MASE", "RMSE", "Coverage", "Pinball", "WeightedQuantileLoss"]
