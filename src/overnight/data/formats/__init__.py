"""One file in, its documents out."""

import lzma
import pkgutil
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from overnight.data.documents import DocumentBatch
from overnight.data.formats.json_parser import JsonParser
from overnight.data.formats.kinds import KINDS, TABLES, is_compressed, kind_of, suffix_of
from overnight.data.formats.names import meaning_of, normalized
from overnight.data.formats.notes import Tally
from overnight.data.formats.opened import Opened, check_file_signature
from overnight.data.formats.structure import (
    Record,
    first_inside,
    is_conversation,
    is_logged_message,
    messages_in,
)
from overnight.errors import OvernightError

# Raise this when an unchanged file comes to give other documents, so that no stale cache is reused.
READER_VERSION = 4

_JSON = re.compile(r'\s*(\[\s*){0,2}\{\s*"[^"\n]*"\s*:')


def read_file(file: Opened) -> Iterator[DocumentBatch]:
    with explain_read_errors(file):
        kind = kind_of(file.name)
        if not (start := file.start()):
            if is_compressed(file.name) or (kind and KINDS[kind].is_binary):
                raise EOFError("it has no bytes")
            return
        if file.conversations == "preferences":
            name = "preferences:pair_batches"
        elif file.conversations:
            name = "conversations:conversation_batches"
        else:
            check_file_signature(
                file.name, start, may_be_markup=kind not in TABLES and not is_compressed(file.name)
            )
            name = KINDS[kind_in(file)].reader
        reader = pkgutil.resolve_name(f"{__name__}.{name}")
        suffix = suffix_of(file.name)
        for batch in reader(file):
            batch.kind = f".{suffix}" if suffix.isalnum() and not suffix.isdecimal() else "other"
            yield batch


@contextmanager
def explain_read_errors(file: Opened) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise OvernightError(
            f"{file.name} cannot be read: {error}", "It may be damaged or cut short: fetch or save it again."
        ) from None


def kind_in(file: Opened) -> str:
    """Return the key in `KINDS` that the file is read by. A `.txt` may be a table of conversations."""
    kind = kind_of(file.name) or kind_by_content(file)
    if kind != "plain" or file.conversations is False:
        return kind
    head = file.decompressed().read(512)
    start = head.decode(file.encoding, "ignore").removeprefix("\ufeff")
    if _JSON.match(start):
        return "json" if _is_json_table(file) else kind
    lines = start.splitlines()
    for number, line in enumerate(lines[:4]):  # A title may stand above the header.
        for delimiter in "\t,;|":
            if delimiter in line and _is_table(file, lines[number:], delimiter):
                return "csv"
    return kind


def _is_table(file: Opened, lines: list[str], delimiter: str) -> bool:
    cells = lines[0].split(delimiter)
    if max(map(len, cells)) > 40:
        return False
    names = [normalized(name.strip(' "')) for name in cells]
    if file.text_fields:
        return all(normalized(name) in names for name in file.text_fields)
    if file.conversations and delimiter == "\t" and not file.assistant:
        return True
    # A sentence may have such words between its commas too.
    if sum(map(bool, map(meaning_of, names))) < (len(names) if f"{delimiter} " in lines[0] else 2):
        return False
    header = dict.fromkeys(names, "?")
    rows = [dict(zip(names, line.replace('"', "").split(delimiter), strict=False)) for line in lines[1:]]
    return bool(
        is_conversation(header) or messages_in(rows) or (file.assistant and is_logged_message(header))
    )


def _is_json_table(file: Opened) -> bool:
    def is_record(record: Record) -> bool:
        return normalized(file.text_fields[0]) in record if file.text_fields else is_conversation(record)

    with suppress(OvernightError):
        values = [
            parsed.value
            for parsed in islice(JsonParser(replace(file, findings={}, tally=Tally())).values(), 20)
        ]
        return first_inside(values, is_record) is not None
    return False


def kind_by_content(file: Opened) -> str:
    """Tell the kind of a file whose name says nothing, such as `part-00000`."""
    start = file.start()
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    return "json" if _JSON.match(next(file.chunks())) else "plain"
