"""The pretrained forecaster. See docs/prior.md."""

from ogive.nn.prior.network import WEIGHTS, Layers, Outlook, Prior
