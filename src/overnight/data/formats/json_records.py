"""JSON Lines and JSON arrays, one record at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from overnight.data.formats.columns import NoTextColumn, plain, refuse_nested_text, text_column, wanted_names
from overnight.data.formats.opened import MAX_RECORD, Opened
from overnight.errors import OvernightError

MAX_NESTING = 200
_NOT_SPACE = re.compile(r"[^ \t\n\ufeff]")  # Files that were joined keep their byte-order marks.
_DECODER = json.JSONDecoder(parse_int=float)  # `int` refuses very long numbers.


class BrokenJson(OvernightError):
    at_first_record = False


def read_json(file: Opened) -> Iterator[bytes | None]:
    records = json_values(file)
    first = _first_records(records)
    if len(first) == 1:
        first = unwrapped(wanted_names(file), *first[0])
    key = _text_key(file, [record for _, record in first if isinstance(record, dict)])
    for line, record in chain(first, records):
        text = record
        if isinstance(record, dict):
            key = key or _text_key(file, [record] if record else [])
            text = record.get(key) or next((v for k, v in record.items() if plain(k) == plain(key)), None)
        if isinstance(text, str):
            yield _encoded(file, text)
        elif text is None or text != text:  # pandas writes an empty cell as NaN.
            yield None
        else:
            fault = OvernightError if key else NoTextColumn
            raise fault(
                f"Line {line} of {file.name} has {json.dumps(text)[:40]} where text should be.",
                "Each record must be a string or have a field of text, which --text-field can name.",
            )


def json_values(file: Opened) -> Iterator[tuple[int, Any]]:
    """Each with the line that it starts on. Every number is a float."""
    return _Parser(file).records()


def _first_records(records: Iterator[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Enough to show the columns, which the very first record may leave null."""
    first, size = [], 0
    for line, record in islice(records, 100):
        first.append((line, record))
        size += len(str(record))
        if size > 1_000_000:
            break
    return first


def unwrapped(wanted: list[str], line: int, record: Any) -> list[tuple[int, Any]]:
    """The records of a file such as {"data": [...]}."""
    if isinstance(record, dict) and not any(plain(key) in wanted for key in record):
        tables = [
            rows for rows in record.values() if rows and isinstance(rows, list) and isinstance(rows[0], dict)
        ]
        if len(tables) == 1:
            return [(line, row) for row in tables[0]]
    return [(line, record)]


def _text_key(file: Opened, records: list[dict[str, Any]]) -> str:
    if not records:
        return ""
    spellings = [key for record in records for key in record]
    # One name in two spellings is one column, unless a single record has both.
    distinct = all(len(set(map(plain, record))) == len(record) for record in records)
    names = list({plain(key) if distinct else key: key for key in spellings}.values())
    strings = {plain(key) for record in records for key, value in record.items() if isinstance(value, str)}
    filled = {plain(key) for record in records for key, value in record.items() if value is not None}
    strings |= set(wanted_names(file)) - filled
    column = names[text_column(file, names, [plain(name) in strings for name in names])]
    sizes = Counter[str]()
    for record in records:
        sizes.update({column if plain(k) == plain(column) else k: _characters(v) for k, v in record.items()})
    refuse_nested_text(file, column, sizes)
    return column


def _characters(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0


def _encoded(file: Opened, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        file.note("surrogate")
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return False
        level = [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
    return True


class _Parser:
    """Values that follow each other, and the elements of arrays at the top, with the line each starts on."""

    def __init__(self, file: Opened) -> None:
        self._file, self._chunks = file, file.chunks()
        self._text, self._position, self._line, self._count = "", 0, 1, 0

    def records(self) -> Iterator[tuple[int, Any]]:
        while start := self._peek():
            if start != "[":
                yield self._value()
                continue
            self._position += 1
            while self._peek() != "]":
                yield self._value()
                if self._peek() not in (",", "]"):
                    raise self._broken("the array needs a comma or a closing bracket")
                self._position += self._peek() == ","
            self._position += 1

    def _peek(self) -> str:
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            self._advance(len(self._text))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found.group()

    def _value(self) -> tuple[int, Any]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
                break
            except RecursionError:
                raise self._nested() from None
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if may_go_on and len(self._text) - self._position > MAX_RECORD:
                    raise self._file.too_long(f"The record on line {self._line}") from None
                if not (may_go_on and self._read_more()):
                    raise self._broken(error.msg.removesuffix(" at").removesuffix(" starting")) from None
        if _too_deep(value):
            raise self._nested()
        line = self._line
        self._advance(end)
        self._count += 1
        return line, value

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Doubles what is pending, so that a long record is parsed only a few times."""
        rest = self._text[self._position :]
        wanted, added = min(len(rest), MAX_RECORD - len(rest)), []
        for chunk in filter(None, self._chunks):
            added.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        self._text, self._position = "".join([rest, *added]), 0
        return bool(added)

    def _broken(self, problem: str) -> BrokenJson:
        error = BrokenJson(
            f"The record on line {self._line} of {self._file.name} is not valid JSON: {problem}.",
            "Correct or remove it. If it is the last, the file may have been cut short.",
        )
        error.at_first_record = not self._count
        return error

    def _nested(self) -> OvernightError:
        return OvernightError(
            f"The record on line {self._line} of {self._file.name} is nested over {MAX_NESTING} deep.",
            "Flatten or remove it.",
        )
