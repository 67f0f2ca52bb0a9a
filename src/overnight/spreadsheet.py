"""Every CSV file is written here, so that a spreadsheet takes none of its text for a formula."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from overnight import files

# A spreadsheet may split at semicolons or tabs instead, and then it ends a cell at a line break despite our quotes.
_BEFORE_A_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"\x00-\x1f\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Numbers stay numbers. An apostrophe goes before any text that would begin a formula."""
    files.write_text(path, "".join(map(_line, rows)))


def _line(row: Iterable[object]) -> str:
    line = io.StringIO()
    cells = (cell if isinstance(cell, int | float | None) else _as_text(str(cell)) for cell in row)
    csv.writer(line).writerow(cells)  # Only with its own line ending does it quote both kinds of line break.
    return line.getvalue().removesuffix("\r\n") + "\n"


def _as_text(cell: str) -> str:
    return _BEFORE_A_FORMULA.sub(r"\1'", files.escaped(cell))
