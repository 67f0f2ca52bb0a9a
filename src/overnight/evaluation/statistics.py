"""Standard errors, and a paired test of two models."""

import math
from dataclasses import dataclass

import numpy as np


def mean_and_error(samples: np.ndarray) -> tuple[float, float | None]:
    error = float(samples.std(ddof=1)) / math.sqrt(len(samples)) if len(samples) > 1 else None
    return float(samples.mean()), error


def paired_p_value(only_first: int, only_second: int) -> float:
    """Return McNemar's (1947) exact two-sided p, from the examples that only one of two models gets right."""
    n = only_first + only_second
    tail = (
        math.exp(math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) - n * math.log(2))
        for k in range(min(only_first, only_second) + 1)
    )
    return min(1.0, 2 * math.fsum(tail))


@dataclass
class RatioEstimator:
    """The standard error of sum(x) / sum(y) by the delta method, from running sums."""

    n: int = 0
    x: float = 0
    y: float = 0
    xx: float = 0
    xy: float = 0
    yy: float = 0

    def add(self, x: float, y: float) -> None:
        self.n, self.x, self.y = self.n + 1, self.x + x, self.y + y
        self.xx, self.xy, self.yy = self.xx + x * x, self.xy + x * y, self.yy + y * y

    @property
    def error(self) -> float | None:
        if self.n < 2 or not self.y:
            return None
        ratio = self.x / self.y
        residuals = max(0.0, self.xx - 2 * ratio * self.xy + ratio**2 * self.yy)
        return math.sqrt(residuals * self.n / (self.n - 1)) / self.y
