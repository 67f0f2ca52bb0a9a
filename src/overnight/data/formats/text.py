"""Text files, of any size."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from overnight.data.documents import END_OF_TEXT, LONGEST_PIECE, PIECE_BYTES, DocumentBatch, cut_after, pieces
from overnight.data.formats import notes
from overnight.data.formats.kinds import MARKDOWN, suffix_of
from overnight.data.formats.opened import Opened

_SEPARATOR = END_OF_TEXT.encode()
# Room for a separator, and the newlines before it, of which only the start has been read.
_MARGIN = 1024
_FRONT_MATTER = re.compile(
    r"\s*?(?:---[ \t]*\n(.*?\n)??(?:---|\.\.\.)|\+\+\+[ \t]*\n(.*?\n)??\+\+\+)[ \t]*(?:\n+|\Z)", re.S
)
_YAML_KEY = re.compile(r"""["']?([\w$@][\w .:/-]{0,40}?)["']?:(\s|$)""")
_FIELD_NAME = re.compile(r"[a-z_$@][\w.:/-]*", re.A)
_USUAL_KEY = re.compile(
    r"title|authors?|tags|aliases|categor(y|ies)|layout|slug|description|keywords|draft|status"
    r"|(\w+ )?(date|created|modified|updated|published)( \w+)?",
    re.I,
)
_TOML_KEY = re.compile(r"""^\s*["']?[\w.-]+["']? *=""", re.M)
_LONGEST_FRONT_MATTER = 1 << 16


def read_plain(file: Opened) -> Iterator[DocumentBatch]:
    """Split the file into documents at each end-of-text token, and drop the newlines around that."""
    return _read(file.chunks(), separated=True)


def read_source(file: Opened) -> Iterator[DocumentBatch]:
    """Read the file as one document, in which a spelled end-of-text token is just text."""
    chunks = file.chunks()
    if suffix_of(file.name) in MARKDOWN and not file.keep_markup:
        chunks = chain([without_front_matter("".join(islice(chunks, 2)), file)], chunks)
    return _read(chunks, separated=False)


def without_front_matter(text: str, file: Opened) -> str:
    """Drop the YAML or TOML that opens a Markdown text. Prose between two rules is no such thing."""
    if not (found := _FRONT_MATTER.match(text, 0, _LONGEST_FRONT_MATTER)):
        return text
    if (found[1] and not _is_yaml_metadata(found[1])) or (found[2] and not _TOML_KEY.search(found[2])):
        return text
    file.note(notes.FRONT_MATTER, count=len(found[0].strip()))
    return text[found.end() :]


def _is_yaml_metadata(block: str) -> bool:
    """Tell metadata from prose with colons, such as a chapter's title or a dialogue, by its keys."""
    keys = [_YAML_KEY.match(line) for line in block.splitlines() if line[:1] not in " \t#-]}"]
    if not all(keys):
        return False
    names = [key[1] for key in keys if key]
    is_set_off = block.startswith("\n")  # As Markdown's rules are, and front matter seldom is.
    return any(
        _USUAL_KEY.fullmatch(name) or (_FIELD_NAME.fullmatch(name) and not is_set_off) for name in names
    )


def _read(chunks: Iterator[str], *, separated: bool) -> Iterator[DocumentBatch]:
    pending, part, follows_separator = b"", 0, False
    for chunk in chunks:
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
