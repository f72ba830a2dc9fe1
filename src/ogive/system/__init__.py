"""Atomic writes, locks, signals, ranks, the console and the cache folder."""
