"""Parquet and Arrow."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from overnight.data.documents import DocumentBatch, batches_of
from overnight.data.formats.columns import joined, text_columns, wanted_names
from overnight.data.formats.names import meaning_of, normalized
from overnight.data.formats.opened import Opened
from overnight.errors import OvernightError

_SAMPLE_ROWS = 64
_SLICE_BYTES = 4_000_000
_SMALL_ROW_GROUP = 16_000_000
_AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


def read_parquet(file: Opened) -> Iterator[DocumentBatch]:
    return batches_of(file.non_empty(_parquet_texts(file)))


def read_arrow(file: Opened) -> Iterator[DocumentBatch]:
    return batches_of(file.non_empty(_arrow_texts(file)))


def _parquet_texts(file: Opened) -> Iterator[bytes | None]:
    with _explained(file, "Parquet"):
        table = _open_parquet(source := _seekable(file))
        columns = _parquet_columns(file, table)
        sizes = _row_group_sizes(table.metadata, columns)

        def row_group(parquet: pq.ParquetFile, number: int) -> Iterator[bytes | None]:
            rows = parquet.metadata.row_group(number).num_rows * _SLICE_BYTES // max(sizes[number], 1)
            for batch in parquet.iter_batches(min(max(rows, 1), 4096), [number], columns, use_threads=False):
                yield from _texts(batch, columns)

        def in_a_thread(number: int) -> list[bytes | None]:
            with Path(source.name).open("rb") as own:
                return list(row_group(_open_parquet(own, table.metadata), number))

        if (
            file.workers
            and isinstance(source, io.BufferedReader)
            and max(sizes, default=0) <= _SMALL_ROW_GROUP
        ):
            for cells in file.workers.in_order(in_a_thread, range(len(sizes))):
                yield from cells
        else:
            for number in range(len(sizes)):
                yield from row_group(table, number)


def parquet_text_bytes(file: Opened) -> int:
    """Take the size from the footer alone. Repeated documents count once."""
    with _explained(file, "Parquet"):
        table = _open_parquet(file.raw)
        return sum(_row_group_sizes(table.metadata, _parquet_columns(file, table)))


def _arrow_texts(file: Opened) -> Iterator[bytes | None]:
    with _explained(file, "Arrow"):
        schema, batches = _open_arrow(file)
        first = list(islice(batches, 1))
        columns = _text_columns(file, schema, lambda _: first)
        for batch in chain(first, batches):
            for start in range(0, len(batch), 1024):
                yield from _texts(batch.slice(start, 1024), columns)


def columnar_rows(file: Opened, *, is_parquet: bool) -> Iterator[dict[str, Any]]:
    with _explained(file, "Parquet" if is_parquet else "Arrow"):
        if is_parquet:
            table = _open_parquet(_seekable(file))
            # Nested bytes are pictures or sound, and can be huge.
            names = [each.name for each in table.schema_arrow if ": binary" not in str(each.type)]
            batches = table.iter_batches(256, columns=names, use_threads=False)
        else:
            _, batches = _open_arrow(file)
        for batch in batches:
            yield from batch.to_pylist()


def _open_arrow(file: Opened) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if file.start().startswith(b"ARROW1"):
        reader = pa.ipc.open_file(file.raw)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    reader = pa.ipc.open_stream(file.decompressed())
    return reader.schema, reader


def _seekable(file: Opened) -> Any:
    source = file.decompressed()
    return source if source is file.raw else pa.BufferReader(source.read())


def _open_parquet(source: Any, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    # With a buffer, a large row group is read bit by bit.
    return pq.ParquetFile(
        source, metadata=metadata, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


def _row_group_sizes(metadata: pq.FileMetaData, columns: list[str]) -> list[int]:
    paths = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
    return [
        sum(metadata.row_group(number).column(paths.index(name)).total_uncompressed_size for name in columns)
        for number in range(metadata.num_row_groups)
    ]


def _parquet_columns(file: Opened, table: pq.ParquetFile) -> list[str]:
    def batches(names: list[str]) -> Iterable[pa.RecordBatch]:
        # Of a remote file whose text is plainly named, no other column is worth fetching.
        is_named = any(normalized(name) in wanted_names(file) for name in names)
        has_roles = file.is_undecided and "speaker" in map(meaning_of, names)
        if is_named and not has_roles and not isinstance(file.raw, io.BufferedReader):
            return []
        return table.iter_batches(_SAMPLE_ROWS, columns=names, use_threads=False)

    return _text_columns(file, table.schema_arrow, batches)


def _text_columns(
    file: Opened, schema: pa.Schema, batches: Callable[[list[str]], Iterable[pa.RecordBatch]]
) -> list[str]:
    """Return the names of the columns to read. `batches` reads at least the columns that it is given."""
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in schema.types]
    strings = [kind in (pa.string(), pa.large_string(), pa.string_view()) for kind in kinds]
    if not any(strings):
        strings = [kind in (pa.binary(), pa.large_binary(), pa.null()) for kind in kinds]
    elif len(file.text_fields) > 1:  # One of several may be empty throughout, and so have no type.
        strings = [is_string or kind == pa.null() for is_string, kind in zip(strings, kinds, strict=True)]

    def sample() -> list[list[Any]]:
        # Columns with bytes in them, such as images, can be huge.
        names = [
            each.name for each in schema if "string" in str(each.type) and "binary" not in str(each.type)
        ]
        values = {}
        for batch in islice(batches(names), 1 if names else 0):
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                with suppress(ValueError):  # A fault in a column matters only if that column is read.
                    values[name] = column.slice(0, _SAMPLE_ROWS).to_pylist() if name in names else []
        return [values.get(name, []) for name in schema.names]

    return [schema.names[index] for index in text_columns(file, schema.names, strings, sample)]


def _texts(batch: pa.RecordBatch, columns: list[str]) -> Iterable[bytes | None]:
    cells = [_cells(batch.column(name)) for name in columns]
    return cells[0] if len(cells) == 1 else map(joined, zip(*cells, strict=True))


def _cells(column: pa.Array) -> list[bytes | None]:
    # A cast imports `pyarrow.compute`, which is slow to load.
    strings = column if column.type in _AS_BYTES else column.cast(pa.large_string())
    strings.validate(full=True)  # The encoder trusts its input to be UTF-8.
    return strings.view(_AS_BYTES[strings.type]).to_pylist()


@contextmanager
def _explained(file: Opened, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise OvernightError(
            f"{file.name} cannot be read as {kind}: {error}",
            "It may be damaged or cut short: fetch it again.",
        ) from None
