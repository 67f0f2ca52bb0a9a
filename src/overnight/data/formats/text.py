"""Text files, of any size."""

from collections.abc import Iterator

from overnight.data.documents import END_OF_TEXT, LONGEST_PIECE, PIECE_BYTES, DocumentBatch, cut_after, pieces
from overnight.data.formats.opened import Opened

_SEPARATOR = END_OF_TEXT.encode()
# Room for a separator, and the newlines before it, of which only the start has been read.
_MARGIN = 1024


def read_plain(file: Opened) -> Iterator[DocumentBatch]:
    """Split the file into documents at each end-of-text token, and drop the newlines around that."""
    return _read(file, separated=True)


def read_source(file: Opened) -> Iterator[DocumentBatch]:
    """Read the file as one document, in which a spelled end-of-text token is just text."""
    return _read(file, separated=False)


def _read(file: Opened, *, separated: bool) -> Iterator[DocumentBatch]:
    pending, part, follows_separator = b"", 0, False
    for chunk in file.chunks():
        pending += chunk.encode()
        segments = pending.split(_SEPARATOR) if separated else [pending]
        for number, pending in enumerate(segments, 1):
            if follows_separator and not part:
                pending = pending.lstrip(b"\n")
            if number < len(segments):
                yield from _ending(pending.rstrip(b"\n"), part)
                part, follows_separator = 0, True
        while len(pending) > LONGEST_PIECE + _MARGIN:
            end = cut_after(pending, PIECE_BYTES)
            yield DocumentBatch([pending[:end]], part, ends=False)
            pending, part = pending[end:], part + 1
    yield from _ending(pending.rstrip(b"\n") if follows_separator else pending, part)


def _ending(text: bytes, part: int) -> Iterator[DocumentBatch]:
    if part or (text and not text.isspace()):
        yield from pieces(text, part)
