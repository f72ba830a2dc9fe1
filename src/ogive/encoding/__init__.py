"""Frames to arrays and back."""
