"""Frames to files."""

from pathlib import Path

import polars as pl

from ogive._atomic import replacing


def check_writable(path: str | Path) -> None:
    pass


def write(frame: pl.DataFrame, path: str | Path, escape: bool = True) -> None:
    with replacing(Path(path)) as scratch:
        frame.write_parquet(scratch) if scratch.suffix == ".parquet" else frame.write_csv(scratch)
