"""The files of a source that are read through the `documents` extra, and those of them that give no prose."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from overnight import files
from overnight.config import DataSettings
from overnight.data import extraction
from overnight.data.documents import DocumentBatch, batches_of
from overnight.data.extraction import mail_flags, store
from overnight.data.extraction.faults import Reason, Unreadable
from overnight.data.extraction.pool import Pool, jobs_for
from overnight.data.extraction.store import Job
from overnight.data.formats import notes
from overnight.data.formats.kinds import EXTRACTORS, MAIL, is_binary_document, suffix_of
from overnight.data.parallel import allowed_cores
from overnight.data.sources.senders import Senders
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
    """Refuse markup that only the extra would remove, and warn of a few documents that are skipped without it."""
    if settings.extract is not None or extraction.is_installed():
        return []
    wishing = settings.replace(extract=True)
    if raw := [file for file in listed if is_extracted(file, wishing)]:
        others = f" and {format_amount(len(raw) - 1, 'more file')}" if raw[1:] else ""
        if all(suffix_of(file.name) == "xml" for file in raw):
            raise OvernightError(
                f"The XML of {raw[0].name}{others} is not read as prose.",
                "Convert it to text, JSON Lines or CSV first. To train on the markup, add --set data.keep_markup=true",
            )
        is_code = all(file.extractor == "page" for file in raw)
        raise OvernightError(
            f"Without overnight's `documents` extra, {raw[0].name}{others} would be learned with all the markup.",
            f"{extraction.install_advice()}\nTo train on the markup, add"
            f" --set {'data.keep_markup=true' if is_code else 'data.extract=false'}",
        )
    if skipped > len(listed):
        raise OvernightError(
            f"Most files in {name} need overnight's `documents` extra.",
            f"{extraction.install_advice()}\nTo train on the others alone, add --set data.extract=false",
        )
    skips = f"Without its `documents` extra, overnight skips {format_amount(skipped, 'document')} in {name}."
    return [f"{skips} {extraction.install_advice()}"] if skipped else []


class Extraction:
    """`fetch` gives the path of a remote file. Those are extracted one by one, as they are asked for."""

    def __init__(
        self, settings: DataSettings, fetch: Callable[[SourceFile], Path], as_markdown: bool
    ) -> None:
        self._settings, self._fetch, self._as_markdown = settings, fetch, as_markdown
        self.pool = Pool(settings.workers or allowed_cores())
        self._jobs: dict[SourceFile, list[Job]] = {}
        self.unreadable: dict[SourceFile, Unreadable] = {}
        self._senders = Senders(settings.sender)

    def takes(self, file: SourceFile) -> bool:
        return is_extracted(file, self._settings)

    def jobs(self, file: SourceFile) -> list[Job]:
        if self._is_discarded(file):
            return []
        if file not in self._jobs:
            assert file.extractor
            path = str(self._fetch(file)) if file.url else file.name
            size = Path(path).stat().st_size if file.url else file.size
            self._jobs[file] = jobs_for(
                file.name,
                path,
                size,
                file.version,
                file.extractor,
                self._settings.encoding,
                self._settings.sender or (),
                self._as_markdown,
            )
        return self._jobs[file]

    def _is_discarded(self, file: SourceFile) -> bool:
        """Tell whether mail lies in a mailbox or folder such as Trash, which the user did not name."""
        if not (file.in_folder and file.extractor in MAIL):
            return False
        named = {part for name in self._settings.sources + self._settings.valid for part in Path(name).parts}
        return any(
            mail_flags.is_discarded_folder(part) for part in Path(file.name).parts if part not in named
        )

    def expect(self, listed: Iterable[SourceFile]) -> None:
        self.pool.expect(
            [job for file in listed if self.takes(file) and not file.url for job in self.jobs(file)]
        )

    def read(self, file: SourceFile, findings: notes.Findings) -> Iterator[DocumentBatch]:
        assert file.extractor
        suffix = suffix_of(file.name)
        kind = f".{suffix if suffix in EXTRACTORS[file.extractor].suffixes.split() else file.extractor}"
        self.pool.expect(jobs := self.jobs(file))
        if not jobs:
            notes.add(findings, notes.DISCARDED_FOLDER)
        faults = []
        senders: list[tuple[str, str, int]] = []
        for job in jobs:
            entry = self.pool.entry(job)
            if entry.fault:
                faults.append(entry.fault)
                continue
            senders += entry.senders
            for note, (count, example) in entry.findings.items():
                notes.add(findings, note, example, count)
            for batch in batches_of(text.encode() for text in self.pool.texts(job)):
                batch.kind = kind
                yield batch
        if file.extractor in MAIL:
            self._senders.record(file.name, senders)
        if faults and len(faults) == len(jobs):
            self.unreadable[file] = faults[0]
        elif 2 * len(faults) > len(jobs):  # Its other parts have been read, so it is too late to skip it.
            reason = faults[0].reason
            raise OvernightError(
                f"Most of {file.name} is unreadable, {reason.phrase} ({faults[0].detail}).", reason.remedy
            )
        elif faults:
            notes.add(findings, notes.UNREADABLE_PARTS, faults[0].detail, len(faults))

    def warnings(self, names: Iterable[str]) -> list[str]:
        """Name those of these files that were skipped, with one warning for each reason, and their mail's senders."""
        wanted = set(names)
        skipped = [file for file in self.unreadable if file.name in wanted]
        unread = (f"Skipped {each}. {reason.remedy}".strip() for reason, each in self._by_reason(skipped))
        return [*unread, *self._senders.warnings(wanted)]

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
        self._senders.refuse_none_chosen([file.name for file in listed if file.extractor in MAIL])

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
    path = store.write(f"skipped-{hashlib.sha256(text.encode()).hexdigest()[:8]}.txt", text)
    return f"{', '.join(names[:3])} and the others that {path} lists"
