"""From the names that the user gave to the files behind them."""

import codecs
import difflib
import math
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from overnight.addresses import is_address, public_name
from overnight.config import DataSettings
from overnight.data.documents import whole_documents
from overnight.data.formats import explain_read_errors, kind_in
from overnight.data.formats.kinds import EXTRACTORS, KINDS, MAIL, MARKDOWN, Kind, kind_of, suffix_of
from overnight.data.layout import GROUP_SHARDS, SHARD_TOKENS, capacity_for
from overnight.data.sources import local
from overnight.data.sources.catalogue import catalogue, catalogue_name
from overnight.data.sources.conversations import (
    notes_on_kind,
    refuse_unused_assistant,
    remote_conversations,
    settle_kind,
)
from overnight.data.sources.estimate import estimate_text_bytes
from overnight.data.sources.extracted import check_remote_documents, decided_extract, is_extracted
from overnight.data.sources.reading import Reading, opened, trial_bytes
from overnight.data.sources.source import Source, SourceFile, slug
from overnight.data.sources.splits import validates_on_own_split
from overnight.errors import OvernightError
from overnight.reporter import Reporter

_MISTYPED_ADDRESS = re.compile(r"\W*https?[:/]/|[^/\\]+:[^/\\]+@|[\w.:-]+/.*\?\w+=", re.I)


@dataclass(frozen=True)
class Corpus:
    sources: list[Source]
    valid: list[Source]
    absolute: DataSettings  # Paths are absolute, and Hub sources pinned to a commit.
    text_bytes: int  # An estimate.

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def vocab_size(self) -> int | None:
        return self.sources[0].vocab_size if len(self.sources) == 1 else None

    @property
    def tokenizer(self) -> str | None:
        return self.sources[0].tokenizer if len(self.sources) == 1 else None

    @property
    def licences(self) -> list[str]:
        return [f"{source.name}: {source.licence}" for source in self.sources if source.licence]

    @property
    def remote(self) -> bool:
        return any(source.download_count for source in self.sources)

    @property
    def local_bytes(self) -> int:
        return max(0, self.text_bytes - sum(source.text_bytes or 0 for source in self.sources))

    def source_bytes(self) -> list[int]:
        """Estimate the size of each source's text."""
        settings = self.absolute.replace(documents=None)
        return [estimate_text_bytes([source], settings) for source in self.sources]

    @property
    def warnings(self) -> list[str]:
        skipped = [warning for source in self.sources + self.valid for warning in source.warnings]
        return [*dict.fromkeys(skipped), *notes_on_kind(self.sources, self.absolute)]

    def warn_of_skipped_files(self, reporter: Reporter) -> None:
        """Warn of the files that were left out. A command calls this once, however often it resolves them."""
        for warning in self.warnings:
            reporter.warn(warning)

    def refuse_unread_sources(self, tokens: int | None) -> None:
        """Refuse a streamed source that training on `tokens` would never reach, going by estimated sizes."""
        settings, streamed = self.absolute, [source for source in self.sources if source.streamed]
        tokens = settings.train_tokens or tokens
        if not streamed or len(self.sources) == 1:
            return
        # Text that is taken whole comes first. Training shuffles all of each shard group that it enters.
        whole_bytes = estimate_text_bytes(self.sources, settings.replace(documents=None))
        whole_bytes -= sum(source.text_bytes or 0 for source in streamed)
        group = GROUP_SHARDS * (settings.shard_tokens or SHARD_TOKENS)
        tokens_left = (math.ceil(tokens / group) * group if tokens else math.inf) - whole_bytes / 4
        bytes_left = trial_bytes(tokens) if tokens and tokens < group else math.inf
        if settings.documents:
            bytes_left = self.text_bytes - whole_bytes
        for source in streamed:
            if min(tokens_left, bytes_left) <= 0:
                raise OvernightError(
                    f"{source.pinned} would never be read: sources are read one after another, streamed ones"
                    " last, and the others already hold all the text that is needed.",
                    "Give each source a share with --weights, or leave it out.",
                )
            tokens_left -= source.tokens or (source.text_bytes or 0) / 4
            bytes_left -= source.text_bytes or 0

    def download_bytes(self, tokens: int | None) -> tuple[int, int]:
        """Estimate the files and bytes that training on `tokens` downloads, without the network."""
        shard_tokens = self.absolute.shard_tokens or SHARD_TOKENS
        is_trial = bool(self.absolute.documents or (tokens and tokens < GROUP_SHARDS * shard_tokens))
        wanted = capacity_for(tokens, 0, shard_tokens) if tokens else math.inf
        files = size = 0.0
        for source in sorted(self.sources + self.valid, key=lambda source: source.streamed):
            text_bytes = source.text_bytes or 1
            if not source.streamed or source in self.valid:
                files, size = files + source.download_count, size + source.download_size
            elif is_trial:
                text = self.text_bytes if self.absolute.documents else trial_bytes(tokens or 0)
                files, size = files + 1, size + source.download_size * min(1, text / text_bytes)
                break
            elif wanted > 0:
                held = source.tokens or text_bytes / 4
                count = math.ceil(min(1, wanted / held) * source.download_count)
                files += count + bool(source.valid_size)
                size += source.download_size * count / source.download_count + source.valid_size
                wanted -= held
        return int(files), int(size)


def resolve_corpus(settings: DataSettings, reporter: Reporter, among_others: bool = False) -> Corpus:
    """Find the files, and whether they hold text or conversations."""
    sources, valid, absolute = find_sources(settings, reporter, among_others)
    with reporter.task("Reading the first documents") if absolute.extract else nullcontext():
        return Corpus(sources, valid, *settle_kind(sources, absolute))


def find_sources(
    settings: DataSettings, reporter: Reporter, among_others: bool = False
) -> tuple[list[Source], list[Source], DataSettings]:
    """Return the sources to train and validate on, and the settings with their names pinned.

    A source that stands `among_others` in a mixture need not have a use for every option.
    """
    if not settings.sources:
        raise OvernightError(
            "No text was given.", "Name files, a folder, or one of `overnight prepare --list`."
        )
    sources, valid = (_resolve_all(names, settings, reporter) for names in (settings.sources, settings.valid))
    valid = [source.for_scoring() for source in valid]
    absolute = settings.replace(
        sources=[source.pinned for source in sources],
        valid=[source.pinned for source in valid],
        encoding=encoding_name(settings.encoding),
        tokenizer=settings.tokenizer and pinned_tokenizer(settings.tokenizer),
        extract=decided_extract(sources + valid, settings),
    )
    if validates_on_own_split(settings):
        valid = [source.for_scoring() for source in sources if source.held_out]
    if not among_others:
        refuse_unused_options(sources, valid, absolute)
    return sources, valid, absolute


def with_remote_kind(settings: DataSettings, reporter: Reporter) -> DataSettings:
    """Return the settings, with `conversations` set if they name an address that holds such."""
    first = _resolve_all([name for name in settings.sources[:1] if is_address(name)], settings, Reporter())
    found = first and remote_conversations(first[0], settings, reporter)
    return settings.replace(conversations=found) if found else settings


def read_documents(corpus: Corpus, reporter: Reporter) -> Iterator[str]:
    """Yield all of the corpus's text, in order."""
    corpus.warn_of_skipped_files(reporter)
    with Reading(corpus.sources, corpus.absolute, reporter) as reading:
        yield from whole_documents(reading.everything())
        reading.report()


def pinned_name(name: str) -> str:
    """Return what `Corpus.absolute` calls a source, but for a Hub commit that only the network knows."""
    if is_address(name):
        return public_name(name)
    return (not local.exists(name) and catalogue_name(name)) or local.pinned_path(name)


def pinned_tokenizer(name: str) -> str:
    if name.strip().lower() in ("bpe", "char"):
        return name.strip().lower()
    return str(local.absolute(name)) if local.exists(name) else name


def encoding_name(name: str) -> str:
    try:
        "".encode(name)  # Unlike `codecs.lookup`, this refuses what is no text encoding.
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise OvernightError(
            f"There is no encoding {name!r}.",
            "Give --encoding a name such as utf-8, cp1252, latin-1 or utf-16.",
        ) from None


def _resolve_all(names: list[str], settings: DataSettings, reporter: Reporter) -> list[Source]:
    sources = [_resolve(public_name(name), settings, reporter) for name in names]
    return list({source.pinned: source for source in sources}.values())


def _resolve(name: str, settings: DataSettings, reporter: Reporter) -> Source:
    if not local.exists(name) and _MISTYPED_ADDRESS.match(name) and not is_address(name):
        # It is not repeated, for the sake of any password in it.
        raise OvernightError("A source looks like an address, but is none.", "Begin it with https://")
    if not is_address(name) and (local.exists(name) or local.is_glob(name)):
        return local.local_source(name, settings)
    known = catalogue_name(name)
    if known == "python-stdlib":
        return Source(known, slug(known), local.standard_library, catalogue()[known].licence)
    if known or is_address(name):
        from overnight.data.sources import remote

        if known:
            return remote.catalogue_source(known, reporter)
        return check_remote_documents(remote.address_source(name, reporter), settings)
    folder = local.absolute(name).parent
    beside = (
        [str(Path(name).parent / each.name) for each in folder.glob("*")] if local.exists(str(folder)) else []
    )
    nearest = difflib.get_close_matches(name.lower(), catalogue(), 1)
    nearest = nearest or difflib.get_close_matches(name, beside, 1, 0.8)
    raise OvernightError(
        f"{name} does not exist: it is no file, folder or catalogue name.",
        f"Did you mean {nearest[0]}?" if nearest else "`overnight prepare --list` shows the catalogue.",
    )


def _kind(file: SourceFile, settings: DataSettings) -> Kind | None:
    """Return the kind of a file, or None if only reading all of it can tell."""
    if file.extractor and is_extracted(file, settings):
        is_utf8 = file.extractor == "ipynb"  # Always, so --encoding has no say.
        return Kind("", "", is_binary=is_utf8 or EXTRACTORS[file.extractor].is_binary)
    if (kind := kind_of(file.name)) not in (None, "plain") or file.url:
        return KINDS.get(kind or "")
    with suppress(OSError, OvernightError), Path(file.name).open("rb") as raw:
        reader = opened(file, raw, settings)
        with explain_read_errors(reader):
            return KINDS[kind_in(reader)]
    return None


def _users_files(sources: list[Source]) -> Iterator[SourceFile]:
    return (file for source in sources if source.pinned not in catalogue() for file in source.files)


def refuse_unused_keep_markup(corpora: list[Corpus]) -> None:
    """Check a new request only: `eval` takes the setting from the run, whatever text it is given."""
    listed = (file for corpus in corpora for file in _users_files(corpus.sources + corpus.valid))
    if corpora and not any(file.extractor == "page" or suffix_of(file.name) in MARKDOWN for file in listed):
        raise OvernightError(
            "data.keep_markup is for web pages and Markdown files, and none was given.", "Leave it out."
        )


def refuse_unused_options(sources: list[Source], valid: list[Source], settings: DataSettings) -> None:
    if settings.max_bytes and all(source.streamed for source in sources):
        raise OvernightError(
            "data.max_bytes is for text that is read whole, and these sources are read only as far as needed.",
            "Leave it out, or give --tokens or --documents.",
        )
    refuse_unused_assistant(sources, settings.replace(conversations=True))
    sources = sources + valid
    if settings.sender and not any(file.extractor in MAIL for file in _users_files(sources)):
        raise OvernightError("--sender chooses among mail, and none was given.", "Leave it out.")

    def kinds() -> Iterator[Kind | None]:
        return (_kind(file, settings) for file in _users_files(sources))

    if settings.text_field and all(kind and not kind.is_table for kind in kinds()):
        raise OvernightError(
            "--text-field names a column, but none of your files is a table.", "Leave it out."
        )
    if settings.encoding != "utf-8" and all(kind and kind.is_binary for kind in kinds()):
        raise OvernightError(
            "--encoding is for text, JSON and CSV files, and none was given.", "Leave it out."
        )
