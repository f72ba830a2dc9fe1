"""Atomic writes, signals, ranks, the console, folders, and the private names of torch."""
