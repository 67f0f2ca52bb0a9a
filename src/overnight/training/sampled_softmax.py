"""The sampled softmax (Jean et al. 2015): each target competes with a few negatives that stand for all tokens.

In a narrow model the head is most of the cost, and this makes that cost independent of the vocabulary.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.models.interface import LanguageModel
from overnight.training.dataloader import IGNORE_INDEX, Batch
from overnight.training.losses import z_penalty

TOKENS_COUNTED = 2**22
_UNIGRAM_EXPONENT = 0.75  # As in word2vec.
_ORDERS = 16


class NegativeSampler:
    """Draws `size` different tokens by systematic sampling. The commonest are always among them."""

    def __init__(self, counts: np.ndarray, size: int) -> None:
        self._size = min(size, len(counts))
        weights = (counts.astype(np.float64) + 1) ** _UNIGRAM_EXPONENT
        falling = np.sort(weights)[::-1]
        # With the k heaviest tokens certain, the others share the other places. The least k that works is best.
        scales = (self._size - np.arange(self._size)) / falling[::-1].cumsum()[::-1][: self._size]
        probabilities = np.minimum(1.0, weights * scales.max())
        self.log_q = torch.from_numpy(np.log(probabilities)).float()
        """Each token's log probability of being among the negatives."""
        # The probabilities lie end to end, in one of a few orders, and a draw marks them at steps of 1.
        self._orders = np.random.default_rng(0).random((_ORDERS, len(counts))).argsort()
        self._ends = probabilities[self._orders].cumsum(1)

    def draw(self, generator: np.random.Generator) -> Tensor:
        order = generator.integers(_ORDERS)
        marks = generator.uniform(1e-6, 1 - 1e-6) + np.arange(self._size)
        return torch.from_numpy(self._orders[order, np.searchsorted(self._ends[order], marks)])


class SampledSoftmax:
    """A `Loss` whose negatives are the same on every rank, and in every micro-batch of a step."""

    def __init__(
        self,
        tokens: np.ndarray,
        vocab_size: int,
        negatives: int,
        seed: int,
        device: torch.device,
        z_loss: float = 0.0,
    ) -> None:
        counts = np.bincount(tokens, minlength=vocab_size)
        self._sampler, self._seed = NegativeSampler(counts, negatives), seed
        self._log_q, self._z_loss = self._sampler.log_q.to(device), z_loss
        self.kernel: Callable[..., Tensor] = sampled_cross_entropy

    def __call__(self, model: LanguageModel, hidden: Tensor, batch: Batch) -> Tensor:
        negatives = self._sampler.draw(np.random.default_rng([self._seed, batch.first_sequence, 1]))
        negatives = negatives.to(hidden.device, non_blocking=hidden.is_cuda)
        hidden, targets = hidden.flatten(0, 1), batch.targets.flatten()
        # The head's gradient is sparse where the embedding's is.
        sparse = getattr(model.embedding, "sparse", False)
        return self.kernel(hidden, model.head_weight, targets, negatives, self._log_q, sparse, self._z_loss)


def sampled_cross_entropy(
    hidden: Tensor,
    head: Tensor,
    targets: Tensor,
    negatives: Tensor,
    log_q: Tensor,
    sparse: bool = False,
    z_loss: float = 0.0,
) -> Tensor:
    """Return an estimate of the summed cross-entropy, with the gradient of telling targets from negatives."""
    mask, targets, count = targets != IGNORE_INDEX, targets.clamp_min(0), len(negatives)
    # A target that was not drawn takes a spare column, which for the other rows holds nothing.
    columns = targets.new_full((len(head),), count)
    columns = columns.scatter(0, negatives, torch.arange(count, device=targets.device))[targets]
    rows = F.embedding(torch.cat([negatives, targets]), head, sparse=sparse)
    negative_rows, target_rows = rows.split([count, len(targets)])
    # The log-Q correction makes the best logits those of the whole softmax.
    bias, target_log_q = F.pad(-log_q[negatives], (0, 1), value=-1e4), log_q[targets]
    logits = F.linear(hidden, F.pad(negative_rows, (0, 0, 0, 1)), bias).float()
    logits.scatter_(1, columns[:, None], ((hidden * target_rows).sum(1) - target_log_q)[:, None])
    losses = F.cross_entropy(logits, columns, reduction="none")
    # The value that is logged counts the target once, as the whole softmax does: log(1 + (e^loss - 1) / q).
    logged = F.softplus(losses.detach().clamp_max(80).expm1().log() - target_log_q)
    if z_loss:
        logged = logged + z_penalty(logits.logsumexp(1), z_loss)
    return (logged + (losses - losses.detach())).where(mask, 0).sum()
