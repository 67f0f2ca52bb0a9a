"""Training sequences, as a pure function of cache, seed and sequence number.

An epoch lays sequences end to end from a random offset. It goes through the cache's groups of
shards in order, and through the sequences of each group at random.
"""

import mmap
import threading
from contextlib import suppress
from functools import lru_cache

import numpy as np

from overnight.data.cache import GROUP_SHARDS, TokenCache
from overnight.errors import OvernightError


class SequenceStream:
    def __init__(self, cache: TokenCache, context: int, seed: int) -> None:
        if cache.train_tokens <= context:
            raise OvernightError(
                f"Only {cache.train_tokens} tokens are there to train on; a sequence needs {context + 1}.",
                "Give more text, or a shorter model.context.",
            )
        self._cache, self._context, self._seed = cache, context, seed
        self._group_tokens = GROUP_SHARDS * cache.shard_tokens
        # A sequence's last token is the next one's first, except between groups, which share none.
        room = cache.train_tokens - 1 - max(0, cache.train_tokens - 2 * context) // self._group_tokens
        # One sequence is given up, so that every offset fits.
        self.sequences_per_epoch = max(1, (room + 1) // context - 1)
        self._offsets = min(context, room - self.sequences_per_epoch * context + 1)
        self._order = lru_cache(4)(self._shuffle)
        self._shard = lru_cache(4 * GROUP_SHARDS)(self._map)
        self._prefetch = lru_cache(3)(self._start_reading)

    def read(self, first: int, count: int) -> np.ndarray:
        """int64 of shape [count, context + 1]: inputs are `[:, :-1]`, and targets `[:, 1:]`."""
        shard_tokens, width = self._cache.shard_tokens, self._context + 1
        shards, starts = np.divmod(self.positions(first, count), shard_tokens)
        rows = np.empty((count, width), np.int64)
        inside = starts <= shard_tokens - width
        for shard in set(shards.tolist()):
            chosen = inside & (shards == shard)
            rows[chosen] = self._shard(shard)[1][starts[chosen]]
        for row in np.flatnonzero(~inside):
            rows[row] = self._across_shards(int(shards[row]), int(starts[row]))
        return rows

    def positions(self, first: int, count: int) -> np.ndarray:
        """Where in the stream of tokens each sequence begins."""
        parts = [np.empty(0, np.int64)]
        while count > 0:
            epoch, number = divmod(first, self.sequences_per_epoch)
            group = self._group_of(number)
            start = number - self._first_of(group)
            parts.append(self._order(epoch, group)[start : start + count])
            first, count = first + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def unseen_start(self, sequences_trained: int) -> int | None:
        """The first sequence past every group that training touched. None if it touched them all."""
        start = self._first_of(self._group_of(sequences_trained - 1) + 1) if sequences_trained else 0
        return start if start < self.sequences_per_epoch else None

    def _group_of(self, number: int) -> int:
        return number * self._context // self._group_tokens

    def _first_of(self, group: int) -> int:
        return min(-(-group * self._group_tokens // self._context), self.sequences_per_epoch)

    def _shuffle(self, epoch: int, group: int) -> np.ndarray:
        self._prefetch(group)
        self._prefetch(group + 1 if self._first_of(group + 1) < self.sequences_per_epoch else 0)
        # NumPy promises that a generator's raw bits stay the same, but not what `permutation` makes of them.
        offset = np.random.PCG64([self._seed, epoch, 0]).random_raw() % self._offsets
        first, end = self._first_of(group), self._first_of(group + 1)
        low_bits = np.uint64((1 << (end - first).bit_length()) - 1)
        keys = np.random.PCG64([self._seed, epoch, 1 + group]).random_raw(end - first) & ~low_bits
        order = np.sort(keys | np.arange(end - first, dtype=np.uint64)) & low_bits
        return (first + order.astype(np.int64)) * self._context + offset + group

    def _map(self, shard: int) -> tuple[np.ndarray, np.ndarray]:
        """A shard's tokens, and a view of them with a row for every start."""
        with self._cache.shard_path(shard).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        tokens = np.frombuffer(mapped, f"<u{self._cache.token_bytes}")
        shape = (max(0, len(tokens) - self._context), self._context + 1)
        return tokens, np.lib.stride_tricks.as_strided(tokens, shape, tokens.strides * 2, writeable=False)

    def _across_shards(self, shard: int, start: int) -> np.ndarray:
        parts, missing = [], self._context + 1
        while missing:
            parts.append(self._shard(shard)[0][start : start + missing])
            shard, start, missing = shard + 1, 0, missing - len(parts[-1])
        return np.concatenate(parts)

    def _start_reading(self, group: int) -> None:
        """Get a group into the system's memory in one sweep, before it is read at random."""

        def read_through() -> None:
            for shard in self._cache.manifest.shards[group * GROUP_SHARDS : (group + 1) * GROUP_SHARDS]:
                with suppress(OSError):  # Mapping it reports what is wrong.
                    self._cache.read_ahead(shard)

        threading.Thread(target=read_through, daemon=True).start()
