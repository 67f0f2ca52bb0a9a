"""A finished token cache: an immutable folder of shards, validation text, a tokenizer and a manifest."""

import hashlib
import json
import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from overnight.config import DataSettings, Section
from overnight.data import extraction
from overnight.data.cache.contents import KindCount
from overnight.data.cache.document_types import document_type
from overnight.data.conversations import Conversation, from_document
from overnight.data.formats import READER_VERSION
from overnight.data.layout import (
    GROUP_SHARDS,
    ID_BITS,
    MANIFEST,
    SHARD_TOKENS,
    TOKENIZER,
    VALIDATION,
    is_cache,
)
from overnight.data.tokenizer import Tokenizer, spelled_special_warning
from overnight.errors import OvernightError
from overnight.files import file_sha256
from overnight.migrations import FORMAT, lift
from overnight.reporter import Reporter
from overnight.units import format_count

# Raise this when the same documents and settings give another tokenizer, validation split or stream.
BUILD_VERSION = 3
TEXT_VERSION = f"{READER_VERSION}.{BUILD_VERSION}"
# The checksums that this process has computed, by path and modification time.
_checksums: dict[tuple[Path, int], str] = {}


def text_version(settings: DataSettings) -> str:
    """Identify all the code that turns these settings' files into tokens."""
    return f"{TEXT_VERSION}+{extraction.version()}" if settings.extract else TEXT_VERSION


class StoredFile(Section):
    # A cache may come from a stranger, so a name cannot lead out of its folder.
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    size: int
    sha256: str


class Origin(Section):
    name: str
    size: int
    version: str
    sha256: str | None = None


class DuplicateExample(Section):
    """Both ends of a document that was dropped, and of the one that it repeats, if that is in the same text."""

    dropped: str
    earlier: str | None


class Manifest(Section):
    format: int = FORMAT
    settings: DataSettings
    licences: list[str]
    train_files: list[Origin]
    valid_files: list[Origin]
    trial: bool  # Made from the first parts of remote files, and so no prefix of their full stream.
    trial_bytes: int | None  # The text that a small budget took of them.
    whole: bool
    vocab_size: int
    dtype: Literal["uint16", "uint32"]
    documents: int
    duplicates: int
    train_tokens: int
    train_bytes: int
    valid_tokens: int
    valid_bytes: int
    tokenizer: StoredFile
    held_out: StoredFile
    shards: list[StoredFile]
    text_version: str
    contents: list[KindCount]
    notes: list[str]  # The warnings that reading gave.
    spelled_special: dict[str, int]  # Special tokens that the text spells out, and that stayed text.
    duplicates_dropped: int
    duplicate_examples: list[DuplicateExample]
    first_conversation: Conversation | None
    kept_validation: bool  # Made for a run, around the validation text that it already had.


class TokenCache:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest
        self.settings, self.licences, self.whole = manifest.settings, manifest.licences, manifest.whole
        self.vocab_size, self.documents = manifest.vocab_size, manifest.documents
        self.train_tokens, self.valid_tokens = manifest.train_tokens, manifest.valid_tokens
        self.bytes_per_token = manifest.train_bytes / max(manifest.train_tokens, 1)
        self.shard_tokens = manifest.settings.shard_tokens or SHARD_TOKENS
        self.first_group_tokens = min(self.train_tokens, GROUP_SHARDS * self.shard_tokens)
        self.token_bytes = 2 if manifest.dtype == "uint16" else 4

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Check the format and the size of every file. A file's checksum is checked when it is first read."""
        path = Path(path).absolute()
        if not is_cache(path):
            raise OvernightError(f"{path} is not a token cache.", "Make one with `overnight prepare`.")
        try:
            fields = lift("cache", json.loads((path / MANIFEST).read_bytes()), path / MANIFEST)
            cache = cls(path, Manifest.model_validate(fields))
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            raise _damaged(path, MANIFEST, "cannot be read") from None
        full, rest = divmod(cache.train_tokens, cache.shard_tokens)
        sizes = [shard.size / cache.token_bytes for shard in cache.manifest.shards]
        if len(sizes) != full + bool(rest) or sizes != [cache.shard_tokens] * full + [rest] * bool(rest):
            raise _damaged(path, MANIFEST, "lists shards that do not add up to its count of tokens")
        for file in cache._files():
            if not (path / file.name).is_file():
                raise _damaged(path, file.name, "is missing")
            if (size := (path / file.name).stat().st_size) != file.size:
                raise _damaged(path, file.name, f"has {size:,} bytes instead of {file.size:,}")
        return cache

    def verify(self, reporter: Reporter) -> None:
        with reporter.task("Checking the cache", sum(file.size for file in self._files()), "bytes") as task:
            for file in self._files():
                self._checked(file, afresh=True)
                task.advance(file.size)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.load(self._checked(self.manifest.tokenizer))
        tokenizer.parse_special = self.settings.parse_special
        return tokenizer

    def shard_path(self, number: int) -> Path:
        """Return the path of a shard, once its checksum has been checked."""
        return self._checked(self.manifest.shards[number])

    def read_ahead(self, shard: StoredFile) -> None:
        """Read a shard through, and keep its checksum for `shard_path`."""
        path = self.path / shard.name
        _checksums[path, path.stat().st_mtime_ns] = file_sha256(path)

    def require_rows(self, rows: int) -> None:
        """Refuse text with a token for which a model of `rows` embedding rows has none."""
        self.tokenizer.embedding_rows = rows
        added = self.tokenizer.backend.get_added_tokens_decoder()
        never_read = {
            number for number, token in added.items() if token.special and not self.settings.parse_special
        }
        if not never_read.issuperset(range(rows, self.vocab_size)):
            for number in range(len(self.manifest.shards)):
                ids = np.fromfile(self.shard_path(number), f"<u{self.token_bytes}")
                self.tokenizer.require_row(int(self._without_flags(ids).max()))
            for document in self.validation_documents():
                self.tokenizer.encode(document)

    def warn_of_spelled_special(self, reporter: Reporter) -> None:
        if self.manifest.spelled_special:
            reporter.warn(spelled_special_warning("The text", self.manifest.spelled_special))

    def first_tokens(self, count: int) -> np.ndarray:
        """Return at most `count`, all from the first group, which every run touches: the unseen stays so."""
        parts = []
        for shard in self.manifest.shards[:GROUP_SHARDS]:
            size = min(count, shard.size // self.token_bytes)
            parts.append(np.fromfile(self._checked(shard), f"<u{self.token_bytes}", size))
            count -= size
        return self._without_flags(np.concatenate(parts))

    def _without_flags(self, tokens: np.ndarray) -> np.ndarray:
        return tokens & ID_BITS if document_type(self.settings).uses_template else tokens

    def fingerprint(self, tokens: int | None = None) -> str:
        """Identify the tokenizer, and the stream as far as the group that holds its first `tokens`."""
        groups = None if tokens is None else max(1, math.ceil(tokens / (GROUP_SHARDS * self.shard_tokens)))
        files = [self.manifest.tokenizer, *self.manifest.shards[: groups and groups * GROUP_SHARDS]]
        return hashlib.sha256("".join(file.sha256 for file in files).encode()).hexdigest()

    def validation_documents(self) -> Iterator[str]:
        """Return the validation text. Of a conversation, that is what the user and the assistant say."""
        said = document_type(self.settings).said
        return (said(text.encode()).decode() for text in self.stored_validation())

    def validation_conversations(self, size: int) -> Iterator[Conversation]:
        """Yield whole conversations, until they come to `size` bytes."""
        for text in self.stored_validation():
            yield from_document(text)
            if (size := size - len(text.encode())) <= 0:
                return

    @property
    def validation_path(self) -> Path:
        return self._checked(self.manifest.held_out)

    def stored_validation(self) -> Iterator[str]:
        try:
            yield from read_validation(self.validation_path)
        except ValueError:
            raise _damaged(self.path, VALIDATION, "cannot be read") from None

    def _files(self) -> list[StoredFile]:
        return [self.manifest.tokenizer, self.manifest.held_out, *self.manifest.shards]

    def _checked(self, file: StoredFile, afresh: bool = False) -> Path:
        path = self.path / file.name
        try:
            key = path, path.stat().st_mtime_ns
            if afresh or key not in _checksums:
                _checksums[key] = file_sha256(path)
        except OSError as error:
            raise _damaged(self.path, file.name, f"cannot be read: {error.strerror}") from None
        if _checksums[key] != file.sha256:
            raise _damaged(self.path, file.name, "does not match its checksum")
        return path


def read_validation(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        yield from map(json.loads, file)


def check_settings(cache: TokenCache, settings: DataSettings) -> None:
    """Refuse the settings that were given, and are not those that the cache was made with."""
    from overnight.data.sources.corpus import encoding_name, pinned_name, pinned_tokenizer

    made = cache.settings
    sources = [name for name in settings.sources if not is_cache(name)]
    tokenizer = settings.tokenizer and pinned_tokenizer(settings.tokenizer)
    given = settings.model_dump(include=settings.identity().keys() - {"weights"}, exclude_defaults=True) | {
        "sources": _same_names([pinned_name(name) for name in sources], made.sources),
        "valid": _same_names([pinned_name(name) for name in settings.valid], made.valid),
        "tokenizer": None if tokenizer == str(cache.path / TOKENIZER) else tokenizer,
        "vocab_size": None if settings.vocab_size == cache.vocab_size else settings.vocab_size,
        "encoding": None if settings.encoding == "utf-8" else encoding_name(settings.encoding),
        "extract": None if made.extract is None else settings.extract,
        "conversations": settings.conversations if made.conversations else settings.conversations or None,
    }
    differences = [
        f"data.{key} is {_shown(getattr(made, key))}, not {_shown(value)}"
        for key, value in given.items()
        if value not in (None, [], "") and value != getattr(made, key)
    ]
    if settings.train_tokens and settings.train_tokens > cache.train_tokens and not cache.whole:
        differences.append(
            f"it holds {format_count(cache.train_tokens)} tokens, not {format_count(settings.train_tokens)}"
        )
    if differences:
        raise OvernightError(
            f"The cache {cache.path} was made with other settings: {'; '.join(differences)}.",
            "A cache never changes. Leave those settings out, or prepare another with a new --out.",
        )


def _same_names(given: list[str], made: list[str]) -> list[str]:
    """Return `given` without repeats, and with a Hub source in the pinned form that the cache knows it by."""
    if any(name.startswith("hf://") for name in given):
        from overnight.data.sources.hub import pins

        given = [next((pinned for pinned in made if pins(pinned, name)), name) for name in given]
    return list(dict.fromkeys(given))


def _shown(value: object) -> str:
    if value is None or value == []:
        return "not set"
    return " ".join(value) if isinstance(value, list) else str(value)


def _damaged(path: Path, name: str, problem: str) -> OvernightError:
    return OvernightError(
        f"The cache {path} is damaged: {name} {problem}.",
        "Delete that folder. `prepare`, `train` and `resume` make it again from its sources.",
    )
