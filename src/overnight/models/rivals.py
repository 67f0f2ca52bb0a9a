"""A sampled softmax: in training, each target competes with a few tokens that stand for all the others.

In a narrow model the head is most of the cost, and this makes that cost independent of the vocabulary.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_FLATTENING = 0.75
_ORDERS = 16


class Rivals(NamedTuple):
    ids: Tensor
    log_chances: Tensor
    """For each token of the vocabulary, of being among the rivals."""


class Lottery:
    """Draws `size` different tokens. Common ones are always among them, and rare ones have a fair chance."""

    def __init__(self, counts: np.ndarray, size: int) -> None:
        self._size = min(size, len(counts))
        weights = (counts.astype(np.float64) + 1) ** _FLATTENING
        falling = np.sort(weights)[::-1]
        # With the k heaviest tokens certain, the others share the other places. The least k that works is best.
        scales = (self._size - np.arange(self._size)) / falling[::-1].cumsum()[::-1][: self._size]
        chances = np.minimum(1.0, weights * scales.max())
        self._log_chances = torch.from_numpy(np.log(chances)).float()
        # The chances lie end to end, in one of a few orders, and a draw marks them at steps of 1.
        self._orders = np.random.default_rng(0).random((_ORDERS, len(counts))).argsort()
        self._ends = chances[self._orders].cumsum(1)

    def draw(self, generator: np.random.Generator) -> Rivals:
        order = generator.integers(_ORDERS)
        marks = generator.uniform(1e-6, 1 - 1e-6) + np.arange(self._size)
        ids = self._orders[order, np.searchsorted(self._ends[order], marks)]
        return Rivals(torch.from_numpy(ids), self._log_chances)


def sampled_loss(
    hidden: Tensor, head: Tensor, targets: Tensor, rivals: Rivals, sparse: bool = False
) -> Tensor:
    """An estimate of the mean cross-entropy, with the gradient of telling each target from the rivals."""
    hidden, targets, count = hidden.flatten(0, -2), targets.flatten(), len(rivals.ids)
    # A target that was not drawn takes a spare column, which for the other rows holds nothing.
    columns = targets.new_full((len(head),), count)
    columns = columns.scatter(0, rivals.ids, torch.arange(count, device=targets.device))[targets]
    theirs, own = F.embedding(torch.cat([rivals.ids, targets]), head, sparse=sparse).split(
        [count, len(targets)]
    )
    # Weighing each token by the inverse of its chance makes the best logits those of the whole softmax.
    bias, log_chance = F.pad(-rivals.log_chances[rivals.ids], (0, 1), value=-1e4), rivals.log_chances[targets]
    logits = F.linear(hidden, F.pad(theirs, (0, 0, 0, 1)), bias).float()
    logits.scatter_(1, columns[:, None], ((hidden * own).sum(1) - log_chance)[:, None])
    losses = F.cross_entropy(logits, columns, reduction="none")
    # For the record, the target counts once, as it does in the whole softmax.
    recorded = F.softplus(losses.detach().clamp_max(80).expm1().log() - log_chance)
    return (recorded + (losses - losses.detach())).mean()
