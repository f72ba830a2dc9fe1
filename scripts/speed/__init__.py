"""The contenders of bench_speed.py."""
