"""The text of some sources in its fixed order: first those taken whole, then those that are streamed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from overnight.config import DataSettings
from overnight.data.documents import Batch, batches_up_to, first_documents, merged, with_digests
from overnight.data.formats import read_file
from overnight.data.formats.columns import NoTextColumn
from overnight.data.formats.json_records import BrokenJson
from overnight.data.formats.kinds import suffix_of
from overnight.data.formats.opened import Opened
from overnight.data.parallel import Workers, default_workers
from overnight.data.sources.source import Source, SourceFile
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.units import format_amount

if TYPE_CHECKING:
    from overnight.data.sources.download import Downloads

# A streamed source gives its held-out text from this much of its start, whatever the budget.
HEAD_BYTES = 3_000_000
_STAGE_BYTES = 8_000_000
_KEPT_BYTES = 128_000_000
_CHOICES = {
    "column": "The text of {where} is taken from the only column of strings, {example}.",
    "title": "Skipped {count:,} row{s} above the header {example} in {where}.",
}
_FAULTS = {
    "short": "Found {count:,} row{s} with fewer cells than the header in {where}, from {example} on."
    ' Text with line breaks must be in "quotes".',
    "empty": "Skipped {count:,} null or empty record{s} in {where}.",
    "surrogate": "Half of a surrogate pair became U+FFFD in {count:,} record{s} of {where}.",
}


def trial_bytes(tokens: int) -> int:
    """The text that a small budget takes from a streamed source. Powers of two let budgets share caches."""
    return 1 << max(6 * tokens, HEAD_BYTES).bit_length()


def opened(file: SourceFile, raw: Any, settings: DataSettings) -> Opened:
    return (
        Opened(file.name, raw)
        if file.ours
        else Opened(file.name, raw, settings.encoding, settings.text_field)
    )


class Reading:
    """Text comes in stages, each one large file or a few small ones, so that work can resume between them.

    With `trial`, only that many bytes of the streamed text are read, from the first parts of its files.
    """

    def __init__(
        self, sources: list[Source], settings: DataSettings, reporter: Reporter, trial: int | None = None
    ) -> None:
        self.workers = Workers(settings.workers or default_workers())
        self._settings, self._reporter, self._trial = settings, reporter, trial
        self._downloads: Downloads | None = None
        self._noted: dict[str, Opened] = {}
        self._no_text: dict[SourceFile, OvernightError] = {}
        self._reported: set[str] = set()
        self._kept: dict[int, list[Batch]] = {}
        self._surveyed_bytes = 0
        self.cut_short = False

        def files(streamed: bool) -> list[SourceFile]:
            listed = (file for source in sources if source.streamed == streamed for file in source.files)
            return list({file.url or file.name: file for file in listed}.values())

        whole, streamed = files(False), files(True)
        if settings.documents:
            whole, streamed = whole + streamed, []
        self.stages = [whole] if settings.documents else _staged(whole)
        self.whole_stages = len(self.stages)
        self.stages += [streamed] if trial and streamed else [[file] for file in streamed]
        self._in_part = {file for file in files(True) if trial or settings.documents}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.shutdown(cancel_futures=True)
        if self._downloads:
            self._downloads.close()

    @property
    def downloads(self) -> "Downloads":
        from overnight.data.sources.download import Downloads

        self._downloads = self._downloads or Downloads(self._reporter)
        return self._downloads

    def stage(self, number: int) -> Iterable[Batch]:
        if number in self._kept:
            return self._kept[number]
        batches = self.read(self.stages[number])
        if self._settings.documents:
            return merged(first_documents(batches, self._settings.documents, different=True))
        if self._trial and number >= self.whole_stages:
            return self._cut(batches, self._trial)
        return merged(batches)

    def everything(self) -> Iterator[Batch]:
        for number in range(len(self.stages)):
            yield from self.stage(number)

    def survey(self) -> Iterator[Batch]:
        """All of the text that is taken whole. The first of it stays in memory, to be read only once."""
        for number in range(self.whole_stages):
            kept: list[Batch] = []
            for batch in self.workers.in_order(with_digests, self.stage(number)):
                yield batch
                self._surveyed_bytes += batch.size
                kept.append(batch)
                if self._surveyed_bytes > _KEPT_BYTES:
                    kept.clear()
            if self._surveyed_bytes <= _KEPT_BYTES:
                self._kept[number] = kept

    def head(self, limit: int) -> Iterator[Batch]:
        """The start of the streamed text. It goes past the first file only if that is tiny."""

        def first_files() -> Iterator[Batch]:
            size = 0
            for number in range(self.whole_stages, len(self.stages)):
                for batch in self.stage(number):
                    size += batch.size
                    yield batch
                if size >= HEAD_BYTES:
                    return

        return batches_up_to(first_files(), limit)

    def read(self, files: list[SourceFile], *, in_part: bool = False) -> Iterator[Batch]:
        for file in files:
            with self._open(file, in_part or file in self._in_part) as raw:
                reader = opened(file, raw, self._settings)
                self._noted[file.name] = replace(reader, raw=None)  # It shares the notes, not the file.
                try:
                    yield from read_file(reader, self.workers)
                except (NoTextColumn, BrokenJson) as error:
                    # A folder of source code has JSON and CSV files that are no tables of documents.
                    is_other_json = suffix_of(file.name) == "json" and getattr(
                        error, "at_first_record", False
                    )
                    if not (file.in_folder and (isinstance(error, NoTextColumn) or is_other_json)):
                        raise
                    self._no_text[file] = error

    def report(self) -> None:
        """Say what was left out of the files read since the last report."""
        self.refuse_mostly_skipped()
        fresh = {name: file for name, file in self._noted.items() if name not in self._reported}
        self._reported.update(fresh)
        skipped = [file for file in self._no_text if fresh.pop(file.name, None)]
        for note, message in (_CHOICES | _FAULTS).items():
            if files := [file for file in fresh.values() if file.notes[note]]:
                where = files[0].name + f" and {format_amount(len(files) - 1, 'more file')}" * (
                    len(files) > 1
                )
                count, example = sum(file.notes[note] for file in files), files[0].examples[note]
                say = self._reporter.info if note in _CHOICES else self._reporter.warn
                say(message.format(count=count, s="s" * (count != 1), where=where, example=example))
        if skipped:
            amount = format_amount(len(skipped), "JSON or table file")
            self._reporter.warn(f"Skipped {amount} with no text. {self._largest_fault(skipped).cause}")

    def refuse_mostly_skipped(self) -> None:
        if 2 * sum(file.size for file in self._no_text) > sum(
            file.size for stage in self.stages for file in stage
        ):
            raise self._largest_fault(self._no_text)

    def _largest_fault(self, skipped: Iterable[SourceFile]) -> OvernightError:
        return self._no_text[max(skipped, key=lambda file: file.size)]

    def _cut(self, batches: Iterable[Batch], limit: int) -> Iterator[Batch]:
        size = 0
        for batch in batches_up_to(batches, limit):
            size += batch.size
            self.cut_short |= size >= limit
            yield batch

    def _open(self, file: SourceFile, in_part: bool) -> Any:
        if file.url:
            return self.downloads.open(file, in_part=in_part)
        try:
            return Path(file.name).open("rb")
        except OSError as error:
            raise OvernightError(
                f"{file.name} cannot be read: {error.strerror}.", "Check the file."
            ) from None


def _staged(files: list[SourceFile]) -> list[list[SourceFile]]:
    stages: list[list[SourceFile]] = []
    size = _STAGE_BYTES
    for file in files:
        if size >= _STAGE_BYTES:
            stages.append([])
            size = 0
        stages[-1].append(file)
        size += file.size
    return stages
