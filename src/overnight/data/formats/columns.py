"""Which columns of a table hold the text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, zip_longest
from typing import Any

from overnight.data.formats import notes, structure
from overnight.data.formats.names import meaning_of, normalized
from overnight.data.formats.opened import Opened
from overnight.errors import OvernightError

USUAL_NAMES = ["text", "content", "body"]
_NAME_IT = (
    "Name the one that holds the text with --text-field. Repeat that to join several."
    " For questions and answers, name those two in that order, and add --conversations."
)
_METADATA_NAME = re.compile(
    r"(?i:(.*[\W_])?(ids?|idx|[ug]?uid|key|hash|sha\d*|md5|digest|checksum|urls?|uri|link|path|file(name)?"
    r"|date|time(stamp)?|(created|updated)(_at)?))|.*[a-z](Id|ID|Url|Path|Date|At)"
)
_METADATA_VALUE = re.compile(
    r"(?=.*\d)[\da-f-]{16,}|\w+://\S+|<?urn:\S+|\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?", re.I
)
_PROSE = re.compile(r"[^!-~]")  # A space, or a script that may do without spaces.


class NoTextColumn(OvernightError):
    """In a folder, such a file may be no table of documents at all: a package.json, say."""


class OnlyMetadata(NoTextColumn):
    """The file's size says nothing of lost text: it is a table of ids and numbers, or a PDF beside conversations."""


def wanted_names(file: Opened) -> list[str]:
    return [normalized(name) for name in file.text_fields] or USUAL_NAMES


def text_columns(
    file: Opened,
    names: Sequence[str],
    holds_strings: Sequence[bool],
    sample: Callable[[], list[list[Any]]],
) -> list[int]:
    """Return the indices of the columns to read. `sample` gives the first values of every column."""
    listed = ", ".join(repr(name.strip()[:40]) for name in names[:30]) or "none"

    def find(wanted: str) -> int | None:
        found = [index for index, name in enumerate(names) if normalized(name) == normalized(wanted)]
        if len(found) > 1 and file.text_fields:
            found = [index for index in found if names[index] == wanted] or found
        if len(found) > 1:
            raise OvernightError(
                f"{file.name} has several columns called {normalized(wanted)!r}: {listed}.",
                "Rename one, or give its exact spelling with --text-field.",
            )
        if found and not holds_strings[found[0]]:
            raise NoTextColumn(
                f"The column {wanted!r} of {file.name} is not text. Its columns: {listed}.", _NAME_IT
            )
        if not found and file.text_fields:
            raise NoTextColumn(f"{file.name} has no column {wanted!r}. Its columns: {listed}.", _NAME_IT)
        return found[0] if found else None

    found = (index for index in map(find, file.text_fields or USUAL_NAMES) if index is not None)
    if file.text_fields:
        if file.conversations is None and len(file.text_fields) > 1:
            refuse_rejected(file)
        return list(dict.fromkeys(found))
    column, values = next(found, None), sample()
    rows = [dict(zip(names, cells, strict=True)) for cells in zip_longest(*values)]
    # Of a remote file whose text is plainly named, only the names are known.
    refuse_conversations(file, rows or [{name: f"<{name}>" for name in names if column is not None}])
    metadata = [_is_metadata(name, cells) for name, cells in zip(names, values, strict=True)]
    sizes = [
        0 if is_metadata else text_size(cells) for is_metadata, cells in zip(metadata, values, strict=True)
    ]
    with_prose = list(compress(names, sizes))
    if column is not None:
        _count_other_columns(file, rows, names[column], with_prose)
        return [column]

    strings = [index for index, holds in enumerate(holds_strings) if holds]
    only_labels = not any(sizes) and any(metadata[index] for index in strings)
    if only_labels and len(strings) == 1:
        raise OnlyMetadata(
            f"{file.name} holds no text: its only strings are the ids, addresses or dates in"
            f" {names[strings[0]][:40]!r}.",
            "If they are what you want to train on, name that column with --text-field.",
        )
    if len(strings) != 1:
        fault = OnlyMetadata if only_labels or not _characters(values) else NoTextColumn
        raise fault(f"{file.name} has no column that is clearly the text. Its columns: {listed}.", _NAME_IT)
    (column,) = strings
    # The only column of strings may be a mere label, beside the text in lists: a chat's messages, say.
    largest = max(range(len(names)), key=lambda index: (_characters(values[index]), index == column))
    if largest != column:
        raise NoTextColumn(
            f"Most of the text of {file.name} is nested inside {names[largest][:40]!r},"
            f" not in {names[column][:40]!r}.",
            "Name the field of text with --text-field. In JSON, a dot reaches a nested one, as in posts.text.",
        )
    file.note(notes.ONLY_COLUMN, repr(names[column].strip()[:40]))
    _count_other_columns(file, rows, names[column], with_prose)
    return [column]


def refuse_conversations(file: Opened, values: list[Any]) -> None:
    """Refuse to read as text what has the structure of conversations, unless a column has them written out."""

    def has_own_text(record: structure.Record) -> bool:
        texts = [name for name in USUAL_NAMES if isinstance(record.get(name), str)]
        _, questions, _, answers = structure.layout_of(record)
        if not texts or texts[0] not in questions + answers:
            return bool(texts)
        return all(str(record[name]) in record[texts[0]] for name in questions + answers)

    def is_record(record: structure.Record) -> bool:
        return structure.is_conversation(record) or has_own_text(record)

    if not file.is_undecided:
        return
    records = filter(None, (structure.first_inside(value, is_record) for value in values[:5]))
    found = [
        record
        for record in filter(structure.is_conversation, records)
        if structure.is_preference(record) or not has_own_text(record)
    ]
    if found or structure.messages_in(values):
        what = "preferences" if any(map(structure.is_preference, found)) else "conversations"
        raise NoTextColumn(
            f"{file.name} holds {what}, which would be lost if it were read as text.",
            "To tune on its answers, add --conversations. To read one column as text, name it with --text-field.",
        )


def refuse_rejected(file: Opened) -> None:
    if rejected := [name for name in file.text_fields if meaning_of(name) == "rejected"]:
        raise OvernightError(
            f"--text-field {rejected[0]} would teach the model the rejected answers of {file.name}.",
            "Leave it out. With --conversations, the last column that you name is the answer.",
        )


def _count_other_columns(file: Opened, rows: list[dict[str, Any]], column: str, others: list[str]) -> None:
    """Say what share of the first rows' text is left out, and refuse if that is most of it."""
    texts = ["".join(_strings(row[column])) for row in rows]
    sizes = {}
    for name in set(others) - {column}:
        distinct = {str(row[name]): (row[name], text) for row, text in zip(rows, texts, strict=True)}
        sizes[name] = sum(unread_size(*each) for each in distinct.values())
    if not any(sizes.values()):
        return
    tally = notes.Tally(sum(map(len, texts)), sum(size for name, size in sizes.items() if not is_label(name)))
    largest = sorted(filter(sizes.get, sizes), key=lambda name: (-sizes[name], name))[:5]
    share = sum(sizes.values()) / (tally.read + sum(sizes.values()))
    what = (
        f"{', '.join(repr(name.strip()[:40]) for name in largest)}, with {max(share, 0.01):.0%} of the text in the"
        f" first rows beside {column.strip()!r}"
    )
    if file.is_undecided and tally.is_mostly_lost:
        raise NoTextColumn(f"Most of the text of {file.name} would be left out: {what}.", _NAME_IT)
    file.note(notes.OTHER_TEXT if 4 * tally.lost > tally.read else notes.LITTLE_OTHER_TEXT, what)


def is_label(name: str) -> bool:
    """Tell whether a field only describes the text, as a title or a date does."""
    return meaning_of(name) in ("label", "speaker", "asker", "time", "group") or bool(
        _METADATA_NAME.fullmatch(name)
    )


def unread_size(value: Any, read: str) -> int:
    """Count the characters of prose in `value` that the text which was `read` does not hold too."""
    prose = [text for text in _strings(value) if _PROSE.search(text) and not _METADATA_VALUE.fullmatch(text)]
    step = len(prose) // 20 + 1  # Each search may go through a long text.
    return step * sum(len(text) for text in prose[::step] if text.strip() not in read)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def joined(cells: Iterable[bytes | None]) -> bytes:
    """Make one document of a row's cells, with a blank line between those that are not empty."""
    return b"\n\n".join(cell for cell in cells if cell and not cell.isspace())


def text_size(value: Any) -> int:
    """Count the characters of the strings in `value` that read as prose, or whose key names them as text."""
    if isinstance(value, dict):
        return sum(
            len(each) if isinstance(each, str) and normalized(key) in USUAL_NAMES else text_size(each)
            for key, each in value.items()
        )
    if isinstance(value, list):
        return sum(map(text_size, value))
    return len(value) if isinstance(value, str) and _PROSE.search(value) else 0


def _characters(value: Any) -> int:
    return sum(map(len, _strings(value)))


def _is_metadata(name: str, values: Sequence[Any]) -> bool:
    strings = [value.strip() for value in values if isinstance(value, str) and value.strip()]
    if strings and all(map(_METADATA_VALUE.fullmatch, strings)):
        return True
    return bool(strings and _METADATA_NAME.fullmatch(name.strip())) and max(map(len, strings)) < 200
