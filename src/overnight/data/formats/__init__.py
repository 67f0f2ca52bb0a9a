"""One file in, its documents out."""

import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from overnight.data.documents import Batch, batches_of
from overnight.data.formats.delimited import read_delimited
from overnight.data.formats.json_records import read_json
from overnight.data.formats.kinds import TABLES, Kind, is_compressed, kind_of
from overnight.data.formats.opened import Opened, refuse_impostor
from overnight.data.formats.text import read_text
from overnight.data.parallel import Workers
from overnight.errors import OvernightError


def read_file(file: Opened, workers: Workers | None = None) -> Iterator[Batch]:
    with explained_damage(file):
        if not (start := file.start()):
            if is_compressed(file.name) or kind_of(file.name) in ("parquet", "arrow"):
                raise EOFError("it has no bytes")
            return
        is_text = kind_of(file.name) not in TABLES and not is_compressed(file.name)
        refuse_impostor(file.name, start, may_be_markup=is_text)
        kind = kind_of(file.name) or kind_by_content(file)
        if kind in TABLES:
            yield from batches_of(file.filled(_cells(file, kind, workers)))
        else:
            yield from read_text(file, separated=kind == "plain")


@contextmanager
def explained_damage(file: Opened) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise OvernightError(
            f"{file.name} cannot be read: {error}", "It may be damaged or cut short: fetch or save it again."
        ) from None


def kind_by_content(file: Opened) -> Kind:
    """For a name that says nothing, such as `part-00000`."""
    start = file.start()
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    return "json" if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', next(file.chunks())) else "plain"


def _cells(file: Opened, kind: Kind, workers: Workers | None) -> Iterator[bytes | None]:
    if kind == "json":
        return read_json(file)
    if kind == "csv":
        return read_delimited(file)

    from overnight.data.formats import columnar

    return columnar.read_parquet(file, workers) if kind == "parquet" else columnar.read_arrow(file)
