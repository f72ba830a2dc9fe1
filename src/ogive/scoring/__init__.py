"""Distributions, calibration, metrics and baselines."""
