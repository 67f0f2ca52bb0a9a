"""The sources that have a name, read from `catalogue.yaml`."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import resources

import yaml

from overnight.errors import OvernightError

_START = re.compile(rb"^(\xef\xbb\xbf)?\*\*\* ?START OF TH(E|IS) PROJECT GUTENBERG[^*]*\*\*\*", re.M | re.I)
_END = re.compile(
    rb"^(\*\*\* ?END OF TH(E|IS) PROJECT GUTENBERG|End of (the )?Project Gutenberg)", re.M | re.I
)
_TITLE_BYTES = 5000


@dataclass(frozen=True)
class Entry:
    description: str
    licence: str
    conversations: bool = False
    commercial_use: bool = True
    size: int = 0  # Bytes to download.
    # One text:
    url: str | None = None
    sha256: str | None = None
    title: str | None = None
    # A data set on the Hub. `train` and `valid` are globs; a file that matches both is for validation.
    repository: str | None = None
    revision: str = "main"
    train: str = ""
    valid: str | None = None
    valid_documents: int | None = None
    valid_size: int = 0
    train_files: int = 1
    text_bytes: int | None = None
    tokens: int | None = None
    vocab_size: int | None = None
    tokenizer: str | None = None


@cache
def catalogue() -> dict[str, Entry]:
    text = resources.files("overnight.data.sources").joinpath("catalogue.yaml").read_text("utf-8")
    return {name: Entry(**fields) for name, fields in yaml.safe_load(text).items()}


def catalogue_name(name: str) -> str | None:
    """Return the catalogue's spelling of `name`, which may be in any letter case, with `-` or `_`."""
    spellings = {known.replace("_", "-"): known for known in catalogue()}
    return spellings.get(re.sub("[_ ]", "-", name.strip().lower()))


def without_gutenberg_wrapper(book: bytes, title: str, name: str) -> bytes:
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
