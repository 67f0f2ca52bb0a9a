"""`--dedup`: a document is dropped if an earlier one shares a MinHash band with it, and most of its sketch.

The verdict depends only on earlier text. So workers change nothing, and a smaller cache is still a prefix.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from overnight.config import DataSettings
from overnight.data.cache import DuplicateExample
from overnight.data.cache.document_types import document_type
from overnight.data.cache.minhash import BANDS, SLOTS, band_keys, signatures, sketches
from overnight.data.documents import LONGEST_PIECE, DocumentBatch
from overnight.data.sources.reading import Reading
from overnight.data.sources.source import Source
from overnight.reporter import Reporter, SilentReporter

# A longer document is judged by this many megabytes, which wait in memory for the verdict.
_JUDGED_PIECES = 16
_DOCUMENTS_AT_ONCE = 1024
# Bands alone are not enough. Among thousands of texts with the same preamble, each shares a band with some other.
_LEAST_SIMILARITY = 0.7
_EXAMPLES, _SHOWN_BYTES = 5, 160
_HALF = np.uint64(32)


class BandIndex:
    """The index maps each key of one band to the first document that had it.

    rensa's own index takes only the signatures that rensa made, not those of a long document's pieces together.

    An entry is a key and a document's number in 8 bytes, where a dict takes 100. They lie in a few sorted
    arrays, each under half as long as the one before.
    """

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, keys: np.ndarray, start: int) -> np.ndarray:
        """Add the keys of the documents from number `start` on, and return for each the first that had it."""
        distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
        lowest = distinct << _HALF
        own = entries = lowest | (first + start).astype(np.uint64)
        for run in self._runs:
            found = run.take(run.searchsorted(lowest), mode="clip")
            entries = np.where(found >> _HALF == distinct, found, entries)
        new = own[entries == own]
        while self._runs and len(self._runs[-1]) <= 2 * len(new):
            new = np.concatenate([self._runs.pop(), new])
            new.sort(kind="stable")  # This only merges the two halves.
        if len(new):
            self._runs.append(new)
        return (entries - lowest).astype(np.int64)[places]


class _Rows:
    """Rows of equal length wait in a temporary file, since few are ever wanted again."""

    def __init__(self, folder: Path, length: int) -> None:
        self.file: IO[bytes] = TemporaryFile(dir=folder, buffering=length)  # noqa: SIM115
        self.count, self._length = 0, length

    def extend(self, rows: bytes) -> None:
        self.file.seek(0, os.SEEK_END)
        self.file.write(rows)
        self.count += len(rows) // self._length

    def read(self, number: int) -> bytes:
        self.file.seek(number * self._length)
        return self.file.read(self._length)


class KnownText:
    """Text that a cache must not repeat: that of --valid, or another source's in the same mixture."""

    def __init__(self, sources: list[Source], settings: DataSettings) -> None:
        self.sources, self._settings = sources, settings

    @cached_property
    def sketches(self) -> list[np.ndarray]:
        with Reading(self.sources, self._settings, SilentReporter()) as reading:
            sketched = _sketched(reading, reading.everything(), self._settings)
            return [rows for _, rows in sketched if rows is not None]


class UniqueReading(Reading):
    """Each document is judged when it is first read, and the verdict is kept for the next time."""

    def __init__(
        self,
        sources: list[Source],
        settings: DataSettings,
        reporter: Reporter,
        trial: int | None,
        known: Sequence[KnownText],
        work: Path,
    ) -> None:
        super().__init__(sources, settings, reporter, trial)
        self._known, self._bands = list(known), [BandIndex() for _ in range(BANDS)]
        self._kept_flags = bytearray()
        self._stage_starts = [0]  # In documents, for each stage up to the first that was not read to its end.
        self._examples: list[tuple[int, DuplicateExample]] = []
        self._sketches, self._excerpts = _Rows(work, SLOTS), _Rows(work, _SHOWN_BYTES)

    def __exit__(self, *error: object) -> None:
        self._sketches.file.close()
        self._excerpts.file.close()
        super().__exit__(*error)

    def stage(self, number: int) -> Iterable[DocumentBatch]:
        batches = super().stage(number)
        return batches if number in self._kept_at else self._sifted(number, batches)

    def dropped(self, stages: int, kept: int) -> tuple[int, list[DuplicateExample]]:
        """Count the duplicates in the first `stages`, or among the first `kept` documents if that is more.

        What was read ahead of those does not count, because that depends on the workers.
        """
        self._catch_up(stages)
        flags = np.frombuffer(bytes(self._kept_flags), bool)
        end = max(self._stage_starts[stages], int(flags.cumsum().searchsorted(kept)))
        return int((~flags[:end]).sum()), [example for number, example in self._examples if number < end]

    def _catch_up(self, stages: int) -> None:
        """Judge all that comes before, which a resumed build has no other reason to read."""
        while self._known:
            for rows in self._known.pop().sketches:
                self._originals(rows)
        for earlier in range(len(self._stage_starts) - 1, stages):
            for _ in self.stage(earlier):
                pass

    def _sifted(self, number: int, batches: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
        self._catch_up(number)
        position = self._stage_starts[number]
        for batch, rows in _sketched(self, batches, self._settings, len(self._kept_flags) - position):
            if rows is not None:
                self._judge(rows, batch)
            flags = self._kept_flags[position : position + len(batch.texts)]
            position += len(flags) * batch.ends
            if all(flags):
                yield batch
            elif any(flags):
                yield DocumentBatch(list(compress(batch.texts, flags)), kind=batch.kind)
        if number + 1 == len(self._stage_starts):
            self._stage_starts.append(position)

    def _originals(self, rows: np.ndarray) -> np.ndarray:
        """Add sketches, and return for each the number of an earlier one that it repeats, or -1."""
        start, keys = self._sketches.count, band_keys(rows).T
        self._sketches.extend(rows.tobytes())
        firsts = np.array([band.add(column, start) for band, column in zip(self._bands, keys, strict=True)])
        originals = np.full(len(rows), -1)
        for candidates in firsts:
            open_rows = np.flatnonzero((originals < 0) & (candidates < start + np.arange(len(rows))))
            theirs = b"".join(map(self._sketches.read, candidates[open_rows].tolist()))
            similarity = (np.frombuffer(theirs, np.uint8).reshape(-1, SLOTS) == rows[open_rows]).mean(axis=1)
            alike = open_rows[similarity >= _LEAST_SIMILARITY]
            originals[alike] = candidates[alike]
        return originals

    def _judge(self, rows: np.ndarray, batch: DocumentBatch) -> None:
        start = len(self._kept_flags)
        known, originals = self._sketches.count - start, self._originals(rows)
        self._kept_flags += (originals < 0).tobytes()
        if len(self._examples) < _EXAMPLES:
            self._excerpts.extend(b"".join(map(_excerpt, _compared(batch, self._settings))))
            for row in np.flatnonzero(originals >= 0)[: _EXAMPLES - len(self._examples)].tolist():
                earlier = self._shown(int(originals[row]) - known) if originals[row] >= known else None
                example = DuplicateExample(dropped=self._shown(start + row), earlier=earlier)
                self._examples.append((start + row, example))

    def _shown(self, number: int) -> str:
        return " ".join(self._excerpts.read(number).decode(errors="ignore").split())


def _excerpt(text: bytes) -> bytes:
    """Return both ends of a text, since two that only share a preamble begin alike."""
    if len(text) > _SHOWN_BYTES:
        text = text[: _SHOWN_BYTES // 2 - 5] + b" ... " + text[-_SHOWN_BYTES // 2 :]
    return text.ljust(_SHOWN_BYTES)


def _compared(batch: DocumentBatch, settings: DataSettings) -> list[bytes]:
    """Conversations that share only a long system prompt are not alike."""
    if batch.whole and not (documents := document_type(settings)).divisible:
        return [documents.said(text)[:LONGEST_PIECE] for text in batch.texts]
    return batch.texts


def _questions(batch: DocumentBatch, settings: DataSettings) -> list[str] | None:
    """Return what each row is asked: all but a conversation's answers, or the first of several text fields."""
    if batch.whole and (asked := document_type(settings).asked):
        return list(map(asked, batch.texts))
    if batch.whole and len(settings.text_fields) > 1:
        return [text.partition(b"\n\n")[0].decode() for text in batch.texts]
    return None


def _sketched(
    reading: Reading, batches: Iterable[DocumentBatch], settings: DataSettings, judged: int = 0
) -> Iterator[tuple[DocumentBatch, np.ndarray | None]]:
    """Yield each batch with the sketches of the documents that begin in it, unless they are the first `judged`."""

    def numbered() -> Iterator[tuple[DocumentBatch, bool]]:
        count = 0
        for batch in batches:
            yield batch, count >= judged and batch.part < _JUDGED_PIECES
            count += len(batch.texts) * batch.ends

    def hashed(item: tuple[DocumentBatch, bool]) -> tuple[DocumentBatch, np.ndarray | None]:
        batch, is_new = item
        if not (is_new and batch.texts):
            return batch, None
        texts, digests, step = _compared(batch, settings), batch.digests, _DOCUMENTS_AT_ONCE
        questions = _questions(batch, settings)
        parts = (slice(at, at + step) for at in range(0, len(texts), step))
        rows = (signatures(texts[part], digests[part], questions and questions[part]) for part in parts)
        return batch, np.concatenate(list(map(sketches, rows))) if batch.whole else next(rows)

    waiting: list[tuple[DocumentBatch, np.ndarray]] = []
    for batch, found in reading.workers.in_order(hashed, numbered()):
        if batch.whole or found is None:
            yield batch, found
            continue
        waiting.append((batch, found))
        if batch.ends or len(waiting) == _JUDGED_PIECES:
            yield waiting[0][0], sketches(np.min([rows for _, rows in waiting], axis=0))
            yield from ((piece, None) for piece, _ in waiting[1:])
            waiting.clear()
