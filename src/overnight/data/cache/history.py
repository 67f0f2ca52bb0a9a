"""How a cache's sources, and the way that they are read, may have changed since it was made."""

from collections import Counter
from pathlib import Path

from overnight.data.cache import TEXT_VERSION, Manifest, TokenCache
from overnight.data.cache.build import origins
from overnight.data.cache.validation import longest_short_document
from overnight.data.formats.kinds import MARKDOWN, kind_of, suffix_of
from overnight.data.formats.opened import Opened
from overnight.data.layout import is_cache
from overnight.data.sources import local
from overnight.data.sources.catalogue import catalogue
from overnight.data.sources.corpus import read_documents, resolve_corpus
from overnight.errors import OvernightError
from overnight.reporter import Reporter, SilentReporter

# Over ten times the longest short document, a text has the split that it always had.
_LARGEST_RESPLIT_BYTES = 400_000


def source_bytes(cache: TokenCache) -> int:
    return sum(file.size for file in cache.manifest.train_files + cache.manifest.valid_files)


def predates_readers(manifest: Manifest) -> bool:
    """Tell whether a cache was made of the user's own files, by readers that have since been corrected."""
    is_older = manifest.text_version.partition("+")[0] != TEXT_VERSION
    return is_older and not set(manifest.settings.sources) <= catalogue().keys()


def has_most_files_of(cache: TokenCache, earlier: TokenCache) -> bool:
    """Tell whether most of the files behind a cache were behind an earlier one. One that moved keeps its size."""
    new, old = cache.manifest, earlier.manifest
    # A data set's own validation split was once among the files that are trained on.
    pairs = [
        (new.train_files, old.train_files),
        (new.valid_files if new.settings.valid else [], old.valid_files),
    ]
    sizes = ([Counter(file.size for file in listed) for listed in pair] for pair in pairs)
    return all(2 * (now & then).total() > now.total() for now, then in sizes if now)


def may_read_differently(cache: TokenCache, earlier_documents: int, earlier_bytes: int | None) -> bool:
    """Tell whether the files behind `cache`, unchanged, can have given other tokens in an earlier version.

    The first version's runs record nothing of their files, not even `earlier_bytes`. So this lists where
    reading has changed since, and any other difference means that the files have. Extend it with
    READER_VERSION and BUILD_VERSION.
    """
    made = cache.manifest
    names = [file.name for file in made.train_files + made.valid_files]
    recounted = not cache.whole or cache.documents != earlier_documents
    resized = recounted if earlier_bytes is None else earlier_bytes != source_bytes(cache)
    # Folders and globs pass over more files than they did, and follow links in another way.
    named = set(made.settings.sources + made.settings.valid)
    if resized and any(name not in named and not name.startswith("http") for name in names):
        return True
    if resized and earlier_bytes is not None:
        return False
    # The libraries that extract documents change, as do chat templates' masks. Markdown has lost its front matter.
    if made.settings.extract or made.settings.conversations or any(map(_has_front_matter, names)):
        return True
    # A data set's own validation split is no longer trained on, and --dedup tells rows apart by their questions.
    if (made.valid_files and not made.settings.valid) or made.settings.dedup:
        return True
    # Since runs have recorded their size, every kind of table has come to be read differently.
    if earlier_bytes is not None and any(kind_of(name) != "plain" for name in names):
        return True
    # JSON's wrappers and the quotes of delimited files are read differently.
    tables = [name for name in names if kind_of(name) in ("json", "csv", None)]
    if any(suffix_of(name) not in ("jsonl", "ndjson") for name in tables):
        return True
    if tables and earlier_documents <= len(names):  # Each may be one wrapper, on one line.
        return True
    return (not recounted or not cache.whole) and _had_short_documents_cut(cache)


def _has_front_matter(name: str) -> bool:
    if suffix_of(name) not in MARKDOWN:
        return False
    try:
        with Path(name).open("rb") as raw:
            start = Opened(name, raw).decompressed().read(64)
    except OSError:
        return True  # It is remote, and may have some.
    return b"---" in start or b"+++" in start


def _had_short_documents_cut(cache: TokenCache) -> bool:
    """Tell whether a document that is now kept whole is over a tenth of the text, and so lost its end."""
    made = cache.manifest
    if made.valid_files or made.trial or made.train_bytes + made.valid_bytes > _LARGEST_RESPLIT_BYTES:
        return False
    corpus = resolve_corpus(made.settings, Reporter())
    if corpus.text_bytes > 10 * _LARGEST_RESPLIT_BYTES:
        return False
    sizes = [len(text.encode()) for text in set(read_documents(corpus, SilentReporter()))]
    return any(sum(sizes) // 10 < size <= longest_short_document(sum(sizes), len(sizes)) for size in sizes)


def unread_files(cache: TokenCache, sources: list[str]) -> list[str]:
    """Return the local files of `sources` that are new or changed since the cache was made."""
    listed, settings = [], cache.settings.replace(extract=bool(cache.settings.extract))
    for name in sources:
        if "://" not in name and not is_cache(name) and (local.exists(name) or local.is_glob(name)):
            try:
                listed += local.local_source(name, settings).files
            except OvernightError:
                continue  # A run that has its cache needs no sources.
    now = origins(listed)
    then = {file.name: (file.size, file.version) for file in cache.manifest.train_files}
    # A file that has moved is known by its size alone.
    moved = {then[name][0] for name in then.keys() - {file.name for file in now}}
    return [
        file.name
        for file in now
        if (then[file.name] != (file.size, file.version) if file.name in then else file.size not in moved)
    ]
