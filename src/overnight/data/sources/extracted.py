"""The files of a source that are read through the `documents` extra, and those of them that give no prose."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from overnight import files
from overnight.config import DataSettings
from overnight.data import extraction
from overnight.data.documents import DocumentBatch, batches_of
from overnight.data.extraction import store
from overnight.data.extraction.entries import Job
from overnight.data.extraction.faults import Reason, Unreadable
from overnight.data.extraction.pool import Pool, jobs_for
from overnight.data.formats import notes
from overnight.data.formats.kinds import EXTRACTORS, is_binary_document, suffix_of
from overnight.data.parallel import allowed_cores
from overnight.data.sources.source import Source, SourceFile
from overnight.errors import OvernightError
from overnight.units import format_amount

_MOST_NAMES = 20


def extracts(settings: DataSettings) -> bool:
    return extraction.is_installed() if settings.extract is None else settings.extract


def decided_extract(sources: list[Source], settings: DataSettings) -> bool | None:
    """Return `data.extract` as a run records it, so that it reads the same text wherever it is resumed."""
    if not any(source.has_documents for source in sources):
        return None
    if settings.extract and not extraction.is_installed():
        raise needs_extraction("Reading this text, with data.extract,", settings)
    return extracts(settings)


def check_remote_documents(source: Source, settings: DataSettings) -> Source:
    if not extracts(settings):
        if binary := next((file for file in source.files if is_binary_document(file.name)), None):
            raise needs_extraction(binary.name, settings)
        source.warnings += without_extra_warning(source.pinned, source.files, 0, settings)
    return source


def is_extracted(file: SourceFile, settings: DataSettings) -> bool:
    """Tell whether a file is read as prose, under settings in which `extract` is decided."""
    as_markup = settings.keep_markup and file.extractor == "page"
    return bool(settings.extract and file.extractor and not (as_markup or settings.conversations))


def needs_extraction(subject: str, settings: DataSettings) -> OvernightError:
    if settings.extract is False and extraction.is_installed():
        return OvernightError(f"{subject} is not text, and data.extract is false.", "Leave that setting out.")
    return OvernightError(f"{subject} needs overnight's `documents` extra.", extraction.install_advice())


def without_extra_warning(
    name: str, listed: list[SourceFile], skipped: int, settings: DataSettings
) -> list[str]:
    """Return a warning, if the extra would read any of these files differently."""
    wishing = settings.replace(extract=True)
    raw = sum(is_extracted(file, wishing) for file in listed)
    if not (raw or skipped) or settings.extract is not None or extraction.is_installed():
        return []
    effects = [f"skips {format_amount(skipped, 'document')}"] if skipped else []
    effects += [f"reads {format_amount(raw, 'page, mail or subtitle file')} with the markup"] if raw else []
    return [
        f"Without its `documents` extra, overnight {' and '.join(effects)} in {name}. {extraction.install_advice()}"
    ]


class Extraction:
    """`fetch` gives the path of a remote file. Those are extracted one by one, as they are asked for."""

    def __init__(self, settings: DataSettings, fetch: Callable[[SourceFile], Path]) -> None:
        self._settings, self._fetch = settings, fetch
        self.processes = settings.workers or allowed_cores()
        self.pool = Pool(self.processes)
        self._jobs: dict[SourceFile, list[Job]] = {}
        self.unreadable: dict[SourceFile, Unreadable] = {}

    def takes(self, file: SourceFile) -> bool:
        return is_extracted(file, self._settings)

    def jobs(self, file: SourceFile) -> list[Job]:
        if file not in self._jobs:
            assert file.extractor
            path = str(self._fetch(file)) if file.url else file.name
            size = Path(path).stat().st_size if file.url else file.size
            self._jobs[file] = jobs_for(
                file.name, path, size, file.version, file.extractor, self._settings.encoding
            )
        return self._jobs[file]

    def expect(self, listed: Iterable[SourceFile]) -> None:
        self.pool.expect(
            [job for file in listed if self.takes(file) and not file.url for job in self.jobs(file)]
        )

    def read(self, file: SourceFile, findings: notes.Findings) -> Iterator[DocumentBatch]:
        assert file.extractor
        suffix = suffix_of(file.name)
        kind = f".{suffix if suffix in EXTRACTORS[file.extractor].suffixes.split() else file.extractor}"
        self.pool.expect(jobs := self.jobs(file))
        faults = []
        for job in jobs:
            entry = self.pool.entry(job)
            if entry.fault:
                faults.append(entry.fault)
                continue
            for note, (count, example) in entry.findings.items():
                notes.add(findings, note, example, count)
            for batch in batches_of(text.encode() for text in self.pool.texts(job)):
                batch.kind = kind
                yield batch
        if len(faults) == len(jobs):
            self.unreadable[file] = faults[0]
        elif faults:
            notes.add(findings, notes.UNREADABLE_PARTS, faults[0].detail, len(faults))

    def warnings(self, names: Iterable[str]) -> list[str]:
        """Name those of these files that were skipped, with one warning for each reason."""
        wanted = set(names)
        skipped = [file for file in self.unreadable if file.name in wanted]
        return [
            f"Skipped {described}. {reason.remedy}".strip() for reason, described in self._by_reason(skipped)
        ]

    def refuse_mostly_unreadable(self, listed: list[SourceFile], name: str = "The input") -> None:
        """Refuse input that is mostly unreadable both by files and by bytes: one scan outweighs many notes."""
        skipped = [file for file in listed if file in self.unreadable]
        sizes = [sum(file.size for file in each) for each in (skipped, listed)]
        if 2 * len(skipped) > len(listed) and 2 * sizes[0] >= sizes[1]:
            reasons, described = zip(*self._by_reason(skipped), strict=True)
            remedies = [reason.remedy for reason in reasons if reason.remedy]
            if len(skipped) < len(listed):
                name, remedies = (
                    f"Most of {name.lower()}",
                    [*remedies, "Naming only the other files works too."],
                )
            raise OvernightError(f"{name} gives no text. Skipped {'; '.join(described)}.", " ".join(remedies))

    def _by_reason(self, skipped: list[SourceFile]) -> Iterator[tuple[Reason, str]]:
        names: dict[Reason, list[str]] = {}
        for file in skipped:
            fault = self.unreadable[file]
            names.setdefault(fault.reason, []).append(
                file.name + (f" ({fault.detail})" if fault.detail else "")
            )
        for reason, each in names.items():
            yield reason, f"{format_amount(len(each), 'file')} {reason.phrase}: {_listed(each)}"


def _listed(names: list[str]) -> str:
    """Join the names. A long list goes to a file."""
    names = [files.escaped(name) for name in names]
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    text = "".join(f"{name}\n" for name in names)
    path = store.create() / f"skipped-{hashlib.sha256(text.encode()).hexdigest()[:8]}.txt"
    files.write_text(path, text)
    return f"{', '.join(names[:3])} and the others that {path} lists"
