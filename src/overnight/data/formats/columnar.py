"""Parquet and Arrow."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from overnight.data.formats.columns import plain, refuse_nested_text, text_column, wanted_names
from overnight.data.formats.opened import Opened
from overnight.data.parallel import Workers
from overnight.errors import OvernightError

_SLICE_BYTES = 4_000_000
_SMALL_ROW_GROUP = 16_000_000
_AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


def read_parquet(file: Opened, workers: Workers | None) -> Iterator[bytes | None]:
    with _explained(file, "Parquet"):
        source = file.decompressed()
        on_disk = source is file.raw and isinstance(source, io.BufferedReader)
        table = _open_parquet(source if source is file.raw else pa.BufferReader(source.read()))
        column = _parquet_column(file, table)
        sizes = _row_group_sizes(table.metadata, column)

        def row_group(parquet: pq.ParquetFile, number: int) -> Iterator[bytes | None]:
            rows = parquet.metadata.row_group(number).num_rows * _SLICE_BYTES // max(sizes[number], 1)
            for batch in parquet.iter_batches(min(max(rows, 1), 4096), [number], [column], use_threads=False):
                yield from _cells(batch.column(0))

        def in_a_thread(number: int) -> list[bytes | None]:
            with Path(source.name).open("rb") as own:
                return list(row_group(_open_parquet(own, table.metadata), number))

        if workers and on_disk and max(sizes, default=0) <= _SMALL_ROW_GROUP:
            for cells in workers.in_order(in_a_thread, range(len(sizes))):
                yield from cells
        else:
            for number in range(len(sizes)):
                yield from row_group(table, number)


def parquet_text_bytes(file: Opened) -> int:
    """From the footer alone. Repeated documents count once."""
    with _explained(file, "Parquet"):
        table = _open_parquet(file.raw)
        return sum(_row_group_sizes(table.metadata, _parquet_column(file, table)))


def read_arrow(file: Opened) -> Iterator[bytes | None]:
    with _explained(file, "Arrow"):
        schema, batches = _open_arrow(file)
        first = list(islice(batches, 1))
        column = _column(file, schema, first)
        for batch in chain(first, batches):
            for start in range(0, len(batch), 1024):
                yield from _cells(batch.column(column).slice(start, 1024))


def columnar_rows(file: Opened, *, is_parquet: bool) -> Iterator[dict[str, Any]]:
    with _explained(file, "Parquet" if is_parquet else "Arrow"):
        if is_parquet:
            batches = _open_parquet(pa.BufferReader(file.decompressed().read())).iter_batches(1024)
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


def _open_parquet(source: Any, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    # With a buffer, a large row group is read bit by bit.
    return pq.ParquetFile(
        source, metadata=metadata, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


def _row_group_sizes(metadata: pq.FileMetaData, column: str) -> list[int]:
    index = [metadata.schema.column(number).path for number in range(metadata.num_columns)].index(column)
    return [
        metadata.row_group(n).column(index).total_uncompressed_size for n in range(metadata.num_row_groups)
    ]


def _parquet_column(file: Opened, table: pq.ParquetFile) -> str:
    return _column(file, table.schema_arrow, table.iter_batches(64, use_threads=False))


def _column(file: Opened, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> str:
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in schema.types]
    strings = [kind in (pa.string(), pa.large_string(), pa.string_view()) for kind in kinds]
    if not any(strings):
        strings = [kind in (pa.binary(), pa.large_binary(), pa.null()) for kind in kinds]
    column = schema.names[text_column(file, schema.names, strings)]
    nested = [each.name for each in schema if pa.types.is_nested(each.type) and "string" in str(each.type)]
    if nested and plain(column) not in wanted_names(file):
        for batch in islice(batches, 1):
            refuse_nested_text(file, column, {name: batch.column(name).nbytes for name in [column, *nested]})
    return column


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
