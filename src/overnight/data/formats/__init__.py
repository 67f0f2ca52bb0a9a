"""One file in, its documents out."""

import lzma
import pkgutil
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from overnight.data.documents import DocumentBatch
from overnight.data.formats.kinds import KINDS, TABLES, is_compressed, kind_of, suffix_of
from overnight.data.formats.opened import Opened, check_file_signature
from overnight.errors import OvernightError

# Raise this when an unchanged file comes to give other documents, so that no stale cache is reused.
READER_VERSION = 3


def read_file(file: Opened) -> Iterator[DocumentBatch]:
    with explain_read_errors(file):
        kind = kind_of(file.name)
        if not (start := file.start()):
            if is_compressed(file.name) or (kind and KINDS[kind].is_binary):
                raise EOFError("it has no bytes")
            return
        if file.conversations:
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
    """Return the key in `KINDS` that the file is read by."""
    return kind_of(file.name) or kind_by_content(file)


def kind_by_content(file: Opened) -> str:
    """Tell the kind of a file whose name says nothing, such as `part-00000`."""
    start = file.start()
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    return "json" if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', next(file.chunks())) else "plain"
