"""Members, mix, calibration, distribution."""
