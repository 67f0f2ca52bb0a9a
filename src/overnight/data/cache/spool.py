"""Encoded documents on disk, in the order of their sources. It outlives a `prepare` that is killed."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from overnight import files
from overnight.data.cache.contents import KindCount

_READ_BYTES = 1 << 22


class Encoded(NamedTuple):
    ids: np.ndarray
    counts: list[int]  # Tokens in each text.
    sizes: list[int]  # Bytes in each text.
    ends: bool
    kind: str  # Of the file that the texts are from.
    spelled_special: Counter[str]


# Where a document's tokens begin, how many there are, and the bytes of its text.
Reference = tuple[int, int, int]


class Spool:
    def __init__(self, folder: Path, dtype: np.dtype) -> None:
        self._progress, self._width = folder / "progress.json", dtype.itemsize
        saved: list[Any] = (
            json.loads(self._progress.read_bytes()) if self._progress.exists() else [0, 0, 0, {}, {}]
        )
        self.stages, self.tokens, self.documents = map(int, saved[:3])
        self._by_kind: dict[str, list[int]] = saved[3]  # Documents, tokens and training documents.
        self.spelled_special: Counter[str] = Counter(saved[4])
        self._ids, self._index = (folder / "spool.bin").open("ab"), (folder / "index.bin").open("a+b")
        self._ids.truncate(self.tokens * self._width)
        self._index.truncate(self.documents * 3 * 8)
        self._reader = (folder / "spool.bin").open("rb", buffering=0)
        self._start, self._size = self.tokens, 0  # Of the document that is being added.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._ids, self._index, self._reader:
            pass

    def saved(self) -> Iterator[Reference]:
        self._index.seek(0)
        while block := self._index.read(3 * 8 * 65536):
            yield from map(tuple, np.frombuffer(block, "<i8").reshape(-1, 3).tolist())

    def add(self, encoded: Encoded) -> list[Reference]:
        """Append to the spool, and return the documents that this completes."""
        self._ids.write(encoded.ids.data)
        self._ids.flush()
        references = []
        for count, size in zip(encoded.counts, encoded.sizes, strict=True):
            self.tokens, self._size = self.tokens + count, self._size + size
            if encoded.ends and self.tokens > self._start:
                references.append((self._start, self.tokens - self._start, self._size))
                self._start, self._size = self.tokens, 0
        self._index.write(np.array(references, "<i8").tobytes())
        self.documents += len(references)
        ended = len(encoded.counts) if encoded.ends else 0
        documents, tokens, trained = self._by_kind.get(encoded.kind, (0, 0, 0))
        self._by_kind[encoded.kind] = [
            documents + ended,
            tokens + len(encoded.ids),
            trained + len(references),
        ]
        self.spelled_special += encoded.spelled_special
        return references

    def contents(self, *, ends_documents: bool) -> list[KindCount]:
        """Return the counts, largest first. With `ends_documents`, each document has an end token too."""
        counts = [
            KindCount(kind=kind, documents=documents, tokens=tokens + (trained if ends_documents else 0))
            for kind, (documents, tokens, trained) in self._by_kind.items()
        ]
        return sorted(counts, key=lambda each: (-each.tokens, each.kind))

    def finish_stage(self) -> None:
        self.stages += 1
        for file in (self._ids, self._index):
            file.flush()
            os.fsync(file.fileno())
        files.write_text(
            self._progress,
            json.dumps([self.stages, self.tokens, self.documents, self._by_kind, self.spelled_special]),
        )

    def read(self, start: int, count: int) -> Iterator[bytes]:
        self._reader.seek(start * self._width)
        for left in range(count * self._width, 0, -_READ_BYTES):
            yield self._reader.read(min(left, _READ_BYTES))
