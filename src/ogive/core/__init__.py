"""Spec, Rows, Windows, the errors, and typed arguments."""
