"""Which columns of a table hold the text."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from overnight.data.formats import notes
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


def normalized(name: str) -> str:
    return name.strip().casefold()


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
        return list(dict.fromkeys(found))
    column, values = next(found, None), sample()
    metadata = [_is_metadata(name, cells) for name, cells in zip(names, values, strict=True)]
    sizes = [
        0 if is_metadata else text_size(cells) for is_metadata, cells in zip(metadata, values, strict=True)
    ]
    if column is not None:
        if max(sizes) > _characters(values[column]):
            larger = names[sizes.index(max(sizes))].strip()
            file.note(notes.LARGER_COLUMN, f"{larger[:40]!r} holds more text than {names[column].strip()!r}")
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
    return [column]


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
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0


def _is_metadata(name: str, values: Sequence[Any]) -> bool:
    strings = [value.strip() for value in values if isinstance(value, str) and value.strip()]
    if strings and all(map(_METADATA_VALUE.fullmatch, strings)):
        return True
    return bool(strings and _METADATA_NAME.fullmatch(name.strip())) and max(map(len, strings)) < 200
