"""Bigram initialisation for a short run: the embedding and head are fitted to how often each token follows each other.

New blocks add nothing to the residual stream, so a new model is a bigram model of low rank. Counts sum up
millions of tokens in far fewer pairs, and a dozen steps on all the pairs teach it what thousands of batches would.
"""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.config import ModelConfig
from overnight.models.gpt import UNTIED_EMBEDDING_STD
from overnight.training.sampled_softmax import NegativeSampler

_STEPS = 12
_NEGATIVES = 384
# As in Kneser-Ney smoothing, each pair gives up this much of its count to the pairs that were not seen.
_DISCOUNT = 0.8
_MOMENTUM = 0.4
_LARGEST_LOGIT = 60


class _Pairs:
    """Holds the pairs of neighbours in a text, as a sparse matrix with a row for each first token."""

    def __init__(self, tokens: np.ndarray, vocab_size: int) -> None:
        wide: np.ndarray = tokens.astype(np.uint32 if vocab_size <= 2**16 else np.uint64)
        keys, counts = np.unique(wide[:-1] * vocab_size + wide[1:], return_counts=True)
        first, second = (ids.astype(np.int32) for ids in np.divmod(keys, vocab_size))
        by_second = np.sort(second.astype(np.int64) << 32 | np.arange(len(keys))).astype(np.int32)
        self.first, self.second, self._by_second = map(torch.from_numpy, (first, second, by_second))
        self.counts, self._size = torch.from_numpy(counts).float(), vocab_size
        self.successors, self.predecessors = (
            torch.bincount(ids, minlength=vocab_size) for ids in (self.first, self.second)
        )
        self._rows, self._columns = (
            F.pad(sizes.cumsum(0), (1, 0)).int() for sizes in (self.successors, self.predecessors)
        )
        self._first_by_second = self.first[self._by_second]

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        """Return `left @ right.T`, at the pairs alone."""
        with warnings.catch_warnings(action="ignore"):  # torch calls its sparse tensors a beta.
            pattern = torch.sparse_csr_tensor(self._rows, self.second, self.counts, (self._size, self._size))
            return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values()

    def row_sums(self, values: Tensor) -> Tensor:
        return torch.segment_reduce(values, "sum", offsets=self._rows, unsafe=True)

    def times(self, values: Tensor, table: Tensor) -> Tensor:
        return F.embedding_bag(self.second, table, self._rows[:-1], mode="sum", per_sample_weights=values)

    def transposed_times(self, values: Tensor, table: Tensor) -> Tensor:
        values = values.index_select(0, self._by_second)
        return F.embedding_bag(
            self._first_by_second, table, self._columns[:-1], mode="sum", per_sample_weights=values
        )


def bigram_tables(tokens: np.ndarray, config: ModelConfig, seed: int) -> tuple[Tensor, Tensor]:
    """Return a GPT's embedding and head. The constant channel of a normalised embedding gets no weight."""
    constant = int(config.embedding_norm)
    embedding, head = fit_bigrams(tokens, config.vocab_size, config.width - constant, seed)
    return F.pad(embedding, (constant, 0)), F.pad(head, (constant, 0))


@torch.no_grad()
def fit_bigrams(tokens: np.ndarray, vocab_size: int, width: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return an embedding and a head. While they are fitted, each embedding row has an RMS of 1."""
    pairs, generator = _Pairs(tokens, vocab_size), np.random.default_rng(seed)
    totals = pairs.row_sums(pairs.counts)
    sampler = NegativeSampler(totals.numpy(), _NEGATIVES)
    tables = _first_guess(pairs, (totals + 1) / (totals + 1).sum(), width, generator)
    lengths = 0.3 * width**0.5, 0.25  # Each step moves an embedding row, and a head row, this far.
    velocities: list[Tensor] = []
    for step in range(_STEPS):
        gradients = _gradients(pairs, totals, *tables, sampler.draw(generator), sampler.log_q)
        # Rows of equal length let rare tokens learn as fast as common ones; whitening does so for directions.
        directions = [F.normalize(_whitened(F.normalize(gradient), 1e-3)) for gradient in gradients]
        velocities = velocities or directions
        for table, velocity, direction, length in zip(tables, velocities, directions, lengths, strict=True):
            table.sub_(velocity.lerp_(direction, 1 - _MOMENTUM), alpha=length * min(1, 2 - 2 * step / _STEPS))
        F.normalize(tables[0], out=tables[0]).mul_(width**0.5)
    return UNTIED_EMBEDDING_STD * tables[0], tables[1]


def _first_guess(
    pairs: _Pairs, shares: Tensor, width: int, generator: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Tokens with like successors lie close together, and the head knows only how common each token is."""
    roots = shares.sqrt()
    surprise = torch.log1p(pairs.counts / (300 * shares[pairs.second])) * roots[pairs.second]
    weighted = surprise * roots[pairs.first]
    noise = torch.from_numpy(generator.standard_normal((len(shares), width), np.float32))
    main_directions = torch.linalg.qr(pairs.transposed_times(weighted, pairs.times(weighted, noise))).Q
    # A vocabulary may be smaller than the width, and a token may never have been seen.
    main_directions = F.pad(main_directions, (0, width - main_directions.size(1))).contiguous()
    embedding = F.normalize(pairs.times(surprise, main_directions) + 1e-6 * noise)
    embedding = _whitened((embedding - shares @ embedding) * roots[:, None], 1e-6) / roots[:, None]
    # The model has no bias, so one direction, that of all ones, is made the same for every token.
    embedding = F.normalize(embedding - embedding.mean(1, keepdim=True)) * width**0.5 + 2 / width**0.5
    commonness = shares.log() - shares.log().mean()
    return embedding, commonness[:, None].repeat(1, width) / (2 * width**0.5)


def _gradients(
    pairs: _Pairs, totals: Tensor, embedding: Tensor, head: Tensor, negatives: Tensor, log_q: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of the summed cross-entropy, for the embedding E and the head H.

    With smoothed counts C, their row sums n and P = softmax(E H'), the logits' gradient is G = diag(n) P - C.
    So E's is G H, and H's is G' E. P is exact on the pairs that were seen, and the negatives stand for the rest.
    """
    stands_for = torch.zeros(len(head))
    stands_for[negatives] = weights = (-log_q[negatives]).exp()
    drawn = (embedding @ head[negatives].T).clamp_max_(_LARGEST_LOGIT).exp_()
    seen = pairs.products(embedding, head).clamp_max_(_LARGEST_LOGIT).exp_()
    seen *= (1 - stands_for).index_select(0, pairs.second)  # What `drawn` holds of these is taken out again.
    scale = totals / (drawn @ weights + pairs.row_sums(seen)).clamp_min(1e-20)
    errors = seen.mul_(scale.index_select(0, pairs.first)).sub_(pairs.counts).add_(_DISCOUNT)
    given_up, fallback = _DISCOUNT * pairs.successors, F.normalize(pairs.predecessors + 0.5, p=1, dim=0)

    for_embedding = pairs.times(errors, head).addr_(given_up, fallback @ head, alpha=-1)
    for_embedding.addcmul_(drawn @ (head[negatives] * weights[:, None]), scale[:, None])
    # The model normalises each row e, which takes e * mean(e * g) out of its gradient g.
    for_embedding.addcmul_(embedding, (embedding * for_embedding).mean(1, keepdim=True), value=-1)
    for_head = pairs.transposed_times(errors, embedding).addr_(fallback, given_up @ embedding, alpha=-1)
    for_head[negatives] += drawn.T @ (embedding * scale[:, None]) * weights[:, None]
    return for_embedding, for_head


def _whitened(rows: Tensor, damping: float) -> Tensor:
    variances, axes = torch.linalg.eigh((rows.T @ rows).double())
    scales = (variances.abs() + damping * variances.mean() + 1e-30).rsqrt()
    return rows @ (axes * scales @ axes.T).float()
