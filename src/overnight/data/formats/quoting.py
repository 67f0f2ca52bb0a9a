"""The rows of a CSV or TSV file, where a quotation mark may quote a cell or belong to its text."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_KEY = re.compile(r"\s*[^\s\"]*\d[^\s\"]*\s*")  # An id, a number or a date.


class RowReader:
    """The reader follows the rules of CSV, unless a tab-separated file shows that it has no quoting.

    Many have none. A cell may then begin with a quotation mark, which by those rules would swallow every
    line up to the next one.
    """

    def __init__(
        self, file: Opened, dialect: dict[str, Any], width: int, first_rows: list[list[str]]
    ) -> None:
        self.line = 1  # The line on which the current row starts.
        self._file, self._width = file, width
        self._dialect: dict[str, Any] = {**dialect, "strict": True}
        self.delimiter = dialect["delimiter"]
        self._quoted: bool | None = None if self.delimiter == "\t" else True  # None until the file shows it.
        full = [row for row in first_rows if len(row) == width]
        self._keys = [n for n in range(width) if full and all(_KEY.fullmatch(row[n]) for row in full)]

    def learn_quoting(self, sample: list[str]) -> None:
        """Decide from the file's first lines if they tell, so that all rows are read the same way."""
        has_bare_quotes = False
        try:
            for row, lines in self._with_lines(sample, []):
                if self._quoted is not None or self._detect_quoting(row, lines):
                    return
                has_bare_quotes |= any('"' in cell for cell in row)
        except csv.Error as error:
            has_bare_quotes |= "end of data" not in str(error)  # The sample may end inside a cell.
        if has_bare_quotes and self._quoted is None:
            self._quoted = False

    def rows(self, lines: Iterator[str]) -> Iterator[list[str]]:
        self.line = 1
        pending: list[str] = []
        if self._quoted is not False:
            try:
                for row, its_lines in self._with_lines(lines, pending):
                    if self._quoted is None and self._detect_quoting(row, its_lines) and not self._quoted:
                        break
                    if len(its_lines) > 1 and self._keys and self._look_like_rows(its_lines):
                        self._file.note(notes.JOINED_ROWS, f"line {self.line}")
                    yield row
            except csv.Error:
                if self._quoted:
                    raise
        for row in csv.reader(chain(pending, lines), **self._dialect, quoting=csv.QUOTE_NONE):
            yield row
            self.line += 1

    def _with_lines(self, lines: Iterable[str], pending: list[str]) -> Iterator[tuple[list[str], list[str]]]:
        """Yield each row with its lines. Those of a row that is not finished with stay in `pending`."""

        def recorded() -> Iterator[str]:
            for line in lines:
                pending.append(line)
                yield line

        for row in csv.reader(recorded(), **self._dialect):
            yield row, pending
            self.line += len(pending)
            pending.clear()

    def _detect_quoting(self, row: list[str], lines: list[str]) -> bool:
        """Decide whether the file has quoting if this row shows it, and return whether it did."""
        if len(lines) > 1 or len(row) < self._width == lines[0].count(self.delimiter) + 1:
            self._quoted = not self._look_like_rows(lines)
            if not self._quoted:
                self._file.note(notes.LITERAL_QUOTES, f"line {self.line}")
        elif '"' in lines[0]:
            special = (cell for cell in row if '"' in cell or self.delimiter in cell)
            escaped = any('"{}"'.format(cell.replace('"', '""')) in lines[0] for cell in special)
            if escaped or (self.line == 1 and lines[0].startswith('"') and len(row) == self._width):
                self._quoted = True
        return self._quoted is not None

    def _look_like_rows(self, lines: list[str]) -> bool:
        def is_row(line: str) -> bool:
            cells = line.split(self.delimiter)
            fits = len(cells) == self._width if self.delimiter == "\t" else len(cells) >= self._width
            return fits and all(_KEY.fullmatch(cells[column]) for column in self._keys)

        if self._width == 1 or not (is_row(lines[0]) and is_row(lines[-1])):
            return False
        # Where keys vouch for the rows, blank and short ones may lie among them.
        return 2 * sum(map(is_row, lines)) > len(lines) if self._keys else all(map(is_row, lines))
