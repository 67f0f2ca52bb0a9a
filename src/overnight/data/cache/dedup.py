"""`--dedup`: a document is dropped if it shares a MinHash band with any document before it.

The verdict depends only on earlier text. So workers change nothing, and a smaller cache is still a prefix.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from overnight.config import DataSettings
from overnight.data import conversations
from overnight.data.cache import DuplicateExample
from overnight.data.cache.minhash import BANDS, band_keys, signatures
from overnight.data.documents import LONGEST_PIECE, DocumentBatch
from overnight.data.sources.reading import Reading
from overnight.data.sources.source import Source
from overnight.reporter import Reporter, SilentReporter

# A longer document is judged by this many megabytes, which wait in memory for the verdict.
_JUDGED_PIECES = 16
_DOCUMENTS_AT_ONCE = 1024
_EXAMPLES, _OPENING_BYTES = 5, 160
_RECORD = np.dtype([("keys", "<u8", BANDS), ("opening", f"S{_OPENING_BYTES}")])


class KeySet:
    """Keys in a few sorted arrays, each under half as long as the one before: 8 bytes each, where a set takes 70."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Return for each key whether it has come before, in this call or an earlier one."""
        new, first = np.unique(keys, return_index=True)
        for run in self._runs:
            unknown = run.take(run.searchsorted(new), mode="clip") != new
            new, first = new[unknown], first[unknown]
        while self._runs and len(self._runs[-1]) <= 2 * len(new):
            new = np.concatenate([self._runs.pop(), new])
            new.sort(kind="stable")  # This only merges the two halves.
        if len(new):
            self._runs.append(new)
        seen = np.ones(len(keys), bool)
        seen[first] = False
        return seen


class KnownText:
    """Text that a cache must not repeat: that of --valid, or another source's in the same mixture."""

    def __init__(self, sources: list[Source], settings: DataSettings) -> None:
        self.sources, self._settings = sources, settings

    @cached_property
    def keys(self) -> list[np.ndarray]:
        with Reading(self.sources, self._settings, SilentReporter()) as reading:
            keyed = _keyed(reading, reading.everything(), self._settings)
            return [keys for _, keys in keyed if keys is not None]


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
        self._known, self._bands = list(known), [KeySet() for _ in range(BANDS)]
        self._kept_flags = bytearray()
        self._stage_starts = [0]  # In documents, for each stage up to the first that was not read to its end.
        self._examples: list[tuple[int, DuplicateExample]] = []
        self._records = TemporaryFile(dir=work)  # noqa: SIM115

    def __exit__(self, *error: object) -> None:
        self._records.close()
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
            for keys in self._known.pop().keys:
                self._seen(keys)
        for earlier in range(len(self._stage_starts) - 1, stages):
            for _ in self.stage(earlier):
                pass

    def _sifted(self, number: int, batches: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
        self._catch_up(number)
        position = self._stage_starts[number]
        for batch, keys in _keyed(self, batches, self._settings, len(self._kept_flags) - position):
            if keys is not None:
                self._judge(keys, batch)
            flags = self._kept_flags[position : position + len(batch.texts)]
            position += len(flags) * batch.ends
            if all(flags):
                yield batch
            elif any(flags):
                yield DocumentBatch(list(compress(batch.texts, flags)), kind=batch.kind)
        if number + 1 == len(self._stage_starts):
            self._stage_starts.append(position)

    def _seen(self, keys: np.ndarray) -> np.ndarray:
        return np.any([band.add(column) for band, column in zip(self._bands, keys.T, strict=True)], axis=0)

    def _judge(self, keys: np.ndarray, batch: DocumentBatch) -> None:
        seen, start = self._seen(keys), len(self._kept_flags)
        self._kept_flags += (~seen).tobytes()
        if len(self._examples) < _EXAMPLES:
            records = np.empty(len(keys), _RECORD)
            records["keys"] = keys
            records["opening"] = [text[:_OPENING_BYTES] for text in _compared(batch, self._settings)]
            self._records.write(records.tobytes())
            for row in np.flatnonzero(seen)[: _EXAMPLES - len(self._examples)].tolist():
                dropped, earlier = _shown(records[row]), self._earlier(keys[row], start + row)
                self._examples.append((start + row, DuplicateExample(dropped=dropped, earlier=earlier)))

    def _earlier(self, keys: np.ndarray, count: int) -> str | None:
        """Return the opening of the first of `count` documents that has one of these keys."""
        self._records.seek(0)
        found = None
        while count and found is None:
            size = min(count, 16_384)
            records = np.frombuffer(self._records.read(size * _RECORD.itemsize), _RECORD)
            found, count = (
                next(map(_shown, records[(records["keys"] == keys).any(axis=1)]), None),
                count - size,
            )
        self._records.seek(0, 2)
        return found


def _shown(record: np.void) -> str:
    return " ".join(record["opening"].decode(errors="ignore").split())


def _compared(batch: DocumentBatch, settings: DataSettings) -> list[bytes]:
    """Conversations that share only a long system prompt are not alike."""
    if getattr(settings, "conversations", None) and batch.whole:
        return [conversations.said(text)[:LONGEST_PIECE] for text in batch.texts]
    return batch.texts


def _keyed(
    reading: Reading, batches: Iterable[DocumentBatch], settings: DataSettings, judged: int = 0
) -> Iterator[tuple[DocumentBatch, np.ndarray | None]]:
    """Yield each batch with the keys of the documents that begin in it, unless they are the first `judged`."""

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
        rows = (
            signatures(texts[at : at + step], digests[at : at + step]) for at in range(0, len(texts), step)
        )
        return batch, np.concatenate(list(map(band_keys, rows))) if batch.whole else next(rows)

    waiting: list[tuple[DocumentBatch, np.ndarray]] = []
    for batch, found in reading.workers.in_order(hashed, numbered()):
        if batch.whole or found is None:
            yield batch, found
            continue
        waiting.append((batch, found))
        if batch.ends or len(waiting) == _JUDGED_PIECES:
            yield waiting[0][0], band_keys(np.min([rows for _, rows in waiting], axis=0))
            yield from ((piece, None) for piece, _ in waiting[1:])
            waiting.clear()
