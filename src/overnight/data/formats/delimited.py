"""CSV and TSV, as programs and spreadsheets write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from overnight.data.documents import DocumentBatch, batches_of
from overnight.data.formats import notes
from overnight.data.formats.columns import NoTextColumn, joined, text_columns, wanted_names
from overnight.data.formats.names import normalized
from overnight.data.formats.opened import MAX_RECORD, Opened
from overnight.data.formats.quoting import RowReader
from overnight.data.formats.structure import is_conversation
from overnight.errors import OvernightError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"
_SAMPLE_ROWS, _TYPED_ROWS = 60, 50
_NAME = re.compile(r"[^\W\d][\w .#/()-]{0,38}(?<![.])")
_RUNS_ON = re.compile(r" \S")
# The two sides of a comma in "No, we" or in "1,200".
_CUT = re.compile(r"\w\n \S.*|\d\n\d{3}\D?", re.S)
_MARKDOWN_RULE = re.compile(r"[-:| ]*---[-:| ]*")
_NUMBER = re.compile(r"[-+]?[\d.,' ]*\d([eE][-+]?\d+)?%?|true|false|nan|null|n/a|", re.I)

_Rows = Iterator[tuple[int, list[str]]]  # Each comes with its line.


@dataclass
class _Layout:
    dialect: dict[str, Any]
    rows: list[list[str]]  # The first that are not blank.

    @property
    def width(self) -> int:
        return Counter(map(len, reversed(self.rows))).most_common(1)[0][0]

    def header(self, wanted: list[str]) -> int:
        """Find the first row that names the text, or else the first full one. What is above it is a title."""
        widest = max(_filled(row) for row in self.rows if len(row) == self.width)
        first_full = next(number for number, row in enumerate(self.rows) if _names(row) >= widest)
        for number, row in enumerate(self.rows):
            named = [index for index, cell in enumerate(row) if normalized(cell) in wanted]
            is_wide = _names(row) >= min(widest, 2)
            if named and is_wide and (number <= first_full or not self._is_data(row, named[0])):
                return number
            if _filled(row) >= widest > 2:
                break
        # Where most rows have too many cells, the first of them is full, and the header above it is not.
        named_rows = (number for number in range(first_full, -1, -1) if _are_names(self.rows[number]))
        return next(named_rows, first_full)

    def _is_data(self, row: list[str], column: int) -> bool:
        """Tell whether a cell that says "text" is a value: one among numbers or prose, or in several rows."""
        alike = (other for other in self.rows if other[column : column + 1] == [row[column]])
        return not _may_be_header(row) or any(other != row for other in alike)


def read_delimited(file: Opened) -> Iterator[DocumentBatch]:
    header, first_rows, rows = delimited_rows(file, wanted_names(file))
    if not header:
        return iter(())
    try:
        columns = _text_columns(file, header, first_rows)
    except NoTextColumn:
        try:  # A row that cannot be read is the first thing to put right.
            list(islice(rows, _SAMPLE_ROWS))
        except OvernightError as error:
            raise NoTextColumn(error.cause, error.remedy) from None
        raise
    if len(columns) == 1:
        (column,) = columns
        texts = (row[column].encode() if column < len(row) else None for _, row in rows)
    else:
        texts = (joined(row[column].encode() for column in columns if column < len(row)) for _, row in rows)
    return batches_of(file.non_empty(texts))


def delimited_rows(file: Opened, wanted: list[str]) -> tuple[list[str], list[list[str]], _Rows]:
    """Return the header, which may hold a `wanted` name; the first rows; and all rows, with their lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    lines = text_lines(file)
    sample = _first_lines(lines)
    if not any(line.strip(_DELIMITERS + ' "\n').strip() for line in sample):
        return [], [], iter(())
    layout = _find_layout(sample, wanted)
    header_number = layout.header(wanted)
    header = layout.rows[header_number]
    if header_number:
        file.note(notes.TITLE, repr(layout.dialect["delimiter"].join(header)[:40]), header_number)
    first_rows = layout.rows[header_number + 1 :]
    reader = RowReader(file, layout.dialect, len(header), first_rows)
    reader.learn_quoting(sample)
    rows = _rows_below(file, header, reader, chain(sample, lines))
    return header, first_rows, _without_stray_commas(file, reader.delimiter, first_rows, rows)


def _rows_below(file: Opened, header: list[str], reader: RowReader, lines: Iterator[str]) -> _Rows:
    below_header, is_piped = False, reader.delimiter == "|"
    width = max(number for number, name in enumerate(header, 1) if name.strip())
    try:
        for row in reader.rows(lines):
            if row == header:
                if below_header:
                    file.note(notes.REPEATED_HEADER, f"line {reader.line}")
                below_header = True
            elif below_header and row and not (is_piped and _MARKDOWN_RULE.fullmatch("|".join(row))):
                # A spreadsheet that saves a sentence cut at its comma gives the header an empty cell too.
                if len(row) > width and (_filled(row[len(header) :]) or _RUNS_ON.match(row[width])):
                    raise csv.Error(f"it has {len(row)} cells, and the header {width}")
                if len(row) < width and _filled(row):
                    file.note(notes.SHORT_ROW, f"line {reader.line}")
                yield reader.line, row
        if not below_header:
            raise csv.Error("no header was found")
    except csv.Error as error:
        if "field limit" in str(error):
            raise file.too_long(f"The cell on line {reader.line}") from None
        raise _bad_row(file, reader.line, str(error)) from None


def _without_stray_commas(file: Opened, delimiter: str, first_rows: list[list[str]], rows: _Rows) -> _Rows:
    """Catch a sentence that was cut at its comma, where a missing cell leaves the row with the right width.

    That is an error in a short file that quotes no comma, as people type them. Elsewhere, a cell may well begin so.
    """
    cells = [(n, cell) for row in first_rows for n, cell in enumerate(row)]
    # Only a column of prose has sentences, and in some columns most cells begin with a space or a number.
    starts = Counter(n for n, cell in cells if cell[:1] == " " or cell[:1].isdigit())
    after_prose = sorted({n + 1 for n, cell in cells if " " in cell.strip() and delimiter in ",;"})
    suspects = [n for n in after_prose if 2 * starts[n] <= len(first_rows)]
    is_typed = len(first_rows) < _TYPED_ROWS and not any(delimiter in cell for _, cell in cells)
    for line, row in rows:
        for n in suspects:
            if n < len(row) and _CUT.fullmatch(f"{row[n - 1][-1:]}\n{row[n][:4]}"):
                sentence = repr(f"{row[n - 1][-20:]}{delimiter}{row[n][:20]}")
                if is_typed and row[n][0] == " ":
                    raise _bad_row(
                        file, line, f"{sentence} is cut into two cells. If they are two, remove the space"
                    )
                file.note(notes.STRAY_COMMA, f"{sentence} on line {line}")
        yield line, row


def _bad_row(file: Opened, line: int, problem: str) -> OvernightError:
    return OvernightError(
        f"The row on line {line} of {file.name} cannot be read: {problem}.",
        'Put text in "quotes" and double the quotes inside it, or save the table again as CSV.',
    )


def text_lines(file: Opened) -> Iterator[str]:
    begun: list[str] = []
    for chunk in file.chunks():
        *ended, rest = chunk.split("\n")
        if ended:
            ended[0], begun = "".join([*begun, ended[0]]), []
        # Files that were joined keep their byte-order marks.
        yield from [line.removeprefix("\ufeff") + "\n" for line in ended]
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
    def score(layout: _Layout) -> tuple[bool, bool, float]:
        number = layout.header(wanted)
        header, body = layout.rows[number], layout.rows[number:]
        names = dict.fromkeys(map(normalized, header), "?")
        named = not names.keys().isdisjoint(wanted) or is_conversation(names)
        if layout.dialect["delimiter"] == _ONE_COLUMN:
            top = next((row[0] for row in body if not row[0].startswith("# ")), "")  # Below any comments.
            is_split = not named and any(_are_names(top.split(each)) for each in _DELIMITERS)
            return named, False, 0 if is_split else 0.75
        regular = sum(len(row) == len(header) for row in body) / len(layout.rows) if len(header) > 1 else 0
        return named, named and len(header) > 1, regular

    layouts = (_parse_sample(sample, delimiter) for delimiter in _DELIMITERS + _ONE_COLUMN)
    best = max((layout for layout in layouts if layout.rows), key=score)
    if _spaced(best.rows[best.header(wanted) :], best.dialect["delimiter"]):
        return _parse_sample(sample, best.dialect["delimiter"], skipinitialspace=True)
    return best


def _spaced(rows: list[list[str]], delimiter: str) -> bool:
    """Tell whether a space follows each separator. In the header alone, it says nothing about the text."""
    header, cells = rows[0], (row[1] for row in rows[1:] if len(row) > 1 and row[1])
    # A cell that had to be quoted may have its space inside the quotes, or none.
    cell = next((each for each in cells if each[0] == " " or {delimiter, '"', "\n"}.isdisjoint(each)), "")
    in_header = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    return cell.startswith(" " if in_header else ' "')


def _parse_sample(sample: list[str], delimiter: str, **options: Any) -> _Layout:
    dialect = {"delimiter": delimiter, **options}
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The full read reports it.
        rows.extend(islice(filter(_filled, csv.reader(sample, **dialect)), _SAMPLE_ROWS))
    return _Layout(dialect, rows)


def _text_columns(file: Opened, header: list[str], rows: list[list[str]]) -> list[int]:
    named = [normalized(name) in wanted_names(file) for name in header]
    if not any(named) and not _may_be_header(header):
        raise NoTextColumn(
            f"{file.name} seems to have no header: its first row begins {header[0][:40]!r}.",
            "Add a row of column names, with `text` above the text, or `question` and `answer` above those.",
        )
    cells = [
        [None if n >= len(row) or _is_number(row[n]) else row[n] for row in rows] for n in range(len(header))
    ]
    return text_columns(file, header, named if any(named) else list(map(any, cells)), lambda: cells)


def _may_be_header(row: list[str]) -> bool:
    return not any(
        len(name) > 40 or len(name.split()) > 4 or _is_number(name) for name in row if name.strip()
    )


def _are_names(row: list[str]) -> bool:
    """Tell whether a row is plainly a header. In a sentence, only the commas that cut it have a space behind."""
    names = [name for name in row if name.strip()]
    is_spaced_alike = len({name.startswith(" ") for name in names[1:]}) == 1
    return is_spaced_alike and _may_be_header(row) and all(_NAME.fullmatch(name.strip()) for name in names)


def _is_number(cell: str) -> bool:
    return len(cell) < 40 and bool(_NUMBER.fullmatch(cell.strip()))


def _filled(row: list[str]) -> int:
    return sum(bool(cell) and not cell.isspace() for cell in row)


def _names(row: list[str]) -> int:
    """Count a header's names. pandas leaves that of its index empty."""
    return _filled(row) + (len(row) > 1 and not row[0])
