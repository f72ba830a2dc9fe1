"""Gathers what a codec has encoded."""

import torch

from ogive.data import source_of


def gathered(data, examples):
    return source_of(data.prepared.codec, examples.arrays).gather(torch.from_numpy(examples.index))


def restored(data, examples, scaled):
    return source_of(data.prepared.codec, examples.arrays).restore(torch.from_numpy(examples.index), scaled)
