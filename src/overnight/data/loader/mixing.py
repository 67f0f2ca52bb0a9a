"""Weighted sources as one stream of sequences, still a pure function of the sequence number."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from overnight.data.cache import TokenCache


class Stream(Protocol):
    def read(self, first: int, count: int) -> np.ndarray: ...


class WeightedCache(NamedTuple):
    cache: TokenCache
    share: float
    """The cache's share of all the sequences."""
    weight: float
    """The cache's share of the run's own text, which epochs and validation are about. Replayed text has none."""


def mix(streams: Sequence[Stream], sources: Sequence[WeightedCache]) -> Stream:
    """Mix each stream into the mixture of those before it."""
    mixed = streams[0]
    for stream, share in zip(streams[1:], _nested_shares(sources)[1:], strict=True):
        mixed = MixedStream(mixed, stream, share)
    return mixed


def _nested_shares(sources: Sequence[WeightedCache]) -> list[float]:
    """Return each source's share among itself and those before it. Replayed text comes last."""
    totals = accumulate(source.weight for source in sources)
    return [each.weight / total or each.share for each, total in zip(sources, totals, strict=True)]


def sequences_from(sources: Sequence[WeightedCache], sequences: int) -> list[int]:
    """Return how many of the first `sequences` each source gives."""
    counts = []
    for share in reversed(_nested_shares(sources)):
        counts.append(int(others_before(np.array(sequences), share)))
        sequences -= counts[-1]
    return counts[::-1]


def epoch_size(sizes: Sequence[float], shares: Sequence[float]) -> float:
    """Return the size of a mixture at which sources with half of the weight have been read through.

    So one small source with a small weight does not make a large mixture count as little text.
    """
    ends = sorted((size / share, share) for size, share in zip(sizes, shares, strict=True))
    weights = accumulate(share for _, share in ends)
    return next(end for (end, _), weight in zip(ends, weights, strict=True) if weight >= 0.5 - 1e-9)


def first_tokens(sources: Sequence[WeightedCache], count: int) -> np.ndarray:
    """Return about `count` tokens of the run's own text, and at most an epoch, in its proportions."""
    own = [source for source in sources if source.weight]
    epoch = epoch_size([each.cache.train_tokens for each in own], [each.weight for each in own])
    return np.concatenate(
        [each.cache.first_tokens(math.ceil(each.weight * min(count, epoch))) for each in own]
    )


def others_before(sequences: np.ndarray, share: float) -> np.ndarray:
    """Return, for each count of mixed sequences, how many of them came from the other stream."""
    return np.floor(sequences * share + 0.5).astype(np.int64)


class MixedStream:
    """`share` of the sequences, evenly spaced, come from `other`. Each stream is read in its own order."""

    def __init__(self, main: Stream, other: Stream, share: float) -> None:
        self._main, self._other, self._share = main, other, share

    def read(self, first: int, count: int) -> np.ndarray:
        others = others_before(np.arange(first, first + count + 1), self._share)
        from_other, skipped = np.diff(others) > 0, int(others[0])
        mixed_in = int(from_other.sum())
        main = self._main.read(first - skipped, count - mixed_in)
        rows = np.empty((count, *main.shape[1:]), main.dtype)
        rows[~from_other], rows[from_other] = main, self._other.read(skipped, mixed_in)
        return rows
