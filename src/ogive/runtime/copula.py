"""Draws the normal scores of joint futures: for some series at a time, all their steps and all the targets."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ogive.core import OgiveError, Spec
from ogive.runtime.dependence import Dependence, root
from ogive.system import console

_MOST_NUMBERS = 500_000_000  # in the paths that are asked for: 4 GB
_AT_ONCE = 2_000_000  # draws
_FARTHEST = 8  # a normal score, as far as `grid.at_scores` reaches
_OF_A_SERIES, _COMMON = 0, 1  # two kinds of shock, numbered so that no grouping column can have their names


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
                f"{draws:,} draws for {rows:,} rows would take {8e-9 * rows * draws * len(self._specs):,.0f} GB; the "
                f"limit is {8e-9 * _MOST_NUMBERS:.0f}. Ask for fewer, or for totals, which keep no draws."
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
        """For each kind of shock, the roots [targets, H, H] of its covariances."""
        shocks: dict[str | int, np.ndarray] = {}
        for target, (dependence, spec) in enumerate(zip(self._dependences, self._specs, strict=True)):
            dependence = dependence or Dependence()
            roots = dependence.roots(spec) if spec.horizon else [np.ones((1, 1))]
            kinds: list[str | int] = [_OF_A_SERIES, _COMMON, *dependence.groups]
            for kind, matrix in zip(kinds, roots, strict=False):
                if matrix.any():
                    shocks.setdefault(kind, np.zeros((len(self._specs), *matrix.shape), np.float32))[target] = matrix
        return shocks

    @cached_property
    def _mixing(self) -> np.ndarray:
        """The matrix that correlates the targets' shocks. It makes up for what unlike roots dilute."""
        alike = sum(np.einsum("ahk,bhk->ab", roots, roots) for roots in self._shocks.values()) / self.steps
        mixing = root((self._between / np.maximum(alike, 0.1)).clip(-1, 1))
        return (mixing / np.linalg.norm(mixing, axis=1, keepdims=True)).astype(np.float32)

    def scores(self, series: np.ndarray, draws: int, seed: int) -> np.ndarray:
        """[targets, series * H, draws]. With one seed, the series of any calls meet the same shared shocks."""
        targets = len(self._specs)
        scores = np.zeros((len(series), targets, self.steps, draws), np.float32)
        for number, (kind, roots) in enumerate(self._shocks.items()):
            noise, row_of_series = self._noise(kind, series, draws, [seed, number])
            if targets > 1:
                noise = (self._mixing @ noise.reshape(len(noise), targets, -1)).reshape(noise.shape)
            shocks = roots @ noise if self.steps > 1 else noise * roots
            scores += shocks[row_of_series]
        return scores.clip(-_FARTHEST, _FARTHEST, out=scores).swapaxes(0, 1).reshape(targets, -1, draws)

    def _noise(
        self, kind: str | int, series: np.ndarray, draws: int, seeds: list[int]
    ) -> tuple[np.ndarray, np.ndarray | slice]:
        """Independent normals [rows, targets, H, draws] for one kind of shock, and each series' row among them."""
        shape = len(self._specs), self.steps, draws
        if kind == _OF_A_SERIES:
            random = np.random.default_rng([*seeds, int(series[0])])
            return random.standard_normal((len(series), *shape), np.float32), slice(None)
        if not isinstance(kind, str):
            return np.random.default_rng([*seeds, 0]).standard_normal((1, *shape), np.float32), slice(None)
        levels, row_of_series = np.unique(self._groups[kind][series], return_inverse=True)
        generators = (np.random.default_rng([*seeds, level]) for level in levels.tolist())
        return np.stack([random.standard_normal(shape, np.float32) for random in generators]), row_of_series
