"""Learning rate and momentum, as functions of progress alone."""

import math

_WARM_UP = 0.05
_PORTABLE_DECAY = 0.6


def rate_factor(recipe: str, progress: float, trained: bool) -> float:
    """The share of the peak rate. Weights that are already `trained` are always warmed up."""
    if recipe == "classic":
        decayed = max(0.0, progress - _WARM_UP) / (1 - _WARM_UP)
        return min(progress / _WARM_UP, 0.1 + 0.45 * (1 + math.cos(math.pi * decayed)))
    # Output projections that start at zero are warm-up enough for a new model.
    warmed = min(1.0, progress / _WARM_UP) if trained else 1.0
    return min(warmed, 0.05 + 0.95 * (1 - progress) / _PORTABLE_DECAY)


def muon_momentum(progress: float) -> float:
    return 0.85 + 0.1 * min(1.0, progress / 0.25)
