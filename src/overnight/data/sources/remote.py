"""Sources that are downloaded: catalogue entries, data sets on the Hub, and single files on the web."""

import re
from dataclasses import replace
from functools import cache
from operator import itemgetter
from pathlib import Path
from urllib.parse import urlsplit

from overnight.addresses import full_address, is_private
from overnight.data.formats.kinds import (
    CONVERTERS,
    TABLES,
    extractor_of,
    is_binary_document,
    is_compressed,
    kind_of,
    names_a_suffix,
    not_text,
    suffix_of,
)
from overnight.data.sources.answers import current_answer, remembered
from overnight.data.sources.catalogue import catalogue
from overnight.data.sources.download import Downloads
from overnight.data.sources.hub import Address, Listing, list_dataset
from overnight.data.sources.source import Source, SourceFile, slug
from overnight.data.sources.splits import splits_of
from overnight.data.sources.web import STREAMED_BYTES, describe
from overnight.errors import OvernightError
from overnight.reporter import Reporter

_NOT_DATA = re.compile(r"(^|/)(\.|(readme|license|licence|dataset_infos?|dataset_dict|state)(\.\w+)?$)", re.I)
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.I)


def catalogue_source(name: str, reporter: Reporter) -> Source:
    entry = catalogue()[name]
    if entry.url:
        size = entry.size if entry.sha256 else 0
        file = SourceFile(entry.url, size, url=entry.url, sha256=entry.sha256, title=entry.title, ours=True)
        return Source(
            name, slug(name), lambda: [file], entry.licence, entry.size, 1, entry.size, conversations=False
        )

    @cache
    def listed(glob: str) -> list[SourceFile]:
        listing = list_dataset(Address(entry.repository or "", entry.revision, glob), reporter)
        return [replace(file, ours=True) for file in _data_files(listing, reporter)]

    def valid() -> list[SourceFile]:
        return listed(entry.valid) if entry.valid else []

    return Source(
        name,
        slug(name),
        lambda: [file for file in listed(entry.train) if file not in valid()],
        entry.licence,
        download_size=entry.size - entry.valid_size,
        download_count=entry.train_files,
        text_bytes=entry.text_bytes,
        tokens=entry.tokens,
        streamed=not entry.conversations or entry.size > STREAMED_BYTES,
        list_valid=valid if entry.valid else None,
        valid_documents=entry.valid_documents,
        valid_size=entry.valid_size,
        vocab_size=entry.vocab_size,
        tokenizer=entry.tokenizer,
        conversations=entry.conversations,
        warnings=[] if entry.commercial_use else [f"The licence of {name} is {entry.licence}."],
    )


def address_source(address: str, reporter: Reporter) -> Source:
    """Open an address, which is given by its public name."""
    if address.startswith("hf://"):
        if is_private(address):
            raise OvernightError(
                "An hf:// address takes no password or token.", "Run `hf auth login`, or set HF_TOKEN."
            )
        listing = list_dataset(Address.parse(address), reporter)
        name = listing.address.repository.partition("/")[2]
        return _source(
            str(listing.address), name, _data_files(listing, reporter), listing.licence, streamed=True
        )
    try:
        url = urlsplit(address)
        _ = urlsplit(full_address(address) or address).port
    except ValueError:  # Its message may quote a part of the password.
        raise OvernightError(
            f"{address} is not an address: its host or port cannot be read.",
            "Check it. In a password, write / as %2F, ? as %3F, # as %23, [ as %5B and ] as %5D.",
        ) from None
    if url.scheme not in ("https", "http"):
        raise OvernightError(f"{address} cannot be fetched.", "Give an https:// or hf://datasets/ address.")
    if suffix_of(url.path) in CONVERTERS:
        raise not_text(address, suffix_of(url.path))
    size, version, has_ranges = current_answer(
        address, address, lambda: describe(address, remembered(address)), itemgetter(1), reporter
    )
    file = SourceFile(f"{url.scheme}://{url.netloc}{url.path}", size, version, address)
    name = url.path.rpartition("/")[2].split(".")[0] or url.netloc
    return _source(address, name, [file], None, streamed=has_ranges and size > STREAMED_BYTES)


def private_download(address: str, reporter: Reporter) -> Path:
    """Download an address with credentials for another machine, which is never given those."""
    source = address_source(address, reporter)
    if source.streamed:
        raise OvernightError(
            f"{address} is read only as far as needed, and its password or token stays on this machine.",
            "Make a cache of it here with `overnight prepare`, and train on that.",
        )
    return Downloads(reporter).fetch(source.files[0])


def dataset_file(repository: str, revision: str, path: str, reporter: Reporter) -> Path:
    """Return one whole file of a data set, checked, and downloaded only once."""
    return Downloads(reporter).fetch(list_dataset(Address(repository, revision, path), reporter).files[path])


def _source(
    pinned: str, name: str, files: list[SourceFile], licence: str | None, *, streamed: bool
) -> Source:
    files = [replace(file, extractor=extractor_of(file.name)) for file in files]
    size = sum(file.size for file in files)
    # A server that does not tell a size most likely makes the file as it goes, so it is small.
    text_bytes = int(sum(file.size * _usual_expansion(file) for file in files)) or 10**6
    source = Source(
        pinned, slug(name), lambda: files, licence, size, len(files), text_bytes, streamed=streamed
    )
    source.has_documents = any(file.extractor for file in files)
    return source


def _usual_expansion(file: SourceFile) -> float:
    if is_binary_document(file.name):
        return 0.1
    return 2.5 if is_compressed(file.name) else 1.7 if kind_of(file.name) == "parquet" else 1


def _data_files(listing: Listing, reporter: Reporter) -> list[SourceFile]:
    """Choose the files to read: a repository also holds a card, other splits, and often a second format."""
    if listing.address.glob in listing.files:
        return [listing.files[listing.address.glob]]
    has_wildcard = re.search(r"[*?\[]", listing.address.glob)
    candidates = [path for path in listing.files if not _NOT_DATA.search(path)]
    paths = list(filter(kind_of, candidates))
    if not paths and has_wildcard and names_a_suffix(listing.address.glob):
        paths = [path for path in candidates if suffix_of(path) not in CONVERTERS]
    if not paths:
        raise OvernightError(
            f"{listing.address} has no text or table files.",
            "To read files of another kind as text, end the address with their suffix, as in /**/*.abc",
        )
    chosen = paths
    if not has_wildcard:
        kind = next(kind for kind in (*TABLES, "plain", "source") if kind in map(kind_of, paths))
        chosen = [path for path in paths if kind_of(path) == kind]
        chosen = [path for path in chosen if _TRAIN.search(path)] or chosen
    else:
        root = str(replace(listing.address, glob=""))
        train = set(splits_of([listing.files[path] for path in paths], root).train)
        chosen = [path for path in paths if listing.files[path] in train]
    if len(chosen) < len(paths):
        reporter.info(
            f"Taking {len(chosen)} of the {len(paths)} data files in {listing.address.repository}, "
            f"from {chosen[0]} on. To choose others, end the address with a glob that names them."
        )
    return [listing.files[path] for path in chosen]
