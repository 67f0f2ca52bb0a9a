"""The texts that `eval` scores are opened here. Each can be read again for every model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from overnight.addresses import public_name
from overnight.config import DataSettings
from overnight.data.cache import TokenCache, is_cache
from overnight.data.documents import DocumentBatch, batches_of, first_documents
from overnight.data.sources.corpus import resolve_corpus
from overnight.data.sources.estimate import estimate_text_bytes
from overnight.data.sources.reading import Reading
from overnight.data.sources.source import Source
from overnight.errors import OvernightError
from overnight.evaluation.results import HELD_OUT
from overnight.files import escaped
from overnight.reporter import Reporter


@dataclass(frozen=True)
class EvalText:
    name: str
    size: int | None  # An estimate of its bytes, for the progress bar.
    read: Callable[[], Iterator[DocumentBatch]]
    settings: DataSettings
    files: Sequence[str] = ()


def has_validation(cache: TokenCache) -> bool:
    """All validation text may have been left out, as copies of training text."""
    return next(cache.stored_validation(), None) is not None


def validation_text(name: str, cache: TokenCache, limit: int | None) -> EvalText:
    def read() -> Iterator[DocumentBatch]:
        return batches_of(document.encode() for document in islice(cache.stored_validation(), limit))

    if not has_validation(cache):
        raise OvernightError(f"The cache {cache.path} has no validation text.", "Give --text a file instead.")
    return EvalText(name, None if limit else cache.manifest.valid_bytes, read, cache.settings)


def open_texts(
    names: Sequence[str], limit: int | None, settings: DataSettings, reporter: Reporter
) -> list[EvalText]:
    """Open each source as `settings` say. A prepared cache stands for its validation text."""
    names = list(dict.fromkeys(map(public_name, names)))
    short = [Path(name).name or name for name in names]
    distinct = len(set(short)) == len(short) and HELD_OUT not in short
    labels = dict(zip(names, map(escaped, short if distinct else names), strict=True))
    caches = [name for name in names if is_cache(Path(name).expanduser())]
    texts = {
        name: validation_text(labels[name], TokenCache.open(Path(name).expanduser()), limit)
        for name in caches
    }
    pinned = set()
    for name in (name for name in names if name not in caches):
        # Each is opened alone, since one may be conversations and another text.
        corpus = resolve_corpus(settings.replace(sources=[name]), reporter)
        source = corpus.sources[0].for_scoring()
        for warning in source.warnings:
            reporter.warn(warning)
        if source.pinned in pinned:
            raise OvernightError("--text names one source twice.", "Give each once.")
        pinned.add(source.pinned)
        if source.streamed and limit is None:
            raise OvernightError(
                f"{name} may be too large to score whole.", "Add --limit, such as --limit 1000."
            )
        texts[name] = EvalText(
            labels[name],
            None if limit else estimate_text_bytes([source], corpus.absolute),
            partial(_read, source, corpus.absolute, limit, reporter),
            corpus.absolute,
            [] if source.streamed else [file.name for file in source.files],
        )
    return [texts[name] for name in names]


def _read(
    source: Source, settings: DataSettings, limit: int | None, reporter: Reporter
) -> Iterator[DocumentBatch]:
    with Reading([source], settings, reporter) as reading:
        batches = reading.read(source.files, in_part=limit is not None)
        yield from batches if limit is None else first_documents(batches, limit)
        reading.report()
