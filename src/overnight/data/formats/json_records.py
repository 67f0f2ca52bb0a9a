"""The text of each record in a JSON file."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from overnight.data.documents import DocumentBatch, batches_of
from overnight.data.formats import notes
from overnight.data.formats.columns import (
    NoTextColumn,
    is_label,
    joined,
    text_columns,
    unread_size,
    wanted_names,
)
from overnight.data.formats.content import text_of
from overnight.data.formats.json_layout import SAMPLE_BYTES, SAMPLE_RECORDS, find_records
from overnight.data.formats.names import normalized
from overnight.data.formats.opened import Opened
from overnight.errors import OvernightError


def read_json(file: Opened) -> Iterator[DocumentBatch]:
    for number, batch in enumerate(batches_of(file.non_empty(_texts(file)))):
        file.tally.read += batch.size
        if not number:  # A folder can pass over a file only as long as none of it has been handed on.
            _refuse_losses(file, NoTextColumn)
        yield batch
    _refuse_losses(file, OvernightError if file.tally.read else NoTextColumn)


def _refuse_losses(file: Opened, fault: type[OvernightError]) -> None:
    if file.is_undecided and file.tally.is_mostly_lost:
        raise fault(
            f"Most of the text of {file.name} would be left out. {file.warnings()}",
            "Give the text one name in all records, or choose a field with --text-field.",
        )


def _texts(file: Opened) -> Iterator[bytes | None]:
    file, records = find_records(file, wanted_names(file))
    first = _first_records(records)
    keys = _text_keys(file, [record for _, record in first if isinstance(record, dict)])
    for place, record in chain(first, records):
        if not isinstance(record, dict):
            # A list here is a row without names, not the parts of a text.
            if isinstance(record, list):
                raise _not_text(file, place, record, bool(keys))
            yield _encoded(file, place, record, bool(keys))
        elif len(keys := keys or _text_keys(file, [record])) == 1:
            if not (text := _encoded(file, place, _field(record, keys[0]), True)):
                _count_other_fields(file, record)
            yield text
        else:
            yield joined(_encoded(file, place, _field(record, key), True) for key in keys)


def _count_other_fields(file: Opened, record: dict[str, Any]) -> None:
    for name, value in record.items():
        if not (file.text_fields or is_label(name)) and (size := unread_size(value, "")):
            file.note(notes.WITHOUT_COLUMN, repr(name[:40]), size)
            file.tally.lost += size


def _first_records(records: Iterator[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Take enough records to show the columns, which the very first may leave null."""
    first, size = [], 0
    for place, record in islice(records, SAMPLE_RECORDS):
        first.append((place, record))
        size += len(str(record))
        if size > SAMPLE_BYTES:
            break
    return first


def _text_keys(file: Opened, records: list[dict[str, Any]]) -> list[str]:
    if not any(records):
        return []
    # One name in two spellings is one column, unless a single record has both.
    distinct = all(len(set(map(normalized, record))) == len(record) for record in records)
    columns: dict[str, tuple[str, list[Any]]] = {}
    for number, record in enumerate(records):
        for key, value in record.items():
            if (name := normalized(key) if distinct else key) not in columns:
                columns[name] = key, [None] * len(records)
            columns[name][1][number] = value

    def holds_strings(name: str, values: list[Any]) -> bool:
        if normalized(name) not in wanted_names(file):
            return any(isinstance(value, str) for value in values)
        return all(map(_is_null, values)) or any(text_of(value) is not None for value in values)

    names, values = [name for name, _ in columns.values()], [each for _, each in columns.values()]
    chosen = text_columns(file, names, list(map(holds_strings, names, values)), lambda: values)
    return [names[index] for index in chosen]


def _field(record: dict[str, Any], key: str) -> Any:
    if key in record:
        return record[key]
    return next((value for name, value in record.items() if normalized(name) == normalized(key)), None)


def _is_null(value: Any) -> bool:
    return value is None or value != value  # pandas writes an empty cell as NaN.


def _encoded(file: Opened, place: str, value: Any, is_table: bool) -> bytes | None:
    text = value if isinstance(value, str) else text_of(value, file)
    if text is None:
        if _is_null(value):
            return None
        raise _not_text(file, place, value, is_table)
    try:
        return text.encode()
    except UnicodeEncodeError:
        file.note(notes.SURROGATE)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _not_text(file: Opened, place: str, value: Any, is_table: bool) -> OvernightError:
    return (OvernightError if is_table else NoTextColumn)(
        f"{place} of {file.name} has {json.dumps(value)[:40]} where text should be.",
        "Each record must be a string or have a field of text, which --text-field can name.",
    )
