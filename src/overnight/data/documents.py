"""Batches of documents, each about a megabyte of UTF-8. A long document comes piece by piece."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

END_OF_TEXT = "<|endoftext|>"
PIECE_BYTES = 1 << 20
_SEARCH_BYTES = 1 << 16
LONGEST_PIECE = PIECE_BYTES + _SEARCH_BYTES
# Places where our split and GPT-2's both end a word, so that a cut there changes no token.
_BETWEEN_WORDS = re.compile(r"(?<=\S)(?= )|(?<=[^\W\d_])(?=[\n,.，。])")


@dataclass
class DocumentBatch:
    """Whole documents, or else piece number `part` of one long document."""

    texts: list[bytes]
    part: int = 0
    ends: bool = True
    kind: str = ""  # Of the file that the texts are from, such as ".txt".
    _digests: list[int] | None = None

    @property
    def whole(self) -> bool:
        return self.ends and not self.part

    @property
    def size(self) -> int:
        return sum(map(len, self.texts))

    @property
    def digests(self) -> list[int]:
        """Return 64 bits of each text's SHA-256, plus the part, so that a document's pieces always differ."""
        if self._digests is None:
            hashes = (hashlib.sha256(text).digest()[:8] for text in self.texts)
            self._digests = [(int.from_bytes(each, "big") + self.part) % 2**64 for each in hashes]
        return self._digests


def with_digests(batch: DocumentBatch) -> DocumentBatch:
    """Hash the batch now, in a worker thread: hashing releases the GIL."""
    _ = batch.digests
    return batch


def cut_after(text: bytes, position: int) -> int:
    """Return the first place from `position` on where `text` can be cut."""
    while position < len(text) and text[position] & 0xC0 == 0x80:
        position += 1
    window = text[position : position + _SEARCH_BYTES - 4].decode(errors="ignore")
    found = _BETWEEN_WORDS.search(window)
    return position + (len(window[: found.start()].encode()) if found else 0)


def pieces(text: bytes, part: int = 0) -> Iterator[DocumentBatch]:
    """Cut a document, or what is left of one from piece `part` on, at places that only its text decides."""
    start = 0
    while len(text) - start > LONGEST_PIECE:
        end = cut_after(text, start + PIECE_BYTES)
        yield DocumentBatch([text[start:end]], part, ends=False)
        start, part = end, part + 1
    yield DocumentBatch([text[start:]], part)


def batches_of(texts: Iterable[bytes]) -> Iterator[DocumentBatch]:
    gathered: list[bytes] = []
    size = 0
    for text in texts:
        if gathered and size + len(text) > PIECE_BYTES:
            yield DocumentBatch(gathered)
            gathered, size = [], 0
        if len(text) > LONGEST_PIECE:
            yield from pieces(text)
        else:
            gathered.append(text)
            size += len(text)
    if gathered:
        yield DocumentBatch(gathered)


def merged(batches: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
    """Join small batches from one kind of file."""
    gathered: list[bytes] = []
    size, kind = 0, ""
    for batch in batches:
        if gathered and batch.kind != kind:
            yield DocumentBatch(gathered, kind=kind)
            gathered, size = [], 0
        kind = batch.kind
        if batch.whole:
            gathered += batch.texts
            size += batch.size
        if gathered and (size >= PIECE_BYTES // 2 or not batch.whole):
            yield DocumentBatch(gathered, kind=kind)
            gathered, size = [], 0
        if not batch.whole:
            yield batch
    if gathered:
        yield DocumentBatch(gathered, kind=kind)


def by_lines(batches: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
    """Make each line that is not blank a document, without the spaces at its end."""
    begun: list[bytes] = []  # A line that the pieces of a long document have yet to end.
    for batch in batches:
        lines = b"\n".join(batch.texts).split(b"\n")
        rest = None if batch.ends else lines.pop()
        if lines:
            lines[0], begun = b"".join([*begun, lines[0]]), []
        if rest is not None:
            begun.append(rest)
        for each in batches_of(filter(None, map(bytes.rstrip, lines))):
            each.kind = batch.kind
            yield each


def batches_up_to(batches: Iterable[DocumentBatch], limit: int) -> Iterator[DocumentBatch]:
    """Yield all up to and including the document, or piece of one, in which `limit` falls."""
    for batch in batches:
        for index, text in enumerate(batch.texts):
            limit -= len(text)
            if limit <= 0:
                yield DocumentBatch(batch.texts[: index + 1], batch.part, kind=batch.kind)
                return
        yield batch


def first_documents(
    batches: Iterable[DocumentBatch], count: int, *, repeats: list[int] | None = None
) -> Iterator[DocumentBatch]:
    """Yield `count` documents. Given a list of `repeats`, it leaves those out and adds their digests there.

    A long document is known by its first piece.
    """
    seen: set[int] = set()
    kept: list[bytes] = []
    for batch in batches:
        if not batch.part:
            kept = []
            for text, digest in zip(batch.texts, batch.digests, strict=True):
                if len(kept) == count:
                    break
                if repeats is not None and digest in seen:
                    repeats.append(digest)
                else:
                    seen.add(digest)
                    kept.append(text)
            count -= len(kept)
        if kept:
            yield DocumentBatch(kept, kind=batch.kind) if batch.whole else batch
        if not count and batch.ends:
            return


def whole_documents(batches: Iterable[DocumentBatch]) -> Iterator[str]:
    begun: list[bytes] = []
    for batch in batches:
        if batch.whole:
            yield from (text.decode() for text in batch.texts)
            continue
        begun += batch.texts
        if batch.ends:
            yield b"".join(begun).decode()
            begun = []


def first_bytes(documents: Iterable[str], limit: int) -> Iterator[str]:
    """Yield the documents up to `limit` bytes of UTF-8, the last one cut between two characters."""
    for document in documents:
        encoded = document[:limit].encode()[:limit]
        if text := encoded.decode(errors="ignore"):
            yield text
        limit -= len(encoded)
        if limit == 0:
            return
