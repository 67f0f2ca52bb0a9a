"""Where the records of a JSON file are: at the top, inside a wrapper, or spread over columns."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from overnight.data.formats import notes
from overnight.data.formats.columns import NoTextColumn, is_label, refuse_conversations, text_size
from overnight.data.formats.content import text_of
from overnight.data.formats.json_parser import JsonParser, Parsed
from overnight.data.formats.names import normalized
from overnight.data.formats.opened import Opened

SAMPLE_RECORDS, SAMPLE_BYTES = 100, 1_000_000
_LONGEST_TITLE = 200  # A longer text beside a list may be the document, and the list its comments.
_USUAL_LIST = re.compile(
    "data|items|records|rows|results|entries|examples|documents|texts|lines|posts|messages"
    "|articles|stories|chapters|reviews|tweets|docs|samples"
)
_ANNOTATIONS = re.compile(
    r"(.*_)?((hash)?tags|entities|labels|keywords|mentions|links|spans|annotations|comments|replies)"
)

KeyPath = tuple[str, ...]  # The keys that lead to some records, in lower case. Lists take no step.


@dataclass
class _Table:
    """All the values at one path, measured."""

    path: KeyPath
    is_list: bool = False
    is_chat: bool = False
    named: Counter[str] = field(default_factory=Counter)  # Characters under each wanted name.
    unnamed: Counter[str] = field(default_factory=Counter)  # Under each other name; bare strings under "".
    prose: Counter[str] = field(default_factory=Counter)  # The part of `unnamed` that reads as text.
    has_objects: bool = False

    @property
    def has_usual_name(self) -> bool:
        return bool(self.path and _USUAL_LIST.fullmatch(self.path[-1]))

    @property
    def size(self) -> int:
        """Count the characters that the table would give."""
        if self.named:
            return self.named.total()
        return max((self.unnamed if self.has_usual_name else self.prose).values(), default=0)

    def hangs_from(self, other: "_Table") -> bool:
        return other.size > self.size and self.path[: len(other.path)] == other.path

    @property
    def text_field(self) -> str:
        name = max(sizes := self.named or self.prose or self.unnamed, key=sizes.__getitem__, default="")
        return ".".join(filter(None, [*self.path, name]))


def find_records(
    file: Opened, wanted: list[str], *, prefer_outer: bool = False, as_written: bool = False
) -> tuple[Opened, Iterator[tuple[str, Any]]]:
    """Return the file, with its text fields named from within a record, and each record with its place.

    A file of one object may be a record or a wrapper. With `prefer_outer`, a `wanted` name makes it a record.
    With `as_written`, each number is the string that spells it.
    """
    values = JsonParser(file).values()
    first = _first_values(values)
    refuse_conversations(file, [parsed.value for parsed in first])
    is_lone = len(first) == 1 and not first[0].array and isinstance(first[0].value, dict)
    if is_lone and prefer_outer:
        is_lone = not any(normalized(key) in wanted for key in first[0].value)
    prefixes, names = zip(*(name.rpartition(".")[::2] for name in wanted), strict=True)
    path = tuple(prefixes[0].split("."))
    is_dotted = len(set(prefixes)) == 1 and prefixes[0]
    if is_dotted and _Survey(first, list(names), is_lone).tables.get(path, _Table(path)).named:
        wanted = list(names)
        file = replace(file, text_fields=[name.rpartition(".")[2] for name in file.text_fields])
    else:
        path = _choose(file, _Survey(first, wanted, is_lone).tables, is_lone)
    values = chain(first, values)
    if as_written:
        values = (each._replace(value=each.as_written(), source="") for each in values)
    return file, _records(values, path, wanted, is_lone)


def _first_values(values: Iterator[Parsed]) -> list[Parsed]:
    first, size = [], 0
    for parsed in islice(values, SAMPLE_RECORDS):
        first.append(parsed)
        size += len(parsed.source)
        if size > SAMPLE_BYTES and len(first) > 1:
            break
    return first


def _choose(file: Opened, tables: dict[KeyPath, _Table], is_lone: bool) -> KeyPath:
    """Pick the list that holds the text, or the top level if that does."""
    top = tables.get((), _Table(()))
    lists = [table for table in tables.values() if table.is_list and table.path]
    # What hangs from records that hold more text themselves is their comments, or a notebook's outputs.
    outer = [table for table in lists if table.size > _LONGEST_TITLE]
    named = max(
        (table for table in lists if table.named and not any(table.hangs_from(each) for each in outer)),
        key=lambda table: table.size,
        default=None,
    )
    if not is_lone:
        # Each value may be a wrapper, as the pages of an API are. Conversations are left to be refused.
        if top.named or not named or named.is_chat or named.size <= max(top.prose.values(), default=0):
            return ()
        best = named
    elif named:
        is_annotated = any(map(_ANNOTATIONS.fullmatch, named.path))
        is_document = top.is_list or top.size > _LONGEST_TITLE or is_annotated
        best = top if top.named and is_document and top.size >= named.size else named
    elif top.is_list or (file.text_fields and top.named):
        best = top
    elif top.named:
        # Short strings beside a text are its tags or authors.
        long = (table for table in lists if table.has_usual_name or table.size > _LONGEST_TITLE)
        best = max([top, *long], key=lambda table: table.size)
    else:
        candidates = [top, *(table for table in lists if table.size or table.has_objects)]
        best = max(candidates, key=lambda table: (table.size, table.is_list, table.unnamed.total()))
    if best.path:
        title = f", without the {top.size:,} characters in {top.text_field!r}" if top.named else ""
        file.note(notes.WRAPPER, repr(".".join(best.path)[:60]) + title)
    beside = [
        table
        for table in tables.values()
        if table is not best
        and (table.size > _LONGEST_TITLE or (table.named and table.is_list and table.size))
    ]
    if beside and (best.path or best.named):
        largest = max(beside, key=lambda table: table.size)
        tally = notes.Tally(
            best.size,
            sum(table.size for table in beside if not is_label(table.text_field.rpartition(".")[2])),
        )
        if file.is_undecided and tally.is_mostly_lost:
            raise NoTextColumn(
                f"Most of the text of {file.name} would be left out: {tally.lost:,} characters, beside"
                f" {tally.read:,} in {best.text_field!r}.",
                f"Choose with --text-field {shlex.quote(best.text_field)}"
                f" or --text-field {shlex.quote(largest.text_field)}",
            )
        file.note(notes.BESIDE_RECORDS, shlex.quote(largest.text_field), sum(table.size for table in beside))
    return best.path


class _Survey:
    """The survey measures the text at every path of some values."""

    def __init__(self, values: list[Parsed], wanted: list[str], is_lone: bool) -> None:
        self.tables: dict[KeyPath, _Table] = {}
        self._wanted = wanted
        self._add(values[0].value if is_lone else [parsed.value for parsed in values], (), False)

    def _add(self, value: Any, path: KeyPath, in_list: bool) -> None:
        table = self.tables.setdefault(path, _Table(path))
        elements, rows = _elements(value, self._wanted), _rows(value, self._wanted)
        in_list = in_list or not (elements and elements[0] is value)
        table.is_list |= in_list or rows is not None
        for record in elements if rows is None else rows:
            self._measure(table, record)
        # The columns of a table have been measured with its rows.
        is_split = rows and {"columns", "data"} <= value.keys()
        measured = value if is_split else rows[0] if rows and table.named else ()
        for element in elements:
            for key, inner in element.items() if isinstance(element, dict) else ():
                if key in measured:
                    continue
                if isinstance(inner, dict | list) and not self._is_own_text(element, key, inner, in_list):
                    self._add(inner, (*path, normalized(key)), in_list)

    def _measure(self, table: _Table, record: Any) -> None:
        is_object = isinstance(record, dict)
        table.has_objects |= is_object
        table.is_chat |= is_object and "role" in record
        for key, value in record.items() if is_object else [("", record)]:
            if (name := normalized(key)) in self._wanted:
                if (table.is_list or not _holds_records(value)) and (text := text_of(value)) is not None:
                    table.named[name] += len(text)
            elif isinstance(value, str) or (table.is_list and _holds_strings(value)):
                table.unnamed[name] += len(text_of(value) or "")
                table.prose[name] += text_size(value)

    def _is_own_text(self, record: dict[str, Any], key: str, inner: Any, in_list: bool) -> bool:
        """Tell whether `inner` is the record's text, or repeats it as a transcript's segments do."""
        if normalized(key) in self._wanted:
            return _cells(inner) is not None or (
                text_of(inner) is not None and (in_list or not _holds_records(inner))
            )
        if not (inner and _holds_records(inner)):
            return in_list and _holds_strings(inner)
        for name in record.keys() & inner[0].keys():
            if normalized(name) in self._wanted and (text := text_of(record[name])):
                return all(str(part.get(name)).strip() in text for part in inner[:20])
        return False


def _holds_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _elements(value: Any, wanted: list[str]) -> list[Any]:
    """Return the items of a list, or of an object that holds records by their ids, or else the object."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else []
    items = list(value.values())
    if items and all(key.isdecimal() for key in value):
        return items
    if len(items) > 1 and _holds_records(items):
        shared = (name for name in items[0] if normalized(name) in wanted)
        if any(all(isinstance(item.get(name), str) for item in items) for name in shared):
            return items
    return [value]


def _cells(value: Any) -> dict[Any, Any] | None:
    """Return a column's cells by their index, or None if `value` is no column."""
    cells = dict(enumerate(value)) if isinstance(value, list) else value
    if not (cells and isinstance(cells, dict)) or any(isinstance(c, dict | list) for c in cells.values()):
        return None
    return cells if isinstance(value, list) or all(key.isdecimal() for key in cells) else None


def _rows(value: Any, wanted: list[str]) -> list[dict[str, Any]] | None:
    """Return the rows of a table that is stored by columns, as pandas and `datasets` write them."""
    if not (value and isinstance(value, dict)):
        return None
    names, data = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        return [dict(zip(map(str, names), row, strict=False)) for row in data]
    if all(key.isdecimal() for key in value):
        return None
    named = [key for key in value if normalized(key) in wanted]
    columns = {key: cells for key, column in value.items() if (cells := _cells(column))}
    if named and not columns and _share_an_index(list(value.values()), wanted):
        columns = value
    text = next((columns[key] for key in named if key in columns), None)
    if text is None and (len(columns) < len(value) or len(set(map(len, columns.values()))) > 1):
        return None
    index = text or next(iter(columns.values()))
    columns = {key: cells for key, cells in columns.items() if key in named or len(cells) == len(index)}
    labels = dict.fromkeys(chain.from_iterable(columns.values()))
    return [{key: cells.get(label) for key, cells in columns.items()} for label in labels]


def _share_an_index(columns: list[Any], wanted: list[str]) -> bool:
    """Tell whether these are the columns of a pandas table whose index is not numbers."""
    return (
        _holds_records(columns)
        and all(column.keys() == columns[0].keys() and _cells(list(column.values())) for column in columns)
        and not any(normalized(label) in wanted for label in columns[0])
    )


def _records(
    values: Iterator[Parsed], path: KeyPath, wanted: list[str], is_lone: bool
) -> Iterator[tuple[str, Any]]:
    def at(value: Any, path: KeyPath, line: int) -> Iterator[tuple[str, Any]]:
        line = getattr(value, "line", line)
        if not path and (rows := _rows(value, wanted)) is not None:
            yield from ((f"Row {number}", row) for number, row in enumerate(rows, 1))
            return
        for number, element in enumerate(_elements(value, wanted), 1):
            own_line = getattr(element, "line", line)
            if not path:
                is_numbered = element is value or hasattr(element, "line")
                yield (
                    f"Line {own_line}" if is_numbered else f"Item {number} of the list at line {line}",
                    element,
                )
            elif isinstance(element, dict):
                for key, inner in element.items():
                    if normalized(key) == path[0]:
                        yield from at(inner, path[1:], own_line)

    for parsed in values:
        if not (path or is_lone):
            yield f"Line {parsed.line}", parsed.value
            continue
        found = at(parsed.numbered() if is_lone else [parsed.numbered()], path, parsed.line)
        # A value with nothing at the path counts as an empty record.
        yield next(found, (f"Line {parsed.line}", {}))
        yield from found
