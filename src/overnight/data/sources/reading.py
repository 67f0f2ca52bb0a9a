"""The text of some sources in its fixed order: first those taken whole, then those that are streamed."""

import os
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any, Self

from overnight.config import DataSettings
from overnight.data.documents import (
    DocumentBatch,
    batches_up_to,
    by_lines,
    first_documents,
    merged,
    with_digests,
)
from overnight.data.formats import notes, read_file
from overnight.data.formats.columns import NoTextColumn, OnlyMetadata
from overnight.data.formats.conversations import APART
from overnight.data.formats.json_parser import BrokenJson
from overnight.data.formats.kinds import suffix_of
from overnight.data.formats.opened import Opened
from overnight.data.parallel import Workers, default_workers
from overnight.data.sources.extracted import Extraction, needs_extraction
from overnight.data.sources.source import Source, SourceFile
from overnight.data.sources.splits import note_on_split
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.units import format_amount

if TYPE_CHECKING:
    from overnight.data.sources.download import Downloads

# A streamed source gives its validation text from this much of its start, whatever the budget.
HEAD_BYTES = 3_000_000
_STAGE_BYTES = 8_000_000
# So much of the text is read only once, and what memory does not hold of it waits in a temporary file.
_KEPT_BYTES, _KEPT_IN_MEMORY = 160_000_000, 8_000_000
# `data.max_bytes` is shared among this many stages, so that it draws on all parts of the sources.
_CUT_STAGES = 8


def trial_bytes(tokens: int) -> int:
    """Return the bytes that a small budget takes of streamed text. Powers of two let budgets share caches."""
    return 1 << max(6 * tokens, HEAD_BYTES).bit_length()


def opened(file: SourceFile, raw: Any, settings: DataSettings, workers: Workers | None = None) -> Opened:
    reader = Opened(file.name, raw, workers=workers, conversations=settings.conversations)
    if not file.ours:
        reader.encoding, reader.text_fields = settings.encoding, settings.text_fields
        reader.assistant, reader.keep_markup = settings.assistant, settings.keep_markup
    return reader


class Reading:
    """Text comes in stages, each one large file or a few small ones, so that work can resume between them.

    With `trial`, only that many bytes of the streamed text are read, from the first parts of its files.
    With `as_markdown`, the text of Word files, pages and e-books keeps its headings, lists and tables marked.
    """

    def __init__(
        self,
        sources: list[Source],
        settings: DataSettings,
        reporter: Reporter,
        trial: int | None = None,
        as_markdown: bool = False,
    ) -> None:
        self.workers = Workers(settings.workers or default_workers())
        self._settings, self._reporter, self._trial = settings, reporter, trial
        self._sources = sources
        self._downloads: Downloads | None = None
        self._findings: dict[str, notes.Findings] = {}
        self._repeats: list[int] = []
        self._no_text: dict[SourceFile, OvernightError] = {}
        self._reported: set[str] = set()
        self._kept = SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        self._kept_at: dict[int, list[int]] = {}  # By stage, where each of its batches begins.
        self.cut_short = False
        self.warnings: list[str] = []  # Those that `report` has given.

        def files(streamed: bool) -> list[SourceFile]:
            listed = (file for source in sources if source.streamed == streamed for file in source.files)
            return list({file.url or file.name: file for file in listed}.values())

        whole, streamed = files(False), files(True)
        if settings.documents:
            whole, streamed = whole + streamed, []
        self._whole_size = max(1, sum(file.size for file in whole))
        stage_bytes = self._whole_size / _CUT_STAGES if settings.max_bytes else _STAGE_BYTES
        self.stages = [whole] if settings.documents else _staged(whole, stage_bytes)
        self.whole_stages = len(self.stages)
        self.stages += [streamed] if trial and streamed else [[file] for file in streamed]
        self._in_part = {file for file in files(True) if trial or settings.documents}
        self.extraction = Extraction(settings, lambda file: self.downloads.fetch(file), as_markdown)
        self.extraction.expect(whole)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.extraction.pool.close()
        self.workers.shutdown(cancel_futures=True)
        self._kept.close()
        if self._downloads:
            self._downloads.close()

    @property
    def downloads(self) -> "Downloads":
        from overnight.data.sources.download import Downloads

        self._downloads = self._downloads or Downloads(self._reporter)
        return self._downloads

    def stage(self, number: int) -> Iterable[DocumentBatch]:
        if number in self._kept_at:
            return map(self._kept_batch, self._kept_at[number])
        batches = self.read(self.stages[number])
        if self._settings.max_bytes and number < self.whole_stages:
            share = sum(file.size for file in self.stages[number]) / self._whole_size
            batches = batches_up_to(batches, round(share * self._settings.max_bytes))
        if self._settings.documents:
            self._repeats = []
            return merged(first_documents(batches, self._settings.documents, repeats=self._repeats))
        if self._trial and number >= self.whole_stages:
            return self._cut(batches, self._trial)
        return merged(batches)

    def everything(self) -> Iterator[DocumentBatch]:
        for number in range(len(self.stages)):
            yield from self.stage(number)

    def survey(self) -> Iterator[DocumentBatch]:
        """Yield all of the text that is taken whole. The first of it is kept, to be read only once."""
        for number in range(self.whole_stages):
            starts = []
            for batch in self.workers.in_order(with_digests, self.stage(number)):
                yield batch
                if (end := self._kept.seek(0, os.SEEK_END)) <= _KEPT_BYTES:
                    starts.append(end)
                    self._kept.write(pickle.dumps(batch))
            if self._kept.seek(0, os.SEEK_END) <= _KEPT_BYTES:
                self._kept_at[number] = starts

    def _kept_batch(self, start: int) -> DocumentBatch:
        self._kept.seek(start)
        return pickle.load(self._kept)

    def head(self, limit: int) -> Iterator[DocumentBatch]:
        """Yield the start of the streamed text. It goes past the first file only if that is tiny."""

        def first_files() -> Iterator[DocumentBatch]:
            size = 0
            for number in range(self.whole_stages, len(self.stages)):
                for batch in self.stage(number):
                    size += batch.size
                    yield batch
                if size >= HEAD_BYTES:
                    return

        return batches_up_to(first_files(), limit)

    def read(self, files: list[SourceFile], *, in_part: bool = False) -> Iterator[DocumentBatch]:
        self.extraction.expect(files)
        for file in files:
            if self.extraction.takes(file):
                self._findings[file.name] = {}
                batches = self.extraction.read(file, self._findings[file.name])
            else:
                batches = self._read_file(file, in_part or file in self._in_part)
            yield from by_lines(batches) if self._settings.lines else batches

    def _read_file(self, file: SourceFile, in_part: bool) -> Iterator[DocumentBatch]:
        with self.open(file, in_part) as raw:
            reader = opened(file, raw, self._settings, self.workers)
            self._findings[file.name] = reader.findings
            try:
                if file.extractor and self._settings.conversations:
                    raise OnlyMetadata(f"{file.name} is a document, not conversations.", APART)
                yield from read_file(reader)
            except (NoTextColumn, BrokenJson) as error:
                # A folder of source code has JSON and CSV files that are no tables of documents.
                is_json = suffix_of(file.name) == "json"
                is_no_table = isinstance(error, NoTextColumn) or (is_json and error.at_first_record)
                if file.extractor and not self._settings.conversations:  # A notebook, taken for JSON.
                    raise needs_extraction(file.name, self._settings) from None
                if not (file.in_folder and is_no_table):
                    raise
                self._no_text[file] = error

    def report(self) -> None:
        """Say what was left out of the files read since the last report."""
        self.refuse_mostly_skipped()
        fresh = {name: findings for name, findings in self._findings.items() if name not in self._reported}
        self._reported.update(fresh)
        skipped = [file for file in self._no_text if fresh.pop(file.name, None) is not None]
        said = [*notes.messages(fresh), *((warning, True) for warning in self.extraction.warnings(fresh))]
        if skipped:
            noun, what = (
                ("file", "conversations") if self._settings.conversations else ("JSON or table file", "text")
            )
            what = "preferences" if self._settings.has_preferences else what
            amount = format_amount(len(skipped), noun)
            said.append((f"Skipped {amount} with no {what}. {self._largest_fault(skipped).cause}", True))
        for source in self._sources:
            if source.held_out and source.files[0].name in fresh:
                said.append((note_on_split(source, self._settings), False))
        if self._repeats and fresh:
            amount = format_amount(len(self._repeats), "exact duplicate")
            said.append((f"Left out {amount}: --documents takes different documents.", False))
        for message, is_warning in said:
            if is_warning:
                self.warnings.append(message)
                self._reporter.warn(message)
            else:
                self._reporter.info(message)

    def warn_of_unread_sources(self, stages_begun: int) -> list[str]:
        """Name the sources that gave the cache nothing, because it was full before their turn."""
        reached = {file.name for stage in self.stages[:stages_begun] for file in stage}
        if self._settings.documents or self._trial:  # Their one stage may end at any file.
            reached &= self._findings.keys()
        said = []
        for source in sorted(self._sources, key=lambda source: source.streamed)[::-1]:
            if any(file.name in reached for file in source.files):
                break
            said.append(f"{source.pinned} is never trained on: the sources before it have enough text.")
            self._reporter.warn(said[-1])
        return said

    def refuse_mostly_skipped(self) -> None:
        """Refuse a folder whose text may be mostly in documents or tables that could not be read."""
        self.extraction.refuse_mostly_unreadable([file for stage in self.stages for file in stage])
        metadata = {file for file, fault in self._no_text.items() if isinstance(fault, OnlyMetadata)}
        unread = [file for file in self._no_text if file not in metadata]
        size = sum(file.size for stage in self.stages for file in stage if file not in metadata)
        if 2 * sum(file.size for file in unread) > size or (metadata and not size):
            raise self._largest_fault(unread or self._no_text)

    def _largest_fault(self, skipped: Iterable[SourceFile]) -> OvernightError:
        return self._no_text[max(skipped, key=lambda file: file.size)]

    def _cut(self, batches: Iterable[DocumentBatch], limit: int) -> Iterator[DocumentBatch]:
        size = 0
        for batch in batches_up_to(batches, limit):
            size += batch.size
            self.cut_short |= size >= limit
            yield batch

    def open(self, file: SourceFile, in_part: bool = False) -> Any:
        if file.url:
            return self.downloads.open(file, in_part=in_part)
        try:
            return Path(file.name).open("rb")
        except OSError as error:
            raise OvernightError(
                f"{file.name} cannot be read: {error.strerror}.", "Check the file."
            ) from None


def _staged(files: list[SourceFile], stage_bytes: float) -> list[list[SourceFile]]:
    stages: list[list[SourceFile]] = []
    size = stage_bytes
    for file in files:
        if size >= stage_bytes:
            stages.append([])
            size = 0
        stages[-1].append(file)
        size += file.size
    return stages
