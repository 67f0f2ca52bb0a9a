"""How much text there is, from reading little of it."""

import math
from pathlib import Path

from overnight.config import DataSettings
from overnight.data.extraction.store import Job
from overnight.data.formats import read_file
from overnight.data.formats.kinds import TABLES, is_compressed, kind_of
from overnight.data.sources.extracted import Extraction, is_extracted
from overnight.data.sources.reading import Reading, opened
from overnight.data.sources.source import Source, SourceFile
from overnight.errors import OvernightError
from overnight.reporter import Reporter

_SAMPLE_BYTES = 4_000_000
_USUAL_DOCUMENT_BYTES = 4000
_SAMPLED_DOCUMENTS = 12


def estimate_text_bytes(sources: list[Source], settings: DataSettings) -> int:
    """Estimate the size. It is exact for a few megabytes of local text, whatever their format."""
    here = [source for source in sources if source.text_bytes is None]
    elsewhere = sum(source.text_bytes or 0 for source in sources)
    local = [file for source in here for file in source.files]
    # One batch will do if the estimate is sure to rest on the files' sizes, or on a table's own sample.
    kinds = TABLES if settings.conversations else ("plain", "source")
    known = sum(file.size for file in local if kind_of(file.name) in kinds and not file.extractor)
    enough = 0 if known > _SAMPLE_BYTES and not settings.documents else _SAMPLE_BYTES
    size = documents = 0
    with Reading(here, settings, Reporter()) as reading:
        for batch in reading.everything():
            size, documents = size + batch.size, documents + len(batch.texts) * batch.ends
            if size > enough:
                break
        else:
            reading.refuse_mostly_skipped()
        extracted = _extracted_bytes(reading.extraction, local) if size > enough else 0
    if not size and not elsewhere:
        raise OvernightError(
            f"There is no text in {', '.join(settings.sources)}.", "Give a file that is not empty."
        )
    total = elsewhere + size
    if size > enough:
        others = [file for file in local if not is_extracted(file, settings)]
        total = elsewhere + max(size, extracted + _extrapolated(others, settings))
    if settings.max_bytes:
        streamed = sum(source.text_bytes or 0 for source in sources if source.streamed)
        total = min(total, streamed + settings.max_bytes)
    if not settings.documents or (size and not documents):
        return total
    return min(total, int(settings.documents * (size / documents if size else _USUAL_DOCUMENT_BYTES)))


def _extracted_bytes(extraction: Extraction, files: list[SourceFile]) -> int:
    """Estimate the documents' bytes of text from a few of each format.

    A file's size says little of its text, so the samples are spread over all sizes, and each stands for
    the files that are next to it in size.
    """
    formats: dict[str | None, list[Job]] = {}
    for file in sorted(filter(extraction.takes, files), key=lambda file: file.size):
        formats.setdefault(file.extractor, []).extend(extraction.jobs(file))
    groups = []
    for jobs in formats.values():
        step = math.ceil(len(jobs) / _SAMPLED_DOCUMENTS)
        groups += [jobs[start : start + step] for start in range(0, len(jobs), step)]
    entries = extraction.pool.entries([group[len(group) // 2] for group in groups])
    return sum(entry.text_bytes * len(group) for group, entry in zip(groups, entries, strict=True))


def _extrapolated(files: list[SourceFile], settings: DataSettings) -> int:
    """Estimate the bytes of text, letting the largest file of each format stand for the rest."""
    formats: dict[tuple[str | None, bool], list[SourceFile]] = {}
    for file in files:
        formats.setdefault((kind_of(file.name), is_compressed(file.name)), []).append(file)
    total = 0.0
    for (kind, compressed), alike in formats.items():
        largest = max(alike, key=lambda file: file.size)
        ratio = _text_per_byte(largest, settings) if compressed or kind in TABLES else 1
        total += ratio * sum(file.size for file in alike)
    return int(total)


def _text_per_byte(file: SourceFile, settings: DataSettings) -> float:
    size = 0
    try:
        with Path(file.name).open("rb") as raw:
            if kind_of(file.name) == "parquet" and not (is_compressed(file.name) or settings.conversations):
                from overnight.data.formats.columnar import parquet_text_bytes

                return parquet_text_bytes(opened(file, raw, settings)) / file.size
            for batch in read_file(opened(file, raw, settings)):
                if (size := size + batch.size) > 2 * _SAMPLE_BYTES:
                    return size / raw.tell()
    except (OvernightError, OSError):
        return 0  # The full read says what is wrong with it.
    return size / max(file.size, 1)
