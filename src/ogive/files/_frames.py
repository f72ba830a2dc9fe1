"""Frames in memory."""

from typing import Any

import polars as pl


def like(frame: pl.DataFrame, source: Any, keep_index: bool = False) -> Any:
    return frame.to_pandas() if type(source).__module__.startswith("pandas") else frame
