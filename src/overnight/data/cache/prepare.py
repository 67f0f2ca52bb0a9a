"""Finding the cache that some text and settings call for, or else making it."""

import dataclasses
import hashlib
import itertools
import json
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from overnight import files
from overnight.config import DataSettings
from overnight.data.cache import (
    FORMAT,
    GROUP_SHARDS,
    SHARD_TOKENS,
    Origin,
    TokenCache,
    check_settings,
    is_cache,
    text_version,
)
from overnight.data.cache.build import (
    DRAFT,
    SURVEY,
    BuildRequest,
    build,
    origins,
)
from overnight.data.cache.deadline import OutOfTime
from overnight.data.cache.dedup import KnownText
from overnight.data.cache.document_types import document_type
from overnight.data.cache.validation import requested_bytes
from overnight.data.disk import locked, require_space, writing
from overnight.data.extraction import store
from overnight.data.layout import capacity_for
from overnight.data.sources.corpus import Corpus, pinned_tokenizer
from overnight.data.sources.reading import trial_bytes
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.bpe import SMALLEST_VOCABULARY
from overnight.errors import OvernightError, shell_command
from overnight.reporter import Reporter
from overnight.units import format_amount, format_bytes, format_count

_DEFAULT_VOCABULARY = 32_768
_MOST_VALID_BYTES = 500_000_000


def prepare_cache(
    corpus: Corpus,
    settings: DataSettings,
    *,
    tokens: int | None,
    unseen_tokens: int = 0,
    out: Path | None,
    verify: bool,
    reporter: Reporter,
    tokenizer: Tokenizer | None = None,
    known: Sequence[KnownText] = (),
    validation: Sequence[str] | None = None,
) -> TokenCache:
    """Return a cache with `tokens` to train on and an unseen split, or with all of the text if that is less.

    A run that has begun gives its own `tokenizer`, in place of the one that the settings would learn or load.
    It may give its `validation` text too, in place of a split.
    """
    tokens = settings.train_tokens or tokens
    if out and is_cache(out):
        cache = _existing(out, corpus, settings, tokens)
    else:
        request = build_request(corpus, settings, tokens, unseen_tokens, tokenizer, known)
        request = dataclasses.replace(request, validation=validation)
        identity = identity_of(request)
        out = out and out.resolve()
        stem = out or _automatic_stem(request)
        files.require_utf8(stem)
        if out and out.exists() and (not out.is_dir() or any(out.iterdir())) and not is_cache(out):
            raise OvernightError(f"{out} holds something other than a token cache.", "Give another --out.")
        if out and os.path.ismount(out):
            raise OvernightError(
                f"{out} is a mount point, which a finished cache cannot be renamed to.",
                f"Give a folder inside it, such as --out {out / corpus.name}.",
            )
        with writing(stem), locked(stem, reporter):
            if not out:
                files.make_private(stem.parent)
            # Another process may have made it in the meantime.
            found = _existing(out, corpus, settings, tokens) if out and is_cache(out) else None
            found = found or (None if out else _large_enough(stem, request))
            if not found:
                destination = out or _free_path(stem.with_name(f"{stem.name}-{request.capacity or 'all'}"))
                with _work_folder(stem, identity) as work:
                    _check_space(request, work)
                    files.publish(build(request, work, reporter), destination)
                return _handed_over(TokenCache.open(destination), corpus, reporter)
        cache = found
    reporter.info(f"Reusing the cache {cache.path}")
    for note in cache.manifest.notes:
        reporter.warn(note)
    if verify:
        cache.verify(reporter)
    return _handed_over(cache, corpus, reporter)


def _handed_over(cache: TokenCache, corpus: Corpus, reporter: Reporter) -> TokenCache:
    """Tie the extracted text to the cache, and say how many duplicates it dropped."""
    with_documents = (source for source in corpus.sources + corpus.valid if source.has_documents)
    store.keep_for(
        cache.path, [file.name for each in with_documents for file in each.files if file.extractor]
    )
    if cache.settings.dedup:
        dropped, sources = cache.manifest.duplicates_dropped, ", ".join(cache.settings.sources)
        examples = (
            f" For examples: {shell_command('overnight', 'inspect', str(cache.path))}" if dropped else ""
        )
        reporter.info(
            f"Dropped {format_amount(dropped, 'exact or near duplicate')} from {sources}.{examples}"
        )
    return cache


def _automatic_stem(request: BuildRequest) -> Path:
    return files.home() / "caches" / f"{request.corpus.name}-{identity_of(request)[:16]}"


def _free_path(path: Path) -> Path:
    """`clean` leaves a cache's folder if someone has put a file in it."""
    others = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], others) if not os.path.lexists(each))


def build_request(
    corpus: Corpus,
    settings: DataSettings,
    tokens: int | None,
    unseen_tokens: int,
    tokenizer: Tokenizer | None = None,
    known: Sequence[KnownText] = (),
) -> BuildRequest:
    tokens = settings.train_tokens or tokens
    name = pinned_tokenizer(settings.tokenizer or corpus.tokenizer or "bpe")
    vocab_size = settings.vocab_size or corpus.vocab_size or _DEFAULT_VOCABULARY
    if name == "bpe" and vocab_size < SMALLEST_VOCABULARY:
        raise OvernightError(
            f"data.vocab_size cannot be {vocab_size}: 256 bytes, padding and end-of-text come first.",
            f"Give {SMALLEST_VOCABULARY} or more, or use --tokenizer char.",
        )
    for source in corpus.sources:
        if source.streamed and not (tokens or settings.documents or source.pinned.startswith("http")):
            raise OvernightError(
                f"All of {source.pinned} is {format_bytes(source.download_size)} to download.",
                "Say how much of it you need, with --tokens, --documents or data.train_tokens.",
            )
    for source in corpus.valid:
        if source.download_size > _MOST_VALID_BYTES:
            raise OvernightError(
                f"--valid is taken whole, and {source.pinned} is {format_bytes(source.download_size)} to download.",
                "Name a smaller file, or leave it out: a validation split is then made for you.",
            )
    _check_valid_size(corpus, settings)
    shard_tokens = settings.shard_tokens or SHARD_TOKENS
    filled = corpus.absolute.replace(
        tokenizer=name,
        vocab_size=vocab_size if name == "bpe" else None,
        shard_tokens=shard_tokens,
        train_tokens=settings.train_tokens,
        workers=settings.workers,
    )
    if tokenizer is None and name not in ("bpe", "char"):
        tokenizer = Tokenizer.named(name)
    if tokenizer:
        tokenizer = document_type(filled).tokenizer(tokenizer)
    streams = any(source.streamed for source in corpus.sources) and not settings.documents
    trial = trial_bytes(tokens) if streams and tokens and tokens < GROUP_SHARDS * shard_tokens else None
    if trial and isinstance(settings.valid_size, int):
        trial += 2 * settings.valid_size
    capacity = tokens and capacity_for(tokens, unseen_tokens, shard_tokens)
    return BuildRequest(corpus, filled, tokenizer, capacity, trial, known)


def _check_valid_size(corpus: Corpus, settings: DataSettings) -> None:
    streamed = [source for source in corpus.sources if source.streamed]
    if (
        isinstance(settings.valid_size, str)
        and streamed
        and (streamed[0].list_valid or not settings.documents)
    ):
        raise OvernightError(
            f"data.valid_size cannot be a share of {streamed[0].pinned}, which is read only as far as needed.",
            "Give it in bytes, such as data.valid_size=2MB.",
        )
    if (size := requested_bytes(settings, corpus.text_bytes) or 0) > _MOST_VALID_BYTES:
        raise OvernightError(
            f"data.valid_size comes to {format_bytes(size)}, and the limit is {format_bytes(_MOST_VALID_BYTES)}.",
            "Give a smaller size.",
        )


def identity_of(request: BuildRequest) -> str:
    """Hash all that decides the stream of tokens."""
    sources = request.corpus.sources + request.corpus.valid
    sources += [source for text in request.known for source in text.sources]
    facts = [
        FORMAT,
        text_version(request.settings),
        request.settings.identity(),
        request.tokenizer and request.tokenizer.to_json(),
        request.trial,
        request.validation,
        [(file.name, file.size, file.version) for source in sources for file in source.files],
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _large_enough(stem: Path, request: BuildRequest) -> TokenCache | None:
    made = [path for path in sorted(stem.parent.iterdir()) if path.name.startswith(f"{stem.name}-")]
    for cache in map(TokenCache.open, filter(is_cache, made)):
        if cache.whole or request.trial or cache.train_tokens >= (request.capacity or math.inf):
            return cache
    return None


def _existing(out: Path, corpus: Corpus, settings: DataSettings, tokens: int | None) -> TokenCache:
    cache = TokenCache.open(out)
    # The caller may have chosen the vocabulary itself, and a prepared cache fixes the tokenizer.
    check_settings(cache, settings.replace(vocab_size=None))
    remedy = "A cache never changes. Prepare another with a new --out, or delete this one."
    made = cache.manifest
    if made.text_version != text_version(corpus.absolute):
        raise OvernightError(
            f"The cache {cache.path} was made by another version of overnight or of its `documents` extra, which"
            " read files differently: it may hold text that is now left out, or that was misread.",
            "Prepare another with a new --out, or delete this one if no run is using it.",
        )
    for sources, then in ((corpus.sources, made.train_files), (corpus.valid, made.valid_files)):
        # The Hub's and the catalogue's sources are pinned by the settings, and listing them might need the network.
        on_web = origins(
            file for source in sources if source.pinned.startswith("http") for file in source.files
        )
        now = origins(file for source in sources if not source.download_count for file in source.files)
        changed = set(now) ^ {file for file in then if "://" not in file.name}
        changed |= {file for file in on_web if not any(_is_same_on_web(file, each) for each in then)}
        if sources and changed:
            name = min(file.name for file in changed)
            raise OvernightError(f"{name} has changed since the cache {cache.path} was made.", remedy)
    # Without a budget, streamed text is never all wanted: the command only checks the cache.
    only_checking = not tokens and any(source.streamed for source in corpus.sources)
    same_trial = (
        tokens
        and (made.trial_bytes or 0) >= trial_bytes(tokens)
        and tokens < GROUP_SHARDS * cache.shard_tokens
    )
    if not (cache.whole or only_checking or same_trial or cache.train_tokens >= (tokens or math.inf)):
        wanted = f"{format_count(tokens)} are needed" if tokens else "its sources have more"
        raise OvernightError(
            f"The cache {cache.path} holds {format_count(cache.train_tokens)} tokens, and {wanted}.", remedy
        )
    return cache


def _is_same_on_web(now: Origin, then: Origin) -> bool:
    """A version is the server's, perhaps followed by a hash of the content."""
    same_version = now.version.startswith(then.version) or then.version.startswith(now.version)
    return (now.name, now.size) == (then.name, then.size) and same_version


@contextmanager
def _work_folder(stem: Path, identity: str) -> Iterator[Path]:
    """Yield a folder that outlives a failure if it holds finished work, for the same identity to resume."""
    work = stem.with_name(f".{stem.name}.partial")
    mark = work / identity
    # Without its draft, the folder is the remains of a finished cache, of which any part may be gone.
    if is_new := not (mark.exists() and (work / DRAFT).exists()):
        files.remove(work)
        files.private_folder(work)
        mark.touch()
    try:
        yield work
    except BaseException as error:
        if (is_new and isinstance(error, OutOfTime)) or not (work / SURVEY).exists():
            shutil.rmtree(work)
        raise
    shutil.rmtree(work)


def _check_space(request: BuildRequest, work: Path) -> None:
    text_bytes = min(request.corpus.text_bytes, request.trial or math.inf)
    tokens = min(
        text_bytes / (1 if request.settings.tokenizer == "char" else 4), request.capacity or math.inf
    )
    is_large = request.tokenizer and request.tokenizer.vocab_size > 2**16
    width = 4 if is_large or document_type(request.settings).uses_template else 2
    # Tokens are on disk twice until the shards are whole.
    needed = 2 * tokens * width - sum(path.stat().st_size for path in work.rglob("*.bin"))
    require_space(work.parent, int(needed), "The cache")
