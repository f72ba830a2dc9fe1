"""Roles, fitted encoders, splits, rows, windows and the DataModules."""
