"""The passages of the user's files. Each file is read as what it is: a document, an FAQ or a table of facts."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from overnight.config import DataSettings
from overnight.data.documents import DocumentBatch, whole_documents
from overnight.data.formats import notes
from overnight.data.formats.columns import USUAL_NAMES, is_label
from overnight.data.formats.content import text_of
from overnight.data.formats.conversations import holds, read_conversations
from overnight.data.formats.json_parser import JsonParser
from overnight.data.formats.kinds import MARKDOWN, TABLES, is_code, kind_of, suffix_of
from overnight.data.formats.names import meaning_of, normalized
from overnight.data.formats.opened import Opened
from overnight.data.formats.records import table_rows
from overnight.data.sources.corpus import Corpus, find_sources
from overnight.data.sources.reading import Reading, opened
from overnight.data.sources.source import SourceFile
from overnight.data.sources.written import is_written_by_teacher
from overnight.errors import OvernightError
from overnight.files import escaped
from overnight.reporter import Reporter
from overnight.teaching.languages import language_of
from overnight.teaching.outline import QUESTION_MARKS
from overnight.teaching.passages import Passage, cut, cut_code, labelled
from overnight.teaching.words import count_words
from overnight.units import format_amount, format_bytes

MOST_BYTES = 10_000_000
_COMMENT = re.compile(r"^<!--(?:(?!<!--).)*?-->", re.S | re.M)
_VALUE = re.compile(r"(?!(19|20)\d\d$)\W*\d[\W\d]*|(\S+ ){3}.*[.!。]")
_SAMPLE_ROWS, _SUBJECT_CHARACTERS = 30, 80
_PROSE_WORDS = 4  # The `body` of a car is no document.
_Row = tuple[str, list[tuple[str, Any]]]  # A heading, and the cells with their names.


def resolve_documents(settings: DataSettings, reporter: Reporter) -> Corpus:
    """Find the files without reading them as one kind, since a folder may hold FAQs and tables beside documents."""
    sources, _, absolute = find_sources(settings, reporter)
    return Corpus(sources, [], absolute, sum(source.text_bytes or 0 for source in sources))


def read_passages(corpus: Corpus, reporter: Reporter) -> list[Passage]:
    """Return each different passage once, in the order of the text."""
    if any(source.streamed for source in corpus.sources):
        raise _too_much()
    for warning in dict.fromkeys(warning for source in corpus.sources for warning in source.warnings):
        reporter.warn(warning)
    passages: dict[str, Passage] = {}
    with Reading(
        corpus.sources, corpus.absolute.replace(conversations=False), reporter, as_markdown=True
    ) as reading:
        reader = _Reader(reading, corpus.absolute, reporter)
        files = [file for stage in reading.stages for file in stage]
        if corpus.absolute.conversations and not any(kind_of(file.name) in TABLES for file in files):
            raise OvernightError(
                "--conversations is for an FAQ in a table, and there is none.", "Leave it out."
            )
        for file, name in zip(files, _short_names(files), strict=True):
            for passage in reader.passages(file, name):
                passages.setdefault(passage.key, passage)
        reading.report()
    for message, is_warning in notes.messages(reader.findings):
        (reporter.warn if is_warning else reporter.info)(message)
    if not passages:
        raise OvernightError(
            f"There is no text in {', '.join(corpus.absolute.sources)}.", "Give documents that are not empty."
        )
    return list(passages.values())


def _short_names(files: list[SourceFile]) -> list[str]:
    """Name local files from the folder that they share, so that rows tell nothing of this machine."""
    top = os.path.commonprefix([Path(file.name).parent.parts for file in files if not file.url])  # noqa: RUF071
    return [file.name if file.url else escaped("/".join(Path(file.name).parts[len(top) :])) for file in files]


def _too_much() -> OvernightError:
    return OvernightError(
        f"Questions can be written for up to {format_bytes(MOST_BYTES)} of text, and this is more.",
        "Give the documents that matter most, or train on the bare text with --as-text.",
    )


class _Reader:
    def __init__(self, reading: Reading, settings: DataSettings, reporter: Reporter) -> None:
        self._reading, self._settings, self._reporter = reading, settings, reporter
        self._size = 0
        self.findings: dict[str, notes.Findings] = {}

    def passages(self, file: SourceFile, name: str) -> Iterator[Passage]:
        if file.in_folder and is_written_by_teacher(file):
            self._reporter.info(f"Skipped {name}, which holds questions that were written earlier.")
            return
        if kind_of(file.name) in TABLES and not file.extractor:
            with self._reading.open(file) as raw:
                table = opened(file, raw, self._settings)
                if (found := self._from_table(table, name, file.in_folder)) is not None:
                    self.findings[file.name] = table.findings
                    yield from found
                    return
        is_markdown = suffix_of(file.name) in (*MARKDOWN, "ipynb")
        for text in whole_documents(self._counted(self._reading.read([file]))):
            text, comments = _COMMENT.subn("", text) if is_markdown else (text, 0)
            if comments:
                self._reporter.info(f"Left out {format_amount(comments, 'comment')} in {name}.")
            yield from cut_code(text, name) if is_code(file.name) else cut(text, name, is_markdown)

    def _from_table(self, table: Opened, name: str, in_folder: bool) -> Iterator[Passage] | None:
        """Return nothing if there is only text, or if the usual reader should say what is wrong."""
        asked, kind = self._settings.conversations, None if table.text_fields else holds(table)
        if asked or (asked is None and kind == "conversations"):
            table.conversations = True
            return self._from_faq(table, name)
        if table.text_fields:
            return None
        with suppress(*[OvernightError] * in_folder):
            rows = _rows(table, Path(name).stem)
            first = list(islice(rows, _SAMPLE_ROWS))
            sample = [[(column, _cell(value)) for column, value in cells] for _, cells in first]
            columns = [*dict.fromkeys(column for row in sample for column, _ in row)]
            if len(columns) < 2 or (
                kind == "log" and not set(map(normalized, columns)).isdisjoint(USUAL_NAMES)
            ):
                return None
            if kind_of(table.name) == "csv":
                _require_header(table.name, columns, sample)
            code = language_of(" ".join(chain(columns, (cell for row in sample for _, cell in row))))
            is_faq = all(len(row) == 2 and row[0][1].endswith(QUESTION_MARKS) for row in sample)
            prose = (column for row in sample for column, cell in row if count_words(cell) >= _PROSE_WORDS)
            text = next((column for column in prose if normalized(column) in USUAL_NAMES), None)
            return self._from_rows(table, chain(first, rows), name, code, is_faq, text)
        return None

    def _from_rows(
        self, table: Opened, rows: Iterable[_Row], name: str, code: str, is_faq: bool, text: str | None
    ) -> Iterator[Passage]:
        """The column `text` holds documents, and the row's title is their heading."""
        for heading, cells in rows:
            row = [(column, _cell(value)) for column, value in cells]
            self._count(sum(len(column) + len(cell) for column, cell in row))
            if is_faq and len(row) == 2 and all(cell for _, cell in row):
                yield Passage(name, "", row[1][1], question=row[0][1], language=code)
                continue
            if kind_of(table.name) == "json" and all(
                key.endswith(QUESTION_MARKS) and cell for key, cell in row
            ):
                yield from (Passage(name, "", cell, question=key, language=code) for key, cell in row)
                continue
            if document := next((value for column, value in cells if column == text), None):
                titles = [cell for column, cell in row if cell and meaning_of(column) == "label"]
                for each in cut(_whole(text_of(document) or _cell(document)), name):
                    yield replace(each, heading=" > ".join(filter(None, [*titles, each.heading])))
                row = [(column, cell) for column, cell in row if cell and column != text]
                if all(is_label(column) for column, _ in row):  # Ids and dates alone are no facts.
                    for column, cell in row:
                        table.note(notes.OTHER_FIELDS, repr(column[:40]), len(cell) * (cell not in titles))
                    continue
            yield from (Passage(name, heading, each, language=code) for each in labelled(row) if each)

    def _from_faq(self, table: Opened, name: str) -> Iterator[Passage]:
        pairs, others = [], 0
        for conversation in read_conversations(table):
            turns = [each for each in conversation if each["role"] != "system"]
            if [each["role"] for each in turns[:2]] == ["user", "assistant"] and turns[1].get("weight", 1):
                pairs.append((turns[0]["content"], turns[1]["content"]))
                self._count(sum(map(len, pairs[-1])))
            others += len(conversation) > 2
        if others:
            self._reporter.warn(
                f"Took only the first question and answer of {format_amount(others, 'conversation')} in {name}."
            )
        code = language_of(" ".join(chain.from_iterable(pairs[:_SAMPLE_ROWS])))
        for question, answer in pairs:
            yield Passage(name, "", answer, question=question, language=language_of(question, code))

    def _counted(self, batches: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
        for batch in batches:
            self._count(batch.size)
            yield batch

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MOST_BYTES:
            raise _too_much()


def _rows(table: Opened, title: str) -> Iterator[_Row]:
    """The usual reader takes one list out of a JSON object, but any part of it may hold facts."""
    rows = table_rows(table, USUAL_NAMES, as_written=True)
    first = list(islice(rows, 1))
    if notes.WRAPPER in table.findings:
        table.findings.clear()
        table.start()
        for parsed in JsonParser(table).values():
            yield from _objects(parsed.as_written(), title)
    else:
        for _, cells in chain(first, rows):
            yield from _with_inner(list(cells), title)


def _objects(value: Any, heading: str) -> Iterator[_Row]:
    """Yield each object's own fields, under the keys that lead to it."""
    if isinstance(value, list):
        for each in value:
            yield from _objects(each, heading)
    elif isinstance(value, dict):
        yield from _with_inner(list(value.items()), heading)
    else:
        yield heading, [("", value)]


def _with_inner(cells: list[tuple[str, Any]], heading: str) -> Iterator[_Row]:
    """What a row holds, as an office does its staff, stands under the row's name, or else its first value."""
    if own := [(_cell(key), value) for key, value in cells if not _holds_objects(value)]:
        yield heading, own
    subject = next(
        (_cell(value)[:_SUBJECT_CHARACTERS] for key, value in own if meaning_of(key) == "label"), ""
    )
    subject = subject or "".join(_cell(value)[:_SUBJECT_CHARACTERS] for _, value in own[:1])
    for key, value in cells:
        if _holds_objects(value):
            yield from _objects(value, " > ".join(filter(None, [heading, subject, _cell(key)])))


def _holds_objects(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_objects, value))
    return isinstance(value, dict)


def _cell(value: Any) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return _whole("" if value is None else " ".join(str(value).split()))


def _whole(text: str) -> str:
    """JSON can spell half a character."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _require_header(name: str, columns: list[str], rows: list[list[tuple[str, str]]]) -> None:
    """A first row of data would label every other row with its own values. Only years pass as numbers in a header."""
    is_repeated = any(column == cell for row in rows for column, cell in row if cell)
    if is_repeated or any(map(_VALUE.fullmatch, columns)):
        raise OvernightError(
            f"{name} seems to have no header: its first row begins {columns[0][:40]!r}.",
            "Add a row that names each column in words, such as `question` and `answer`.",
        )
