"""Which text is never trained on. The choice depends on the documents alone."""

import json
import re
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from overnight.data.documents import Batch, cut_after
from overnight.data.tokenizer.sample import LowestKeys

_MOST_WHOLE_BYTES = 8_000_000
_MOST_TAIL_BYTES = 16_000_000
_FEWEST_DOCUMENTS = 8
_PASSAGE_BYTES = 16_000
_SCORED_BYTES = 250_000
_LINE_START = re.compile(rb"(?<=\n)[!-~]")


@dataclass
class HeldOut:
    # By a text's digest, how many of its bytes may be trained on. So its duplicates are held out too.
    trainable: dict[int, int] = field(default_factory=dict)
    texts: int = 0  # Different documents and ends of documents.
    documents: int = 0  # Whole documents, with their duplicates.


class Census:
    """One pass over documents: their sizes and hashes, and those that are first in line to be held out."""

    def __init__(self) -> None:
        self._digests, self._sizes = array("Q"), array("q")
        self._long_bytes = 0
        self._candidates: LowestKeys[bytes] = LowestKeys(2 * _MOST_WHOLE_BYTES)

    def add(self, batch: Batch) -> None:
        if batch.whole:
            for digest, text in zip(batch.digests, batch.texts, strict=True):
                self._candidates.add(digest, len(text), text)
        else:
            self._long_bytes += batch.size
        if batch.part:
            self._digests[-1] ^= batch.digests[0]
            self._sizes[-1] += batch.size
        else:
            self._digests.extend(batch.digests)
            self._sizes.extend(map(len, batch.texts))

    @property
    def documents(self) -> int:
        return len(self._digests)

    def duplicates(self) -> int:
        digests = np.sort(self._digests)
        return int((digests[1:] == digests[:-1]).sum())

    def hold_out(self, again: Iterable[Batch], path: Path) -> HeldOut:
        """Whole documents with the lowest hashes, and the ends of long ones, which are read `again`."""
        _, firsts = np.unique(self._digests, return_index=True)
        total = int(np.asarray(self._sizes)[firsts].sum())
        candidates = [(digest, text) for digest, text in self._candidates.items() if 10 * len(text) <= total]
        oversized = sum(len(text) for _, text in self._candidates.items() if 10 * len(text) > total)
        long_bytes = min(total, self._long_bytes + oversized)
        most = (
            _MOST_TAIL_BYTES if 2 * long_bytes > total else min(max(total // 100, 10**6), _MOST_WHOLE_BYTES)
        )
        share = min(0.1, most / max(total, 1))

        held = HeldOut()
        chosen: dict[int, bytes] = {}
        size, short_bytes = 0, total - long_bytes
        for digest, text in candidates:
            wanted = short_bytes * (share if len(chosen) >= _FEWEST_DOCUMENTS else 0.1)
            if size >= wanted:
                break
            if size + len(text) / 2 <= wanted or not (chosen or long_bytes):
                chosen[digest], held.trainable[digest] = text, 0
                size += len(text)
        held.documents = int(np.isin(self._digests, np.array(list(chosen), np.uint64)).sum())
        if long_bytes:
            chosen |= _tails(again, share, total, held.trainable)
        held.texts = len(chosen)
        _write((Batch([text]) for text in _fair_order(chosen)), path)
        return held


def hold_out_all(batches: Iterable[Batch], path: Path) -> HeldOut:
    """For text that was given as held-out. It keeps its order."""
    held = HeldOut()

    def noted() -> Iterator[Batch]:
        for batch in batches:
            held.trainable.update(dict.fromkeys(batch.digests, 0))
            held.texts = held.documents = held.documents + len(batch.texts) * batch.ends
            yield batch

    _write(noted(), path)
    return held


def _tails(batches: Iterable[Batch], share: float, total: int, trainable: dict[int, int]) -> dict[int, bytes]:
    """The last `share` of each long document's characters."""
    tails = {}
    recent: deque[tuple[Batch, int]] = deque()  # The pieces that the tail may begin in, with their lengths.
    characters = 0
    for batch in batches:
        long = [Batch([text]) for text in batch.texts if 10 * len(text) > total] if batch.whole else [batch]
        for piece in long:
            recent.append((piece, _characters(piece.texts[0])))
            characters += recent[-1][1]
            while sum(length for _, length in recent) - recent[0][1] > characters * share + 1:
                recent.popleft()
            if piece.ends:
                wanted, tail = characters - int(characters * (1 - share) + 1e-6), b""
                for earlier, length in reversed(recent):
                    if wanted > 0:
                        (text,), (digest,) = earlier.texts, earlier.digests
                        trainable[digest] = len(text.decode()[:-wanted].encode())
                        tail, wanted = text[trainable[digest] :] + tail, wanted - length
                tails[piece.digests[0]] = tail
                recent.clear()
                characters = 0
    return tails


def _characters(text: bytes) -> int:
    """In UTF-8, every byte but those from 0x80 to 0xBF begins a character."""
    return int(np.count_nonzero(np.frombuffer(text, np.int8) >= -0x40))


def _fair_order(texts: dict[int, bytes]) -> list[bytes]:
    """A score covers only the start of the held-out text, so long texts are dealt out in passages."""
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


def _write(batches: Iterable[Batch], path: Path) -> None:
    """One JSON string a line."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for batch in batches:
            for text in batch.texts:
                quoted = json.dumps(text.decode(), ensure_ascii=False)
                file.write(quoted[bool(batch.part) : -1] + ('"\n' if batch.ends else ""))
