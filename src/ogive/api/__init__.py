"""`fit`, `check`, the timing of a config, and the scikit-learn estimator."""
