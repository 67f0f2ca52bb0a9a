"""Project Gutenberg's books, without their wrapper."""

import re

from overnight.errors import OvernightError

_START = re.compile(rb"^(\xef\xbb\xbf)?\*\*\* ?START OF TH(E|IS) PROJECT GUTENBERG[^*]*\*\*\*", re.M | re.I)
_END = re.compile(
    rb"^(\*\*\* ?END OF TH(E|IS) PROJECT GUTENBERG|End of (the )?Project Gutenberg)", re.M | re.I
)
_TITLE_BYTES = 5000


def unwrap(book: bytes, title: str, name: str) -> bytes:
    remedy = "Download the book yourself, and give its file."
    start = _START.search(book)
    end = start and _END.search(book, start.end())
    if not start or not end:
        raise OvernightError(f"{name} is not a whole Project Gutenberg book.", remedy)
    if _words(title.encode()) not in _words(book[: start.end() + _TITLE_BYTES]):
        raise OvernightError(f"{name} is another book: {title!r} is not in its title.", remedy)
    return book[start.end() : end.start()].strip() + b"\n"


def _words(text: bytes) -> bytes:
    return re.sub(rb"\W+", b" ", text.lower())
