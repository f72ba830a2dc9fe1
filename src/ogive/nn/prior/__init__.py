"""The pretrained forecaster. See docs/prior.md."""

from ogive.nn.prior.network import Layers, Network, Outlook
from ogive.nn.prior.tuning import WEIGHTS, Prior, is_pretrained
