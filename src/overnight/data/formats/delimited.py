"""CSV and TSV, as programs and spreadsheets write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from overnight.data.formats.columns import NoTextColumn, plain, text_column, wanted_names
from overnight.data.formats.opened import MAX_RECORD, Opened
from overnight.errors import OvernightError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"
_SAMPLE_ROWS = 60
_NUMBER = re.compile(r"[-+]?[\d.,' ]*\d([eE][-+]?\d+)?%?|true|false|nan|null|n/a|", re.I)


@dataclass
class _Layout:
    dialect: dict[str, Any]
    rows: list[list[str]]  # The first that are not blank.

    @property
    def width(self) -> int:
        return Counter(map(len, reversed(self.rows))).most_common(1)[0][0]

    def header(self, wanted: list[str]) -> int:
        """The first row that names the text, or else the first full one. What is above it is a title."""
        widest = max(_filled(row) for row in self.rows if len(row) == self.width)
        for number, row in enumerate(self.rows):
            if _filled(row) >= min(widest, 2) and any(plain(cell) in wanted for cell in row):
                return number
            if _filled(row) >= widest > 2:
                break
        # pandas leaves the name of its index empty.
        return next(n for n, row in enumerate(self.rows) if _filled(row) + _unnamed_index(row) >= widest)


def read_delimited(file: Opened) -> Iterator[bytes | None]:
    header, first_rows, rows = delimited_rows(file, wanted_names(file))
    if header:
        column = _column(file, header, first_rows)
        yield from (row[column].encode() if column < len(row) else None for _, row in rows)


def delimited_rows(
    file: Opened, wanted: list[str]
) -> tuple[list[str], list[list[str]], Iterator[tuple[int, list[str]]]]:
    """The header, which may hold a `wanted` name; the first rows below it; and all of them, with their lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    lines = _lines(file)
    sample = _first_lines(lines)
    if not any(line.strip(_DELIMITERS + ' "\n') for line in sample):
        return [], [], iter(())
    layout = _find_layout(sample, wanted)
    header_number = layout.header(wanted)
    header = layout.rows[header_number]
    reader = csv.reader(chain(sample, lines), **layout.dialect)
    return header, layout.rows[header_number + 1 :], _rows_below(file, header, reader)


def _rows_below(file: Opened, header: list[str], reader: Any) -> Iterator[tuple[int, list[str]]]:
    line, below_header = 1, False
    try:
        for row in reader:
            if row == header:
                below_header = True
            elif below_header and row:
                if _filled(row[len(header) :]):
                    raise csv.Error(f"it has {len(row)} cells, and the header {len(header)}")
                yield line, row
            line = reader.line_num + 1
        if not below_header:
            raise csv.Error("no header was found")
    except csv.Error as error:
        if "field limit" in str(error):
            raise file.too_long(f"The cell on line {line}") from None
        raise OvernightError(
            f"The row on line {line} of {file.name} cannot be read: {error}.",
            'Put text in "quotes" and double the quotes inside it, or save the table again as CSV.',
        ) from None


def _lines(file: Opened) -> Iterator[str]:
    begun: list[str] = []
    for chunk in file.chunks():
        *ended, rest = chunk.split("\n")
        for line in ended:
            yield "".join([*begun, line, "\n"])
            begun = []
        begun.append(rest)
        if sum(map(len, begun)) > MAX_RECORD:
            raise file.too_long("A line")
    yield "".join(begun)


def _first_lines(lines: Iterator[str]) -> list[str]:
    sample: list[str] = []
    size = 0
    for line in lines:
        sample.append("\n" if not sample and re.fullmatch(r'"?sep=."?\n', line) else line)  # Excel's hint.
        size += len(line)
        if size > 250_000 and len(sample) > _SAMPLE_ROWS:
            break
    return sample


def _find_layout(sample: list[str], wanted: list[str]) -> _Layout:
    def merit(layout: _Layout) -> tuple[bool, bool, float]:
        number = layout.header(wanted)
        header, body = layout.rows[number], layout.rows[number:]
        named = any(plain(cell) in wanted for cell in header)
        if layout.dialect["delimiter"] == _ONE_COLUMN:
            return named, False, 0.75
        regular = sum(len(row) == len(header) for row in body) / len(layout.rows) if len(header) > 1 else 0
        return named, named and len(header) > 1, regular

    layouts = (_parse_sample(sample, delimiter) for delimiter in _DELIMITERS + _ONE_COLUMN)
    best = max((layout for layout in layouts if layout.rows), key=merit)
    header = best.rows[best.header(wanted)]
    if len(header) > 1 and all(cell.startswith(" ") for cell in header[1:]):
        return _parse_sample(sample, best.dialect["delimiter"], skipinitialspace=True)
    return best


def _parse_sample(sample: list[str], delimiter: str, **options: Any) -> _Layout:
    dialect = {"delimiter": delimiter, **options}
    if delimiter == "\t":
        # Tab-separated files often have no quoting, and then a cell may begin with a quotation mark.
        try:
            list(csv.reader(sample, **dialect, strict=True))
        except csv.Error as error:
            if "end of data" not in str(error):
                dialect["quoting"] = csv.QUOTE_NONE
    rows: list[list[str]] = []
    with suppress(csv.Error):  # Reading in earnest reports it.
        rows.extend(islice(filter(_filled, csv.reader(sample, **dialect)), _SAMPLE_ROWS))
    return _Layout(dialect | {"strict": True}, rows)


def _column(file: Opened, header: list[str], rows: list[list[str]]) -> int:
    named = [plain(name) in wanted_names(file) for name in header]
    if any(named):
        return text_column(file, header, named)
    if any(len(name) > 40 or len(name.split()) > 4 or _is_number(name) for name in header if name.strip()):
        raise NoTextColumn(
            f"{file.name} seems to have no header: its first row begins {header[0][:40]!r}.",
            "Add a row of column names, with `text` above the text.",
        )
    strings = [any(not _is_number(row[n]) for row in rows if n < len(row)) for n in range(len(header))]
    return text_column(file, header, strings)


def _is_number(cell: str) -> bool:
    return len(cell) < 40 and bool(_NUMBER.fullmatch(cell.strip()))


def _filled(row: list[str]) -> int:
    return sum(bool(cell) and not cell.isspace() for cell in row)


def _unnamed_index(row: list[str]) -> bool:
    return len(row) > 1 and not row[0]
