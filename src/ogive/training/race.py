"""Decides which variants are worth training further, by each one's validation loss over all its folds."""

from dataclasses import dataclass, field

import numpy as np

FEWEST_FOLDS = 3  # with fewer, a variant may be behind on all of them by chance
# A variant has stalled once it is past its best check by both of these, so that a pause early on does not count.
_STALL_SHARE_OF_PATIENCE = 0.2
_STALL_SHARE_OF_BEST_CHECK = 0.4
_EARLIEST_DROP = 0.15  # of the planned steps; before that, the order of the variants says little
_DROP_MARGIN = 0.1  # of the leader's loss; a closer variant may still earn a weight in the mix


@dataclass
class Race:
    """Judges the variants at each validation. Members take the variants in turn, and checkpoints keep these fields."""

    variants: int
    curve: list[list[float]] = field(default_factory=list)  # at each check, each variant's mean loss
    stalled: list[int] = field(default_factory=list)  # variants that rest until the refit
    dropped: list[int] = field(default_factory=list)  # variants that are not refitted, weighted or saved

    def judge(self, losses: list[float], best_losses: list[float], progress: float, patience: int) -> None:
        """Drop or stop variants, given each member's present and best loss and the share of the main stage done."""
        self.curve.append(np.reshape(losses, (-1, self.variants)).mean(0).tolist())
        best_by_fold = np.reshape(best_losses, (-1, self.variants))
        for variant in range(self.variants):
            if variant in self.stalled or variant in self.dropped:
                continue
            if progress >= _EARLIEST_DROP and self._has_lost(variant, best_by_fold):
                self.dropped.append(variant)
            elif self._has_stalled(variant, patience):
                self.stalled.append(variant)

    def _has_lost(self, variant: int, best_by_fold: np.ndarray) -> bool:
        """Tell whether it trails the leader on every fold, and by more than it can be expected to catch up."""
        leader = best_by_fold.mean(0).argmin()
        lag_by_fold = best_by_fold[:, variant] - best_by_fold[:, leader]
        first_half = self.curve[: max(len(self.curve) // 2, 1)]
        recent_gains = np.min(first_half, 0) - np.min(self.curve, 0)
        catching_up = max(recent_gains[variant] - recent_gains[leader], 0)
        margin = _DROP_MARGIN * abs(best_by_fold[:, leader].mean())
        return bool(lag_by_fold.min() > 0 and lag_by_fold.mean() - catching_up > margin)

    def _has_stalled(self, variant: int, patience: int) -> bool:
        best_check = np.argmin(self.curve, 0)[variant] + 1
        allowed = max(_STALL_SHARE_OF_PATIENCE * patience, _STALL_SHARE_OF_BEST_CHECK * best_check)
        return bool(len(self.curve) - best_check >= allowed)

    def running(self, members: int, is_refit: bool) -> list[int]:
        """Return the positions of the members that still take steps."""
        resting = self.dropped if is_refit else self.dropped + self.stalled
        return [member for member in range(members) if member % self.variants not in resting]
