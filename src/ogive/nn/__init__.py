"""Layers that plugins share."""

from ogive.nn.features import Embeddings, Features, Periodic, soft_clip
from ogive.nn.recurrent import GRU, LSTM
from ogive.nn.tabular import Activation, TableNet

__all__ = ["Activation", "TableNet", "GRU", "LSTM", "Embeddings", "Features", "Periodic", "soft_clip"]
