"""Time series: a regular grid that is stored once, and windows gathered from it."""

from ogive.data.series.prepare import SeriesDataModule
from ogive.encoding.series.codec import SeriesCodec
from ogive.encoding.series.options import SeriesOptions

__all__ = ["SeriesCodec", "SeriesDataModule", "SeriesOptions"]
