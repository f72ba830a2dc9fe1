"""The target's way to the network's scale, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ogive.core.arguments import Positive
from ogive.encoding.columns import center_and_scale, scaled


@dataclass(frozen=True)
class TargetScale:
    """Takes the target to the network's scale and back."""

    center: float = 0.0
    scale: Positive = 1.0

    @classmethod
    def fit(cls, values: np.ndarray) -> "TargetScale":
        if values.min() == values.max():  # whatever the network says, the answer is that constant
            return cls(float(values[0]), 1e-9 * max(abs(float(values[0])), 1.0))
        return cls(*center_and_scale(values))

    def encode(self, values: np.ndarray) -> np.ndarray:
        return scaled(values, self.center, self.scale)

    def restore(self, values: Any) -> Any:
        """From a float64 array or tensor."""
        return values * self.scale + self.center
