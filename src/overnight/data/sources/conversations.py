"""Whether some sources are text or conversations. What can be read as text without loss is, and gets a note."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from overnight.config import DataSettings
from overnight.data.formats import notes
from overnight.data.formats.conversations import APART, holds, read_conversations
from overnight.data.formats.kinds import TABLES, kind_of
from overnight.data.sources.estimate import estimate_text_bytes
from overnight.data.sources.reading import Reading, opened
from overnight.data.sources.source import Source, SourceFile
from overnight.errors import OvernightError
from overnight.reporter import Reporter

_FILES_LOOKED_AT = 3  # Of each source, the largest.


def settle_kind(sources: list[Source], settings: DataSettings) -> tuple[DataSettings, int]:
    """Return the settings, with `conversations` as the sources hold them, and their estimated size."""
    known = [source for source in sources if source.conversations is not None]
    if settings.conversations is None and (settings.assistant or any(each.conversations for each in known)):
        settings = settings.replace(conversations=True)
    for source in known:
        if source.conversations != bool(settings.conversations):
            kinds = "conversations, not text" if source.conversations else "text, not conversations"
            raise OvernightError(f"{source.pinned} is {kinds}.", APART)
    if not settings.conversations:
        try:
            return settings, estimate_text_bytes(sources, settings)
        except OvernightError:
            is_undecided = settings.conversations is None and not settings.text_field
            if not (found := dict(_found(sources, settings)) if is_undecided else {}):
                raise
        settings = settings.replace(conversations="preferences" if "preferences" in found.values() else True)
    if settings.has_preferences and (settings.text_field or settings.assistant):
        raise OvernightError(
            "Preferences are read by the names of their columns.",
            "Call them prompt, chosen and rejected, and leave out --text-field and --assistant.",
        )
    if settings.lines:
        raise OvernightError("--lines is for text, and these are conversations.", "Leave it out.")
    if settings.parse_special:
        raise OvernightError(
            "In a conversation, a spelled-out token stays text.", "Leave out --parse-special."
        )
    return settings, estimate_text_bytes(sources, settings)


def notes_on_kind(sources: list[Source], settings: DataSettings) -> Iterator[str]:
    """Say of text that could be read as conversations how to do that."""
    if settings.conversations is None and not settings.text_field:
        for file, kind in _found(sources, settings):
            if kind == "log":
                yield f"{file.name} is read as plain text. To imitate someone in this log, add --assistant NAME."
            else:
                yield f"{file.name} is not read as conversations. To tune on its answers, add --conversations."
            return


def refuse_unused_assistant(sources: list[Source], settings: DataSettings) -> None:
    def has_names(file: SourceFile) -> bool:
        with suppress(OSError, OvernightError), Path(file.name).open("rb") as raw:
            next(read_conversations(reader := opened(file, raw, settings)), None)
            return notes.MESSENGER in reader.findings
        return not file.in_folder  # It is remote, or reading it will say what is wrong.

    theirs = (file for source in sources if source.conversations is None for file in source.files)
    if settings.assistant and not any(map(has_names, theirs)):
        raise OvernightError(
            "--assistant names someone in a messenger's log, and none was given.", "Leave it out."
        )


def mostly_conversations(sources: list[Source], settings: DataSettings, reporter: Reporter) -> bool:
    """Tell whether sources that can be read as text could be read as conversations too, going by the largest file."""
    if settings.conversations is not None or settings.text_field or settings.lines:
        return False
    if any(source.conversations is not None for source in sources):
        return False
    file, source = max(
        ((file, each) for each in sources for file in each.files), key=lambda pair: pair[0].size
    )
    if file.extractor or file.ours or kind_of(file.name) == "source":
        return False
    with Reading([source], settings, reporter) as reading:
        return _kind_for_tuning(reading, source, file, settings) is True


def _kind_for_tuning(
    reading: Reading, source: Source, file: SourceFile, settings: DataSettings
) -> bool | Literal["preferences"]:
    with (
        suppress(OSError),  # Reading the file says what is wrong with it.
        reading.downloads.open(file, in_part=source.streamed)
        if file.url
        else Path(file.name).open("rb") as raw,
    ):
        kind = holds(opened(file, raw, settings))
        return "preferences" if kind == "preferences" else kind is not None
    return False


def remote_conversations(
    source: Source, settings: DataSettings, reporter: Reporter
) -> bool | Literal["preferences"]:
    """Read the start of the first remote table, which finding the sources never does."""
    if settings.conversations is not None or settings.text_field:
        return False
    if not (file := source.files[0]).url or kind_of(file.name) not in TABLES:
        return False
    with Reading([source], settings, reporter) as reading:
        try:
            next(reading.read([file], in_part=source.streamed), None)
        except OvernightError:
            return _kind_for_tuning(reading, source, file, settings)
    return False


def _found(sources: list[Source], settings: DataSettings) -> Iterator[tuple[SourceFile, str]]:
    for source in sources:
        if source.conversations is None and not source.download_count:
            likely = (
                file
                for file in source.files
                if kind_of(file.name) in (*TABLES, "plain", None) and not file.extractor
            )
            for file in sorted(likely, key=lambda file: -file.size)[:_FILES_LOOKED_AT]:
                with suppress(OSError), Path(file.name).open("rb") as raw:
                    if kind := holds(opened(file, raw, settings)):
                        yield file, kind
