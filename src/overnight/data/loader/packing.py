"""Whole conversations packed into sequences, as a pure function of cache, seed and sequence number.

Each group of shards is packed by itself, by best fit, longest first. An epoch goes through the groups in order,
and through the sequences of each at random.
"""

import bisect
import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np

from overnight.data.cache import GROUP_SHARDS, TokenCache
from overnight.data.layout import NOT_LEARNED, STARTS_CONVERSATION
from overnight.errors import OvernightError

PADDING = NOT_LEARNED | STARTS_CONVERSATION


@dataclass(frozen=True)
class Packing:
    """The sequences of one group of shards."""

    rows: list[list[tuple[int, int]]]
    """For each conversation in each sequence, where its tokens begin in the cache, and how many are taken."""
    cut: int
    dropped: int


class ConversationStream:
    """A conversation that is too long is cut at the context, or dropped if no token of an answer lies inside.

    A preference pair is never cut: its answers would be compared by their starts.
    """

    def __init__(self, cache: TokenCache, context: int, seed: int) -> None:
        self._cache, self._context, self._seed = cache, context, seed
        self.packings = _packings(cache, context)
        self._firsts = [0, *accumulate(len(packing.rows) for packing in self.packings)]
        self.sequences_per_epoch = self._firsts[-1]
        if not self.sequences_per_epoch:
            raise OvernightError(
                f"No pair fits in {context:,} tokens, with its prompt and both answers."
                if cache.settings.has_preferences
                else f"No conversation has an answer within its first {context:,} tokens.",
                "Give a longer model.context, or shorter prompts.",
            )
        self._order = lru_cache(4)(self._shuffle)
        self._tokens = _Tokens(cache)

    def read(self, first: int, count: int) -> np.ndarray:
        """int64 of shape [count, context + 1], with the flags of `data.layout`."""
        rows = np.full((count, self._context + 1), PADDING, np.int64)
        for row, sequence in zip(rows, range(first, first + count), strict=True):
            epoch, number = divmod(sequence, self.sequences_per_epoch)
            group = bisect.bisect_right(self._firsts, number) - 1
            packed = self.packings[group].rows[self._order(epoch, group)[number - self._firsts[group]]]
            tokens = np.concatenate([self._tokens.read(start, length) for start, length in packed])
            row[: len(tokens)] = tokens
        return rows

    @property
    def padding_share(self) -> float:
        lengths = (sum(length for _, length in row) for packing in self.packings for row in packing.rows)
        return (
            sum(max(0, self._context - length) for length in lengths)
            / self.sequences_per_epoch
            / self._context
        )

    def _shuffle(self, epoch: int, group: int) -> np.ndarray:
        # NumPy promises that a generator's raw bits stay the same, but not what `permutation` makes of them.
        keys = np.random.PCG64([self._seed, epoch, 1 + group]).random_raw(len(self.packings[group].rows))
        return np.argsort(keys, kind="stable")


class _Tokens:
    """Reads any stretch of a cache's tokens."""

    def __init__(self, cache: TokenCache) -> None:
        self._size = cache.shard_tokens
        self.shard = lru_cache(4 * GROUP_SHARDS)(
            lambda number: np.memmap(cache.shard_path(number), "<u4", "r")
        )

    def read(self, start: int, count: int) -> np.ndarray:
        numbers = range(start // self._size, (start + count - 1) // self._size + 1)
        starts = ((number, start - number * self._size) for number in numbers)
        return np.concatenate([self.shard(number)[max(0, at) : at + count] for number, at in starts])


def conversation_spans(cache: TokenCache) -> tuple[np.ndarray, np.ndarray]:
    """Return where each conversation begins in the cache, and its length. A full cache may end inside the last."""
    tokens = _Tokens(cache)
    starts = np.concatenate(
        [
            number * cache.shard_tokens + np.flatnonzero(tokens.shard(number) & STARTS_CONVERSATION)
            for number in range(len(cache.manifest.shards))
        ]
    )
    lengths = np.diff(starts, append=cache.train_tokens)
    return (starts, lengths) if cache.whole or len(starts) == 1 else (starts[:-1], lengths[:-1])


def spread_conversations(cache: TokenCache, count: int) -> list[np.ndarray]:
    """Return the tokens of up to so many conversations, from all over the cache."""
    tokens, spans = _Tokens(cache), np.column_stack(conversation_spans(cache))
    return [tokens.read(*span) for span in spans[:: math.ceil(len(spans) / count)].tolist()]


_last_packings: dict[tuple[str, int], list[Packing]] = {}


def _packings(cache: TokenCache, context: int) -> list[Packing]:
    """The last few are kept, since planning, describing and training all ask."""
    if (key := (cache.fingerprint(), context)) not in _last_packings:
        starts, lengths = conversation_spans(cache)
        groups, tokens = starts // (GROUP_SHARDS * cache.shard_tokens), _Tokens(cache)
        borders = np.flatnonzero(np.diff(groups)) + 1
        if len(_last_packings) >= 8:
            _last_packings.clear()
        pairs = zip(np.split(starts, borders), np.split(lengths, borders), strict=True)
        may_cut = not cache.settings.has_preferences
        _last_packings[key] = [
            _pack(tokens, each.tolist(), sizes.tolist(), context + 1, may_cut) for each, sizes in pairs
        ]
    return _last_packings[key]


def _pack(tokens: _Tokens, starts: list[int], lengths: list[int], width: int, may_cut: bool) -> Packing:
    too_long = [number for number, length in enumerate(lengths) if length > width]
    for number in too_long:
        learned = np.flatnonzero(tokens.read(starts[number], width) < STARTS_CONVERSATION)
        lengths[number] = int(learned.max(initial=-1)) + 1 if may_cut else 0
    rows: list[list[tuple[int, int]]] = []
    free: list[tuple[int, int]] = []  # The room that each row has left, and its number, in rising order.
    for length, start in sorted(zip(lengths, starts, strict=True), reverse=True):
        if not length:
            break
        if (at := bisect.bisect_left(free, (length, 0))) < len(free):
            room, number = free.pop(at)
        else:
            room, number = width, len(rows)
            rows.append([])
        rows[number].append((start, length))
        if room > length:
            bisect.insort(free, (room - length, number))
    dropped = lengths.count(0)
    return Packing(rows, len(too_long) - dropped, dropped)
