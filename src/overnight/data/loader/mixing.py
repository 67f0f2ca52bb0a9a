"""Weighted sources as one stream of sequences, still a pure function of the sequence number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from overnight.data.cache import TokenCache
from overnight.data.loader.stream import SequenceStream


class WeightedCache(NamedTuple):
    cache: TokenCache
    share: float
    """Its share of the sequences. Those of a run add up to 1."""


def mixed_stream(sources: Sequence[WeightedCache], context: int, seed: int) -> "SequenceStream | MixedStream":
    """Mix the last source into the mixture of all the others."""
    *others, last = sources
    stream = SequenceStream(last.cache, context, seed)
    if not others:
        return stream
    others = [WeightedCache(cache, share / (1 - last.share)) for cache, share in others]
    return MixedStream(mixed_stream(others, context, seed), stream, last.share)


def others_before(sequences: np.ndarray, share: float) -> np.ndarray:
    """Return, for each count of mixed sequences, how many of them came from the other stream."""
    return np.floor(sequences * share + 0.5).astype(np.int64)


class MixedStream:
    """`share` of the sequences, evenly spaced, come from `other`. Each stream is read in its own order."""

    def __init__(self, main: "SequenceStream | MixedStream", other: SequenceStream, share: float) -> None:
        self._main, self._other, self._share = main, other, share

    def read(self, first: int, count: int) -> np.ndarray:
        others = others_before(np.arange(first, first + count + 1), self._share)
        from_other, skipped = np.diff(others) > 0, int(others[0])
        mixed_in = int(from_other.sum())
        main = self._main.read(first - skipped, count - mixed_in)
        rows = np.empty((count, main.shape[1]), main.dtype)
        rows[~from_other], rows[from_other] = main, self._other.read(skipped, mixed_in)
        return rows
