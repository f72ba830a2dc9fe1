"""Time series: a regular grid that is stored once, and windows gathered from it."""

from ogive.data.series.codec import SeriesCodec
from ogive.data.series.module import SeriesDataModule
from ogive.data.series.options import SeriesOptions

__all__ = ["SeriesCodec", "SeriesDataModule", "SeriesOptions"]
