"""Which members are worth training further, judged by each variant's validation loss over all its folds."""

from dataclasses import dataclass, field

import numpy as np

_OF_PATIENCE, _OF_THE_PEAK = 0.2, 0.4  # a variant has stalled when it is that far past its best
_FROM, _BEHIND = 0.15, 0.1  # of the planned steps; of the leader's loss


@dataclass
class Race:
    """Members take the `variants` in turn. The lists hold variants, and are what a checkpoint keeps."""

    variants: int
    curve: list[list[float]] = field(default_factory=list)  # at each check, each one's mean loss
    stalled: list[int] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)  # for good: they are not refitted, weighted or saved

    def judge(self, losses: list[float], best: list[float], progress: float, patience: int) -> None:
        """From the members' losses now, their best ones, and the share of the main stage that is done."""
        now, least = (np.reshape(each, (-1, self.variants)) for each in (losses, best))
        self.curve.append(now.mean(0).tolist())
        peaks, leader = np.argmin(self.curve, 0) + 1, least[:, least.mean(0).argmin()]
        gains = np.min(self.curve[: max(len(self.curve) // 2, 1)], 0) - np.min(self.curve, 0)  # since half-time
        for variant in set(range(self.variants)) - {*self.stalled, *self.dropped}:
            behind, gaining = least[:, variant] - leader, max(gains[variant] - gains[least.mean(0).argmin()], 0)
            if progress >= _FROM and behind.min() > 0 and behind.mean() - gaining > _BEHIND * abs(leader.mean()):
                self.dropped.append(variant)
            elif len(self.curve) - peaks[variant] >= max(_OF_PATIENCE * patience, _OF_THE_PEAK * peaks[variant]):
                self.stalled.append(variant)

    def running(self, members: int, is_refit: bool) -> list[int]:
        out = self.dropped if is_refit else self.dropped + self.stalled
        return [member for member in range(members) if member % self.variants not in out]
