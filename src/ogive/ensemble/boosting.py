"""Gradient boosting of oblivious trees (Prokhorenkova and others 2018), on columns that are put into bins."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.native import toolchain
from ogive.scoring import regression

DEPTH = 6
_BINS = 256
_RATE, _RIDGE = 0.1, 2.0  # the ridge is in units of curvature: rows for a number, and about 8 rows for a chance
_LONGEST_STEP = 2.0  # of a leaf, before the rate; a rare outcome's Newton step would overshoot
_PATIENCE = 40  # trees that do not improve on the held-out rows
_ROW_SHARE, _MOST_ROWS = 0.75, 6000  # that one tree sees
_COLUMN_SHARE, _MOST_COLUMNS = 0.35, 24  # that one level tries


class Binned(NamedTuple):
    """Columns as the numbers of their bins."""

    bins: np.ndarray  # [columns, rows] uint8
    edges: np.ndarray  # [columns, 256]; a value above edge i is in a higher bin than i
    tops: np.ndarray  # [columns] the highest bin

    @classmethod
    def of(cls, features: Tensor) -> "Binned":
        """Give the bins about equal shares of the rows. Edges lie between values, so rounding moves no row."""
        columns = features.T.numpy()
        edges = np.full((len(columns), _BINS), np.finfo(np.float32).max, np.float32)
        for edge, values in zip(edges, columns, strict=True):
            distinct = np.unique(values)
            ends = np.searchsorted(distinct, np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
            ends = np.arange(len(distinct) - 1) if len(distinct) <= _BINS else np.unique(ends[ends < len(distinct) - 1])
            edge[: len(ends)] = (distinct[ends] + distinct[ends + 1]) / 2
        bins = np.array([np.searchsorted(*pair) for pair in zip(edges, columns, strict=True)], np.uint8)
        return cls(bins, edges, bins.max(1).astype(np.int32))


class Boosted(NamedTuple):
    """A constant and T trees, whose sum is the linear predictor of each of K outputs."""

    constant: Tensor  # [K]
    columns: Tensor  # [T, DEPTH]
    edges: Tensor  # [T, DEPTH]
    leaves: Tensor  # [T, 2 ** DEPTH, K]


@functools.cache
def grower() -> Callable[..., None]:
    """Compile `native/trees.h`. Raises `NotCompilable` where there is no compiler."""
    function = toolchain.build('#include "trees.h"\n').grow

    def converted(argument: Any) -> Any:
        if isinstance(argument, np.ndarray):
            return ctypes.c_void_p(argument.ctypes.data)
        return ctypes.c_float(argument) if isinstance(argument, float) else argument

    return lambda *arguments: function(*map(converted, arguments))


def boost(binned: Binned, response: regression.Response, is_held: Tensor, most_trees: int, seed: int) -> Boosted:
    """Add trees for as long as they improve on the rows that are held out."""
    random, (width, count) = np.random.default_rng(seed), binned.bins.shape
    learned = np.flatnonzero((response.weight * ~is_held).numpy()).astype(np.int32)
    constant = regression.constant_of(response._replace(weight=response.weight * ~is_held))
    values, weight = response.values.float().view(count, -1), response.weight.float().unsqueeze(1)
    line = (constant + torch.as_tensor(response.offset).view(-1, 1)).float().expand_as(values).clone()
    mean, held_weight = response.link.mean_of(line), weight * is_held.unsqueeze(1)

    splits = np.empty((most_trees, DEPTH, 2), np.int32)
    leaves, leaf_of = np.empty((most_trees, 2**DEPTH, values.shape[1]), np.float32), np.empty(count, np.int32)
    tried, uses = min(math.ceil(_COLUMN_SHARE * width), _MOST_COLUMNS), np.ones(width)
    share = min(_ROW_SHARE, _MOST_ROWS / max(len(learned), 1))
    gain, best_gain, best_count = 0.0, 0.0, 0
    for tree in range(most_trees):
        rows = learned[random.random(len(learned), np.float32) < share]
        curvature = response.link.slope_at(mean).mean(1, keepdim=True)
        sums = (torch.cat([values - mean, curvature], 1) * weight).numpy().take(rows, axis=0)
        # Columns that have served are tried more often, so that a few useful ones among hundreds are not missed.
        odds = uses if tried == _MOST_COLUMNS else 1
        candidates = (random.exponential(size=(DEPTH, width)) / odds).argsort(1)[:, :tried].astype(np.int32)
        sample = rows, sums, len(rows), values.shape[1], _RIDGE, tree
        grower()(
            binned.bins, count, binned.tops, candidates, DEPTH, tried, *sample, splits[tree], leaves[tree], leaf_of
        )
        uses[splits[tree, : DEPTH // 2, 0]] += 1
        leaves[tree] = _RATE * leaves[tree].clip(-_LONGEST_STEP, _LONGEST_STEP)

        step = torch.from_numpy(leaves[tree].take(leaf_of, axis=0))
        before, mean = mean, response.link.mean_of(line.add_(step).clone())
        gain += ((values - (before + mean) / 2) * step * held_weight).sum().item()  # the fall in loss, by a trapezoid
        if gain > best_gain:
            best_gain, best_count = gain, tree + 1
        elif tree - best_count > _PATIENCE:
            break
    columns, bins = splits[:best_count].astype(np.int64).transpose(2, 0, 1)
    return Boosted(constant.float(), *map(torch.tensor, (columns, binned.edges[columns, bins], leaves[:best_count])))
