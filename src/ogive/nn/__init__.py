"""Layers that plugins share."""

from ogive.nn.features import Embeddings, Features, soft_clip
from ogive.nn.forecast import SERIES_DEFAULTS, SeriesDecoder
from ogive.nn.prior import Prior, is_pretrained
from ogive.nn.recurrent import GRU, LSTM
from ogive.nn.steps import AheadFeatures, StepFeatures
from ogive.nn.tabular import TABLE_DEFAULTS, TableNet

__all__ = [
    "GRU",
    "LSTM",
    "SERIES_DEFAULTS",
    "TABLE_DEFAULTS",
    "AheadFeatures",
    "Embeddings",
    "Features",
    "Prior",
    "SeriesDecoder",
    "StepFeatures",
    "TableNet",
    "soft_clip",
]
