"""Draws the normal scores of joint futures: for some series at a time, all their steps and all the targets."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ogive.core import OgiveError, Spec
from ogive.predict.dependence import Dependence, root
from ogive.system import console

_MOST_NUMBERS = 500_000_000  # in the paths that are asked for: 4 GB
_AT_ONCE = 2_000_000  # draws


class Copula:
    """`between` is the correlation of the targets' scores at one step. `groups` has each series' level in each column.

    A table's rows are series of one step, which share nothing.
    """

    def __init__(
        self,
        dependences: Sequence[Dependence | None],
        specs: Sequence[Spec],
        between: np.ndarray,
        groups: Mapping[str, np.ndarray],
    ) -> None:
        self._dependences, self._specs, self._between, self._groups = dependences, specs, between, groups
        self.steps = specs[0].horizon or 1

    def of_target(self, place: int) -> "Copula":
        return Copula([self._dependences[place]], [self._specs[place]], np.ones((1, 1)), self._groups)

    def at_once(self, draws: int) -> int:
        """How many series to draw for together."""
        return max(1, _AT_ONCE // (draws * self.steps * len(self._specs)))

    def require_room(self, rows: int, draws: int) -> None:
        if rows * draws * len(self._specs) > _MOST_NUMBERS:
            raise OgiveError(
                f"{draws:,} paths of {rows:,} rows would take {8e-9 * rows * draws * len(self._specs):,.0f} GB; the "
                f"limit is {8e-9 * _MOST_NUMBERS:.0f}. Ask for fewer, or for totals, which keep no paths."
            )

    def check(self) -> None:
        """Say what is not known of the dependence."""
        if None in self._dependences:
            raise OgiveError(
                "this model was saved before Ogive learned how errors move together, so it has no joint paths or "
                "totals. Train it again. Its `sample` gives independent draws, which must not be added up."
            )
        if self._specs[0].horizon and not all(each and each.stretches for each in self._dependences):
            console.warn(
                "no forecast was held out in training, so paths and totals assume that half of a series' error lasts, "
                "and that series share none. Train with more history, or with data.val above 0."
            )
        elif self._specs[0].lookback and not self._specs[0].horizon:
            console.warn("with data.horizon=0, paths draw each step alone. Their sums are too narrow if errors last.")

    @cached_property
    def _shocks(self) -> dict[str | int, np.ndarray]:
        """[targets, H, H] the roots of each kind: 0 for a series' own, 1 for the common one, and the groups'."""
        found: dict[str | int, np.ndarray] = {}
        for place, (dependence, spec) in enumerate(zip(self._dependences, self._specs, strict=True)):
            dependence = dependence or Dependence()
            roots = dependence.roots(spec) if spec.horizon else [np.ones((1, 1))]
            kinds: list[str | int] = [0, 1, *dependence.groups]
            for kind, own in zip(kinds, roots, strict=False):
                if own.any():
                    found.setdefault(kind, np.zeros((len(self._specs), *own.shape), np.float32))[place] = own
        return found

    @cached_property
    def _mixing(self) -> np.ndarray:
        """Of the targets' shocks. Unlike roots dilute their correlation, which is made up for."""
        alike = sum(np.einsum("ahk,bhk->ab", roots, roots) for roots in self._shocks.values()) / self.steps
        mixing = root((self._between / np.maximum(alike, 0.1)).clip(-1, 1))
        return (mixing / np.linalg.norm(mixing, axis=1, keepdims=True)).astype(np.float32)

    def scores(self, series: np.ndarray, draws: int, seed: int) -> Tensor:
        """[targets, series * H, draws]. With one seed, the series of any calls meet the same shared shocks."""
        shape = len(self._specs), self.steps, draws
        scores = torch.zeros(len(series), *shape)
        for number, (kind, roots) in enumerate(self._shocks.items()):
            if kind == 0:
                shocks = np.random.default_rng([seed, number, int(series[0])]).standard_normal(scores.shape, np.float32)
            else:
                levels, which = np.unique(self._groups[kind][series] if isinstance(kind, str) else [0], False, True)
                each = (np.random.default_rng([seed, number, level]) for level in levels.tolist())
                shocks = np.stack([own.standard_normal(shape, np.float32) for own in each])
            if shape[0] > 1:
                shocks = (self._mixing @ shocks.reshape(len(shocks), shape[0], -1)).reshape(shocks.shape)
            shocks = roots @ shocks if self.steps > 1 else shocks * roots
            scores += torch.from_numpy(shocks[which] if isinstance(kind, str) else shocks)
        return scores.clamp_(-8, 8).transpose(0, 1).flatten(1, 2)
