"""Whole rows of a table, for files that hold more than text: a benchmark's questions, say."""

from collections.abc import Iterable, Iterator
from typing import Any

from overnight.data.formats import explain_read_errors, kind_by_content, kind_in
from overnight.data.formats.delimited import delimited_rows
from overnight.data.formats.json_layout import find_records
from overnight.data.formats.kinds import TABLES
from overnight.data.formats.names import normalized
from overnight.data.formats.opened import Opened, check_file_signature
from overnight.errors import OvernightError


def read_records(file: Opened, known: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row that is not empty: its place, and its fields by their names in lower case.

    A header is recognised by one of the `known` names.
    """
    for place, cells in table_rows(file, known):
        fields: dict[str, Any] = {}
        for key, value in cells:
            if (name := normalized(key)) and name in fields:
                raise OvernightError(f"{place} of {file.name} has {name!r} twice.", "Rename one.")
            fields[name] = value
        if any(value is not None and str(value).strip() for value in fields.values()):
            yield place, fields


def table_rows(
    file: Opened, known: list[str], as_written: bool = False
) -> Iterator[tuple[str, Iterable[tuple[str, Any]]]]:
    """Yield each row's place, and its cells with their names as they are spelled."""
    with explain_read_errors(file):
        if not (start := file.start()):
            return
        check_file_signature(file.name, start, may_be_markup=False)
        if (kind := kind_in(file)) not in TABLES:
            kind = kind_by_content(file)
        if kind not in TABLES:
            raise OvernightError(
                f"{file.name} is not a table.",
                "Give JSON Lines, Parquet, Arrow, or a file named .csv or .tsv.",
            )
        yield from _rows(file, kind, known, as_written)


def _rows(
    file: Opened, kind: str, known: list[str], as_written: bool
) -> Iterator[tuple[str, Iterable[tuple[str, Any]]]]:
    if kind == "json":
        for place, value in find_records(file, known, prefer_outer=True, as_written=as_written)[1]:
            if not isinstance(value, dict):
                raise OvernightError(
                    f"{place} of {file.name} is not a JSON object.", "Write each row as {...}."
                )
            yield place, value.items()
    elif kind == "csv":
        header, _, rows = delimited_rows(file, known)
        yield from ((f"Line {line}", zip(header, row, strict=False)) for line, row in rows)
    else:
        from overnight.data.formats.columnar import columnar_rows

        for number, fields in enumerate(columnar_rows(file, is_parquet=kind == "parquet"), 1):
            yield f"Row {number}", fields.items()
