"""The validation split: which text is never trained on. The choice depends on the documents alone."""

import json
import re
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from overnight.config import DataSettings
from overnight.data.documents import LONGEST_PIECE, DocumentBatch, cut_after
from overnight.data.tokenizer.sample import LowestKeys
from overnight.errors import OvernightError
from overnight.units import format_bytes

_MOST_WHOLE_BYTES = 8_000_000
_MOST_TAIL_BYTES = 16_000_000
_FEWEST_DOCUMENTS = 8
_SHORT_BYTES, _SHORT_AMONG_MANY_BYTES = 4000, 32_000
_PASSAGE_BYTES = 16_000
_SCORED_BYTES = 250_000
_LINE_START = re.compile(rb"(?<=\n)[!-~]")


@dataclass
class ValidationSplit:
    # By a text's digest, how many of its bytes may be trained on. So its duplicates are left out too.
    trainable: dict[int, int] = field(default_factory=dict)
    texts: int = 0  # Different documents and ends of documents.
    documents: int = 0  # Whole documents, with their duplicates.


def requested_bytes(settings: DataSettings, text_bytes: int) -> int | None:
    """Return what `data.valid_size` comes to in a text of this size, or None for the default split."""
    size = settings.valid_size
    return max(1, round(text_bytes * float(size[:-1]) / 100)) if isinstance(size, str) else size


class DuplicateIndex:
    """The index holds every document's hash and size, and the texts that are first in line for validation."""

    def __init__(self, settings: DataSettings, estimated_bytes: int) -> None:
        self._settings = settings
        self._digests, self._sizes = array("Q"), array("q")
        self._pieced_bytes = 0
        requested = requested_bytes(settings, estimated_bytes)
        self._candidates: LowestKeys[bytes] = (
            LowestKeys(2 * _MOST_WHOLE_BYTES)
            if requested is None
            else LowestKeys(2 * (requested + LONGEST_PIECE), smallest_size=1)
        )

    def add(self, batch: DocumentBatch) -> None:
        if batch.whole:
            for digest, text in zip(batch.digests, batch.texts, strict=True):
                self._candidates.add(digest, len(text), text)
        else:
            self._pieced_bytes += batch.size
        if batch.part:
            self._digests[-1] ^= batch.digests[0]
            self._sizes[-1] += batch.size
        else:
            self._digests.extend(batch.digests)
            self._sizes.extend(map(len, batch.texts))

    @property
    def documents(self) -> int:
        return len(self._digests)

    @property
    def text_bytes(self) -> int:
        return int(np.asarray(self._sizes).sum())

    def duplicates(self) -> int:
        return self.documents - sum(map(len, self._distinct_sizes()))

    def _buckets(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the digests and sizes a sixteenth at a time, so that sorting takes little memory and can be stopped."""
        digests, sizes = np.asarray(self._digests), np.asarray(self._sizes)
        buckets = digests.astype(np.uint8) % 16
        for bucket in range(16):
            inside = np.flatnonzero(buckets == bucket)
            yield digests[inside], sizes[inside]

    def _distinct_sizes(self) -> Iterator[np.ndarray]:
        for digests, sizes in self._buckets():
            yield sizes[np.unique(digests, return_index=True)[1]]

    def split(self, again: Iterable[DocumentBatch], path: Path) -> ValidationSplit:
        """Write the short documents with the lowest hashes, and the ends of long ones, which are read `again`."""
        sizes = np.concatenate(list(self._distinct_sizes()))
        total = int(sizes.sum())
        longest_short = longest_short_document(total, len(sizes))
        long_whole = sizes[(sizes > longest_short) & (sizes <= LONGEST_PIECE)]
        long_bytes = min(total, self._pieced_bytes + int(long_whole.sum()))
        requested = requested_bytes(self._settings, total)
        if requested is None:
            share, share_of_few = _default_share(total, long_bytes), 0.1
        elif requested < total:
            share = share_of_few = requested / total
        else:
            raise OvernightError(
                f"data.valid_size is {format_bytes(requested)}, and there are only {format_bytes(total)}"
                " of text to take it from.",
                "Give a smaller size.",
            )

        candidates = [item for item in self._candidates.items() if len(item[1]) <= longest_short]
        chosen: dict[int, bytes] = {}
        size = 0
        for digest, text in candidates:
            wanted = (total - long_bytes) * (share if len(chosen) >= _FEWEST_DOCUMENTS else share_of_few)
            if size >= wanted:
                break
            if size + len(text) / 2 <= wanted:
                chosen[digest] = text
                size += len(text)
        if not (chosen or long_bytes):
            chosen.update([min(candidates, key=lambda item: len(item[1]))])
        split = ValidationSplit(dict.fromkeys(chosen, 0))
        whole = np.array(list(chosen), np.uint64)
        split.documents = sum(int(np.isin(digests, whole).sum()) for digests, _ in self._buckets())
        if long_bytes:
            chosen |= _tails(again, share, longest_short, split.trainable)
        split.texts = len(chosen)
        _write((DocumentBatch([text]) for text in _fair_order(chosen)), path)
        return split


def split_from(batches: Iterable[DocumentBatch], path: Path) -> ValidationSplit:
    """Write text that was given for validation: all of it, in its order."""
    split = ValidationSplit()

    def noted() -> Iterator[DocumentBatch]:
        for batch in batches:
            split.trainable.update(dict.fromkeys(batch.digests, 0))
            split.texts = split.documents = split.documents + len(batch.texts) * batch.ends
            yield batch

    _write(noted(), path)
    return split


def longest_short_document(total: int, documents: int) -> int:
    """Return the size up to which a document is never cut. A model would learn to end an answer at the cut."""
    if documents == 1:
        return 0
    among_many = min(_SHORT_AMONG_MANY_BYTES, total // 2) if documents >= _FEWEST_DOCUMENTS else 0
    return max(total // 10, _SHORT_BYTES, among_many)


def _default_share(total: int, long_bytes: int) -> float:
    most = _MOST_TAIL_BYTES if 2 * long_bytes > total else min(max(total // 100, 10**6), _MOST_WHOLE_BYTES)
    return min(0.1, most / max(total, 1))


def _tails(
    batches: Iterable[DocumentBatch], share: float, longest_short: int, trainable: dict[int, int]
) -> dict[int, bytes]:
    """Return the last `share` of each long document's characters."""
    tails = {}
    # The pieces that the tail may begin in, with their lengths.
    recent: deque[tuple[DocumentBatch, int]] = deque()
    characters = 0
    for batch in batches:
        long = (
            [DocumentBatch([text]) for text in batch.texts if len(text) > longest_short]
            if batch.whole
            else [batch]
        )
        for piece in long:
            recent.append((piece, _characters(piece.texts[0])))
            characters += recent[-1][1]
            while sum(length for _, length in recent) - recent[0][1] > characters * share + 1:
                recent.popleft()
            if piece.ends:
                wanted, parts = max(1, characters - int(characters * (1 - share) + 1e-6)), []
                for earlier, length in reversed(recent):
                    if wanted > 0:
                        (text,), (digest,) = earlier.texts, earlier.digests
                        trainable[digest] = len(text.decode()[:-wanted].encode())
                        parts.append(text[trainable[digest] :])
                        wanted -= length
                tails[piece.digests[0]] = b"".join(reversed(parts))
                recent.clear()
                characters = 0
    return tails


def _characters(text: bytes) -> int:
    """Count the characters: in UTF-8, every byte but those from 0x80 to 0xBF begins a character."""
    return int(np.count_nonzero(np.frombuffer(text, np.int8) >= -0x40))


def _fair_order(texts: dict[int, bytes]) -> list[bytes]:
    """Interleave long texts in passages, since a score covers only the start of the validation text."""
    if len(texts) == 1 or sum(map(len, texts.values())) <= _SCORED_BYTES:
        return list(texts.values())
    placed = []
    for digest, text in texts.items():
        passages, phase = list(_passages(text)), digest % 2**32 / 2**32
        placed += [((number + phase) / len(passages), passage) for number, passage in enumerate(passages)]
    return [passage for _, passage in sorted(placed)]


def _passages(text: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(text):
        end = len(text)
        if end - start > 2 * _PASSAGE_BYTES:
            line = _LINE_START.search(text, start + _PASSAGE_BYTES, start + 2 * _PASSAGE_BYTES)
            end = line.start() if line else cut_after(text, start + _PASSAGE_BYTES)
        yield text[start:end]
        start = end


def _write(batches: Iterable[DocumentBatch], path: Path) -> None:
    """Write one JSON string on each line."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for batch in batches:
            for text in batch.texts:
                quoted = json.dumps(text.decode(), ensure_ascii=False)
                file.write(quoted[bool(batch.part) : -1] + ('"\n' if batch.ends else ""))
