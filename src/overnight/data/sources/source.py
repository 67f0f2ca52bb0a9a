"""What every kind of source comes down to: files in a fixed order."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property


@dataclass(frozen=True)
class SourceFile:
    name: str  # An absolute path, or what messages call a remote file.
    size: int
    version: str = ""  # A modification time, commit or ETag.
    url: str | None = None
    sha256: str | None = None
    title: str | None = None  # Of a Project Gutenberg book.
    in_folder: bool = False  # The user did not name it.
    ours: bool = False  # From the catalogue, so --encoding and --text-field are not about it.
    extractor: str | None = None  # What the `documents` extra would read it as.

    @property
    def on_hub(self) -> bool:
        return self.name.startswith("hf://")


@dataclass
class Source:
    """One SOURCE of the command line. Its files are listed late, since that may need the network."""

    pinned: str  # Names the same text from any folder, and on any day.
    name: str
    list_files: Callable[[], list[SourceFile]]
    licence: str | None = None
    download_size: int = 0
    download_count: int = 0
    text_bytes: int | None = None  # An estimate for remote text. Local text is measured.
    tokens: int | None = None
    streamed: bool = False  # Too large to take whole: read from its start, as far as needed.
    list_valid: Callable[[], list[SourceFile]] | None = None
    valid_documents: int | None = None
    valid_size: int = 0
    vocab_size: int | None = None
    tokenizer: str | None = None
    conversations: bool | None = None  # The catalogue knows. Of other sources, the files tell.
    warnings: list[str] = field(default_factory=list)  # Of files that were left out of a folder.
    has_documents: bool = False  # Its text depends on the `documents` extra.
    held_out: list[SourceFile] = field(default_factory=list)  # A local data set's own validation split.

    @cached_property
    def files(self) -> list[SourceFile]:
        return self.list_files()

    def for_scoring(self) -> "Source":
        """Return the source's own validation split, or all of it if it has none."""
        return replace(self, list_files=lambda: self.held_out, held_out=[]) if self.held_out else self


def slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-")[:32] or "text"
