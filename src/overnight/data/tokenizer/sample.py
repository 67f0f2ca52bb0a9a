"""What a tokenizer is learned from, gathered in one pass and in bounded memory."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np

from overnight.data.documents import DocumentBatch
from overnight.data.tokenizer.encoder import code_points

Value = TypeVar("Value")

_PASSAGE_BYTES = 16_384
_ENTRY_BYTES = 200  # What Python spends on keeping one item.
_ODD = 0x9E3779B97F4A7C15


class LowestKeys(Generic[Value]):
    """The items with the lowest keys that fill `limit` bytes. With hashes as keys, that is a fair sample."""

    def __init__(self, limit: int, smallest_size: int = _ENTRY_BYTES) -> None:
        self._limit, self._smallest_size = limit, smallest_size
        self._size, self._bar = 0, 2**64
        self._items: dict[int, tuple[int, Value]] = {}

    def add(self, key: int, size: int, value: Value) -> None:
        if key <= self._bar and key not in self._items:
            size = max(size, self._smallest_size)
            self._items[key] = size, value
            self._size += size
            if self._size > 1.25 * self._limit:
                self._prune()

    def items(self) -> list[tuple[int, Value]]:
        self._prune()
        return [(key, value) for key, (_, value) in self._items.items()]

    def _prune(self) -> None:
        kept, self._size = {}, 0
        for key in sorted(self._items):
            kept[key] = self._items[key]
            self._size += kept[key][0]
            if self._size >= self._limit:
                self._bar = key
                break
        self._items = kept


class MergeSample:
    """Passages from all over the text."""

    def __init__(self, size: int) -> None:
        self._size = size
        # The spare makes up for passages that turn out to be validation text.
        self._passages: LowestKeys[tuple[int, int, bytes]] = LowestKeys(size + size // 4)

    def add(self, batch: DocumentBatch) -> None:
        for digest, text in zip(batch.digests, batch.texts, strict=True):
            for start in range(0, len(text), _PASSAGE_BYTES):
                passage = text[start : start + _PASSAGE_BYTES]
                # The key must be unrelated to the digest's size, which decides the validation split.
                self._passages.add((digest + start) * _ODD % 2**64, len(passage), (digest, start, passage))

    def passages(self, trainable: dict[int, int]) -> Iterator[bytes]:
        left = self._size
        for _, (digest, start, passage) in self._passages.items():
            if digest in trainable:
                passage = passage[: max(0, trainable[digest] - start)]
            yield passage
            if (left := left - len(passage)) <= 0:
                return


class Alphabet:
    def __init__(self) -> None:
        self._seen = np.zeros(0x110000, bool)

    def add(self, batch: DocumentBatch) -> None:
        self._seen[code_points(b"".join(batch.texts).decode())] = True

    def characters(self) -> list[str]:
        return [chr(point) for point in np.flatnonzero(self._seen)]
